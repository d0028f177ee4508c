"""The forecast of the next sweep is the sweep's own answer, and changes nothing."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.pipeline.ranking.helpers import CLEAR_ORDER, actions, sweep
from tests.support.databases import on_sqlite
from tiltyard.pipeline.overview.report import next_due, next_sweep
from tiltyard.records import overview
from tiltyard.submission.runs import now


def test_it_names_what_the_sweep_then_removes_and_follows_new_votes(yard, field, vote):
    yard.configure(sweep_schedule="")
    assert next_sweep(yard.platform, now()).decisions == []
    vote(CLEAR_ORDER)
    before = yard.holdings()
    planned = next_sweep(yard.platform, now()).decisions
    assert actions(planned) == {job.submission_id: "deactivate" for job in field[1:]}
    assert yard.holdings() == before and all(job.record().is_live for job in field)

    made = (real := sweep(yard)).deactivate()
    assert [each.reason for each in made] == [each.reason for each in planned]
    with yard.platform.db.read() as db:
        past = overview.past_decisions(db, limit=1, offset=1)
    assert [(each.run_id, each.reason) for each in past] == [(real.run.run_id, made[0].reason)]


@on_sqlite
def test_it_is_as_of_the_sweeps_time(yard):
    yard.act(job := yard.live(), "deactivate")
    in_two_days = now() + timedelta(days=2)
    yard.configure(retention_days=1, sweep_schedule=f"0 {in_two_days.hour} {in_two_days.day} * *")
    assert sweep(yard, dry_run=True).tear_down() == []
    assert actions(next_sweep(yard.platform, now()).decisions) == {job.submission_id: "teardown"}


@pytest.mark.parametrize(
    ("schedule", "due"),
    [("0 3 * * *", datetime(2026, 5, 2, 3, tzinfo=UTC)), ("@daily", datetime(2026, 5, 2, tzinfo=UTC))]
    + [(schedule, None) for schedule in ("", "@once", "0 3 31 2 *")],
)
def test_the_next_time(schedule, due):
    assert next_due(schedule, datetime(2026, 5, 1, 3, tzinfo=UTC)) == due
