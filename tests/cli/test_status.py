from tests.cli.test_remote import airflow, database_url, remote, url  # noqa: F401
from tests.support.installation import Installation

# ruff: noqa: F811


def test_a_teams_status_is_the_local_one(yard, remote, tmp_path):
    yard.act(job := yard.live(), "promote", "admin")
    here, there = Installation(tmp_path, memory_gb=20)("status"), remote("viewer")("status")
    assert {"pools", "deployments", "waiting", "aliases", "next_sweep"} <= here.keys() == there.keys()
    assert (here["pools"], here["deployments"]) == (there["pools"], there["deployments"])
    assert there["deployments"][0]["submissions"][0]["submission_id"] == job.submission_id
    assert there["aliases"][0]["submission_id"] == job.submission_id
    assert there["next_sweep"]["due_at"].endswith("T03:00:00Z")
