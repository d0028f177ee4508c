"""The pools, the line and the hours that `tiltyard status` shows."""

from datetime import timedelta

import pytest
from rich.console import Console

from tests.pipeline.rollout.test_pools import L4, profiled, yard  # noqa: F401
from tiltyard.cli.status_card import status_card
from tiltyard.pipeline.overview.report import overview
from tiltyard.pipeline.overview.usage import usage
from tiltyard.records import deployments, submissions
from tiltyard.submission.runs import now

# ruff: noqa: F811


@pytest.fixture
def clock(monkeypatch):
    """`clock(hours)` sets the time at which submissions join and leave deployments."""
    start = now()

    def clock(hours):
        monkeypatch.setattr("tiltyard.submission.record.now", lambda: start + timedelta(hours=hours))
        return start + timedelta(hours=hours)

    return clock


def hours(yard, moment):
    with yard.platform.db.read() as db:
        return [(each.developer_uid, each.gpu_hours) for each in usage(db, moment)]


def test_pools_sharers_and_the_line(yard):
    yard.configure(gpu_pools={"l4": L4.model_copy(update={"gpus": 2})})
    shared = [profiled(yard, user=user, dedicated=False).submission_id for user in ("owner", "developer")]
    profiled(yard)
    line = [yard.admitted(), yard.admitted("developer")]
    assert [yard.place(job) for job in line] == [False, False]

    status = overview(yard.platform)
    assert [(pool.name, pool.used, pool.capacity, pool.waiting) for pool in status.pools] == [("l4", 2, 2, 2)]
    assert [[each.submission_id for each in on.submissions] for on in status.deployments if on.submissions[1:]] == [
        shared
    ]
    assert [(each.room, each.state) for each in status.deployments] == [(1, "running")] * 2
    assert [(each.submission_id, each.reason) for each in status.waiting] == [
        (job.submission_id, job.record().waiting) for job in line
    ]
    (screen := Console(record=True, width=200)).print(status_card(status))
    text = screen.export_text()
    assert "2 of 2 GPUs" in text and "number 2 in line" in text and f"{shared[1]} (developer)" in text

    yard.configure(gpu_pools={})
    assert [(pool.name, pool.used, pool.free) for pool in overview(yard.platform).pools] == [("l4", 2, 0)]


def test_sharers_split_a_deployments_hours_which_outlast_it(yard, clock):
    clock(0)
    first = profiled(yard, dedicated=False)
    clock(2)
    second = profiled(yard, user="developer", dedicated=False)
    clock(6)
    with yard.platform.db.write() as db:
        deployment = deployments.get(db, first.record().deployment_id)
        deployments.save(db, deployment.model_copy(update={"replicas": 2}))
        submissions.save(db, submissions.get(db, first.submission_id).with_internal(asked={"system_prompt": "a\0b"}))
    clock(7)
    yard.act(first, "deactivate")
    assert hours(yard, clock(10)) == [("developer", 2 + 1 + 6), ("owner", 2 + 2 + 1)]
    yard.act(second, "deactivate", "developer")
    assert hours(yard, clock(20)) == [("developer", 9), ("owner", 5)]
    assert hours(yard, clock(30 * 24 + 9)) == []
