from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from tests.admission.hub_server import COMMIT, REPO, serving
from tests.support import tiny_models
from tiltyard.admission.check import check_model
from tiltyard.admission.sources.hub import waiting_out_rate_limits
from tiltyard.errors import TransientError


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("tiltyard.admission.sources.hub.RETRY_PAUSES_SECONDS", (0.01, 0.01, 0.01))
    monkeypatch.setattr("tiltyard.admission.sources.hub.RETRY_WINDOW_SECONDS", 60)


@pytest.fixture
def hub(model, monkeypatch):
    with serving(model, monkeypatch) as hub:
        yield hub


def check(repo=REPO, revision=None, **options):
    return check_model(repo, revision, context_tokens=1088, **options)


@pytest.mark.parametrize("pickled", [False, True])
def test_the_commit_is_pinned_and_the_weights_stay_on_the_hub(hub, tmp_path, pickled):
    hub.folder = tiny_models.causal(tmp_path / "wide", intermediate_size=4096)
    if pickled:
        torch.save(load_file(hub.folder / "model.safetensors"), hub.folder / "pytorch_model.bin")
        (hub.folder / "model.safetensors").unlink()
    facts, local = check(revision="main").facts, check(str(hub.folder)).facts
    assert (facts.source.kind, facts.source.location, facts.source.revision) == ("hub", REPO, COMMIT)
    assert (facts.num_parameters, facts.source.weight_bytes) == (local.num_parameters, local.source.weight_bytes)
    assert hub.bytes_sent < facts.source.weight_bytes / 10


@pytest.mark.parametrize(("token", "sent"), [(None, None), ("given", "Bearer given")])
def test_only_the_given_token_is_sent(hub, monkeypatch, token, sent):
    monkeypatch.setenv("HF_TOKEN", "the-machines-login")
    assert check(hub_token=token).ok
    assert hub.authorizations == {sent}


def test_a_private_repo_must_be_below_a_root(hub):
    assert check(folder_roots=[]).ok
    hub.is_private = True
    for roots in ([], ["/", "hf://own"]):
        assert f"not accepted from hf://{REPO}" in check(folder_roots=roots).problems[0]
    assert check(folder_roots=["hf://owner"]).ok and check(folder_roots=None).ok


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ((401, "RepoNotFound"), "not found on the hub, or is private"),
        ((403, ""), "not found on the hub, or is private"),
        ((404, ""), "not found on the hub, or is private"),
        ((404, "RevisionNotFound"), "has no revision v9"),
    ],
)
def test_a_refusal_names_the_repo(hub, fault, words):
    hub.api_fault = fault
    (problem,) = check(revision="v9").problems
    assert REPO in problem and words in problem


def test_a_gated_repo_is_one_problem(hub):
    hub.file_fault = (401, "GatedRepo")
    (problem,) = check().problems
    assert f"{REPO} is gated" in problem


def test_a_name_that_the_hub_does_not_allow(hub):
    (problem,) = check("owner/a..b").problems
    assert "not a valid name" in problem


@pytest.mark.parametrize("where", ["api_fault", "file_fault"])
@pytest.mark.parametrize("status", [429, 503])
def test_an_outage_is_not_the_repos_fault(hub, where, status):
    setattr(hub, where, (status, ""))
    with pytest.raises(TransientError, match=str(status)):
        check()


@pytest.mark.parametrize("where", ["api_fault", "file_fault"])
def test_a_brief_outage_is_ridden_out(hub, where):
    setattr(hub, where, (503, ""))
    hub.faults_left = 3
    assert check().ok and hub.faults_left == 0
    hub.faults_left = 10
    with pytest.raises(TransientError):
        check()
    assert hub.faults_left == 6


def test_neither_a_refusal_nor_a_slow_failure_is_retried(hub, monkeypatch):
    hub.api_fault, hub.faults_left = (404, ""), 1
    assert not check().ok
    monkeypatch.setattr("tiltyard.admission.sources.hub.RETRY_WINDOW_SECONDS", 0)
    hub.api_fault, hub.faults_left = (503, ""), 1
    with pytest.raises(TransientError):
        check()


def test_a_hub_that_is_down(model, monkeypatch):
    with serving(model, monkeypatch):
        assert check().ok
    with pytest.raises(TransientError, match="could not be reached"):
        check()


def test_whole_weights_are_not_taken_in_place_of_a_range(hub):
    hub.honours_ranges = False
    with pytest.raises(TransientError, match=r"range request for model\.safetensors"):
        check()


@pytest.mark.parametrize("where", ["api_fault", "file_fault"])
@pytest.mark.parametrize("headers", [{"RateLimit": '"api";r=0;t=55'}, {"Retry-After": "55"}])
def test_a_rate_limit_is_waited_out_by_a_task_and_told_to_a_person(hub, monkeypatch, where, headers):
    pauses = []
    monkeypatch.setattr(
        "tiltyard.admission.sources.hub.time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses))
    )
    setattr(hub, where, (429, ""))
    hub.fault_headers, hub.faults_left = headers, 3
    with pytest.raises(TransientError, match="Try again in 55 s"):
        check()
    assert waiting_out_rate_limits(check).ok and pauses == [56, 56]
    hub.faults_left = 100
    with pytest.raises(TransientError):
        waiting_out_rate_limits(check)
    assert hub.faults_left > 80


def test_the_hubs_own_words_are_quoted(hub):
    words = "Please enable access to public gated repositories in your fine-grained token settings"
    hub.file_fault, hub.fault_headers = (403, ""), {"X-Error-Message": words}
    (problem,) = check().problems
    assert words in problem and "spelling" not in problem
