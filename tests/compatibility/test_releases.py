"""Every release must open what each earlier one wrote. If this fails, add a migration; leave the fixtures alone."""

import json
import shutil
from pathlib import Path

import pytest

from tests.compatibility.contents import answer_of, records_of
from tests.support.yard import FakeServers
from tiltyard.admin.restore import restore
from tiltyard.pipeline.deployments.specs import new_deployment
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.records import deployments, listing, submissions
from tiltyard.settings import Settings
from tiltyard.submission.status import LIVE

RELEASES = Path(__file__).with_name("releases")


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def release(request):
    return RELEASES / request.param


@pytest.fixture
def expected(release):
    expected = json.loads((release / "expected.json").read_text())
    for record in expected["stored"]["records"]:
        if "books" in record:
            record |= moved(record.pop("books"))
        for observed in ("serving", "ready_replicas"):  # a backup has no running servers
            record.pop(observed, None)
    return expected


def moved(books):
    """Where a record now has what 0.1.0 and 0.2.0 kept in `books`. Their typed results repeated the flat fields."""
    kept = ("request", "rollout", "plan", "stays", "holds_all_members")
    return {
        "internal": {name: books[name] for name in kept if name in books},
        "scores": {kind: {"run": run} for kind, run in books["score_runs"].items()},
        "deployment_id": books["server"],
    }


def assert_holds(found, expected, where="stored"):
    """A later release may add fields, and nothing else."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in found, f"{where}.{key} is gone"
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for number, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{number}]")
    else:
        assert found == expected, where


def assert_opens_whole(platform, stored):
    found = records_of(platform)
    kept, added = found["claims"][: len(stored["claims"])], found["claims"][len(stored["claims"]) :]
    assert all(claim["kind"] == "variant" for claim in added), "only a dedicated server's variant gains a claim"
    assert_holds(found | {"claims": kept}, stored)


def test_its_database_is_upgraded_in_place(release, expected, tmp_path):
    shutil.copyfile(release / "backup" / "records.db", tmp_path / "records.db")
    platform = Platform(Settings(home=tmp_path))
    platform.db.migrate()
    assert_opens_whole(platform, expected["stored"])
    with platform.db.read() as db:
        live = submissions.find(db, LIVE)
        rows = {each.deployment_id: (each.artifact, each.endpoint) for each in deployments.find(db)}
    assert rows and rows == {each.deployment_id: (each.artifact, each.endpoint.split("/variants/")[0]) for each in live}
    # Lists send the cached projections, so a new field of the record needs a migration, which rewrites them.
    with platform.db.read() as db:
        shown = {record.submission_id: record.public() for record in submissions.find(db)}
    [listed] = listing.json_batches(platform.db, listing.Query())
    assert {name: json.loads(text) for name, text in listed.items()} == shown


def test_its_backup_is_restored_and_its_servers_are_started(release, expected, database_url, tmp_path):
    platform = Platform(Settings(home=tmp_path, database_url=database_url))
    platform.servers = FakeServers()
    assert restore(platform, release / "backup").missing_artifacts == []
    assert_opens_whole(platform, expected["stored"])
    Reconciler(platform, lambda run: False).repair()
    with platform.db.read() as db:
        live, deaths = submissions.find(db, LIVE), [each.deaths for each in deployments.find(db)]
    platform.db.engine.dispose()
    assert live and all(record.endpoint for record in live) and not any(deaths)
    for record in filter(lambda record: record.deployment_id, live):
        assert record.submission_id in platform.servers.variants(record.deployment_id)


def test_a_server_of_the_first_release_stays_dedicated_and_keeps_its_size(database_url, tmp_path):
    platform = Platform(Settings(home=tmp_path, database_url=database_url))
    restore(platform, RELEASES / "0.1.0" / "backup")
    with platform.db.read() as db:
        served = [(each, *deployments.records_on(db, each.deployment_id)) for each in deployments.find(db)]
    platform.db.engine.dispose()
    assert served
    for stored, record in served:
        plan, params = record.internal.plan, record.generation_params
        made_now = new_deployment(platform.settings, stored.deployment_id, plan, params, dedicated=True)
        assert (stored.dedicated, stored.limits, stored.placement) == (True, made_now.limits, made_now.placement)


# The tuned kernels may round the activations.
@pytest.mark.parametrize(("tuned", "tolerance"), [(False, 2e-3), (True, 2e-2)])
def test_its_artifact_gives_the_same_logits(release, expected, tmp_path, tuned, tolerance):
    platform = Platform(Settings(home=tmp_path))
    assert restore(platform, release / "backup").artifacts == list(expected["answers"])
    for artifact, stored in expected["answers"].items():
        answer = answer_of(platform, artifact, tuned)
        assert answer["tokens"] == stored["tokens"]
        assert answer["logits"] == pytest.approx(stored["logits"], abs=tolerance)
