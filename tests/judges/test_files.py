"""A judge's files, from a hub on loopback."""

import json

import pytest
from huggingface_hub import constants

from tests.admission import hub_server
from tests.admission.hub_server import COMMIT, REPO
from tiltyard.errors import TransientError
from tiltyard.judges.files import fetch_judge, is_classifier
from tiltyard.submission.votes.judge_names import split_revision


@pytest.fixture(autouse=True)
def commits(tmp_path, monkeypatch):
    """The repo's history, which a test may add to. This hub also lists a commit's files, and nothing is cached."""
    history, answer = [COMMIT], hub_server.Handler.do_GET

    def with_history(handler):
        asked = next((commit for commit in history if commit in handler.path), history[-1])
        monkeypatch.setattr(hub_server, "COMMIT", asked)
        if "/tree/" not in handler.path:
            return answer(handler)
        files = handler.server.hub.folder.iterdir()
        tree = [{"type": "file", "path": each.name, "size": each.stat().st_size, "oid": each.name} for each in files]
        return handler.answer(200, json.dumps(tree).encode(), {})

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    for method in ("do_GET", "do_HEAD"):
        monkeypatch.setattr(hub_server.Handler, method, with_history)
    return history


def test_a_pinned_judge_outlasts_a_new_commit(tiny_reward, commits, monkeypatch):
    with hub_server.serving(tiny_reward, monkeypatch):
        first = fetch_judge(REPO, None, COMMIT[:12])
        commits.append("d" * 40)
        model, revision = split_revision(first.name)
        assert (fetch_judge(model, None).revision, fetch_judge(model, None, revision)) == (commits[1], first)


def test_a_classifier_is_told_from_a_chat_model(tiny_reward, tiny_model, monkeypatch, tmp_path):
    for folder in (tiny_reward, tiny_model):
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / folder.name))
        with hub_server.serving(folder, monkeypatch) as hub:
            assert is_classifier(REPO, None) == (folder == tiny_reward)
            hub.api_fault = 404, "RepoNotFound"
            assert not is_classifier("provider/chat", None)


def test_a_failed_download_has_one_short_cause(tiny_reward, monkeypatch):
    def cause():
        with pytest.raises(TransientError) as raised:
            fetch_judge(REPO, None)
        return str(raised.value).removeprefix(f"cannot download the judge {REPO} from the hub: ")

    with hub_server.serving(tiny_reward, monkeypatch) as hub:
        hub.api_fault = 403, ""
        assert cause() == "it answered 403"
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert cause() == "HF_HUB_OFFLINE is set"
