"""Starting, reporting and ending A/B tests."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import combinations
from statistics import fmean
from typing import Any

from sqlalchemy import Connection, Row

from tiltyard.arena.duel import Duel
from tiltyard.arena.wilson import Z_95, wilson_interval
from tiltyard.errors import InputError, Problem
from tiltyard.pipeline import holds
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_operator, require_owner
from tiltyard.pipeline.transitions import transition
from tiltyard.records import ab_tests, history, submissions
from tiltyard.settings import Settings
from tiltyard.submission.actions import StartTest, StopTest, route
from tiltyard.submission.record import Record
from tiltyard.submission.runs import SYSTEM_USER, Run, now
from tiltyard.submission.status import Action, Status
from tiltyard.submission.votes.study import AbTest, HeadToHead
from tiltyard.validation import about_field

_MIXTURE_BATTLES = 20  # the bound for any look is tightest near eight times as many


def start(platform: Platform, run: Run, conf: StartTest) -> None:
    with platform.db.write() as db:
        if any(existing.run_id == run.run_id for existing in ab_tests.find(db, name=conf.test)):
            return
        records = allowed_start(db, platform.settings, run.user, conf)
        for record in records:
            for status in route(record, Action.PROTECT):
                transition(db, record, status, f"held for the A/B test {conf.test}", run.actor)
        test = AbTest(
            name=conf.test,
            members=[record.submission_id for record in records],
            started_by=run.user,
            run_id=run.run_id,
            started_at=now(),
            until=conf.until,
            battles=conf.battles,
            votes="judge" if platform.settings.deciding_votes == "judge" else "human",
            expires_at=holds.protection_end(platform.settings, run.user),
            after_battle=ab_tests.latest_battle(db),
            protected_before=[record.submission_id for record in records if record.status is Status.PROTECTED],
        )
        ab_tests.save(db, test)


def allowed_start(db: Connection, settings: Settings, user: str, conf: StartTest) -> list[Record]:
    """The members. A refusal names every mistake."""
    with about_field("rivals"):
        records = [submissions.named(db, member) for member in (conf.submission_id, *conf.rivals)]
        for record in records:
            require_owner(settings, user, record)
    problems = []
    if ab_tests.find(db, name=conf.test):
        problems.append(Problem(f"there is an A/B test named {conf.test!r} already", "test"))
    if conf.until and conf.until <= now():
        problems.append(Problem(f"until, {conf.until:%Y-%m-%d %H:%M %Z}, has passed", "until"))
    if len({record.submission_id for record in records}) < len(records):
        problems.append(Problem("an A/B test needs each submission named once", "rivals"))
    for record in records:
        try:
            require_no_test(db, record.submission_id)
            route(record, Action.PROTECT)
        except InputError as error:
            problems.append(Problem(str(error), "rivals"))
    if problems:
        raise InputError.of(problems)
    return records


def stop(platform: Platform, run: Run, conf: StopTest) -> None:
    with platform.db.write() as db:
        test = allowed_stop(db, platform.settings, run.user, conf)
        if test.ended_at is None:
            _end(db, test, stopped_by=None if ab_tests.is_due(db, test) else run.user)


def allowed_stop(db: Connection, settings: Settings, user: str, conf: StopTest) -> AbTest:
    member = submissions.named(db, conf.submission_id).submission_id
    tests = [test for test in ab_tests.find(db, name=conf.test) if member in test.members]
    if not tests:
        raise InputError(f"{conf.submission_id} is in no A/B test named {conf.test!r}")
    if user != tests[0].started_by:
        require_operator(settings, user, f"stop the A/B test that {tests[0].started_by} started")
    return tests[0]


def end_those_due(platform: Platform) -> None:
    with platform.db.write() as db:
        end_what_is_over(db, now())


def end_what_is_over(db: Connection, moment: datetime) -> None:
    """The tests that are due, and then the protections that have expired."""
    for test in ab_tests.find(db, is_running=True):
        if ab_tests.is_due(db, test, moment):
            _end(db, test, stopped_by=None)
    holds.end_expired_protections(db, moment)


def reports(platform: Platform) -> list[AbTest]:
    """A running test has its results so far, and one that has ended those that it ended with."""
    with platform.db.read() as db:
        return [test if test.ended_at else with_results(db, test) for test in ab_tests.find(db)]


def require_no_test(db: Connection, submission_id: str) -> None:
    for test in ab_tests.find(db, is_running=True):
        if submission_id in test.members:
            raise InputError(f"{submission_id} is held by the A/B test {test.name!r}; stop the test first")


def _end(db: Connection, test: AbTest, stopped_by: str | None) -> None:
    test = with_results(db, test, has_run_its_course=stopped_by is None)
    ab_tests.save(db, test.model_copy(update={"ended_at": now(), "stopped_by": stopped_by}))
    for member in test.members:
        if stopped_by:
            history.add_log(db, member, "INFO", f"A/B test {test.name} was stopped by {stopped_by}")
        for pair in test.results:
            if member in (pair.first, pair.second) and pair.first_share is not None:
                share = f"{pair.first_share:.0%} ({pair.low:.0%} to {pair.high:.0%})"
                result = f"{pair.first} took {share} against {pair.second}"
                history.add_log(db, member, "INFO", f"A/B test {test.name}, on {test.votes} votes: {result}")
        # A blend may have lost its protection with one of its members.
        if member not in test.protected_before and (record := submissions.get(db, member)).status is Status.PROTECTED:
            transition(db, record, Status.DEPLOYED, f"the A/B test {test.name} ended", stopped_by or SYSTEM_USER)


def with_results(db: Connection, test: AbTest, *, has_run_its_course: bool = False) -> AbTest:
    rows = ab_tests.outcomes(db, test)
    results = [_head_to_head(rows, *pair, has_run_its_course) for pair in combinations(test.members, 2)]
    return test.model_copy(update={"results": results})


def _head_to_head(rows: Sequence[Row[Any]], first: str, second: str, has_run_its_course: bool) -> HeadToHead:
    """With Wilson's 95% interval, which stays sound when one side wins everything. Ties make it a little wide."""
    duel = Duel(first)
    for row in (row for row in rows if {row.left_id, row.right_id} == {first, second}):
        duel.add(row.conversation_key, row.left_id, row.winner, row.times)
    share = low = high = None
    if count := duel.conversations:
        share = fmean(duel.shares())
        low, high = wilson_interval(share, count, Z_95 if has_run_its_course else z_for_any_look(count))
    return HeadToHead(
        first=first,
        second=second,
        first_wins=duel.totals["won"],
        second_wins=duel.totals["lost"],
        ties=duel.totals["tied"],
        first_share=share,
        low=low,
        high=high,
    )


def z_for_any_look(count: int) -> float:
    """Robbins's normal mixture bound, which holds at 95% even for someone who stops as soon as a model leads."""
    grown = 1 + count / _MIXTURE_BATTLES
    return math.sqrt(grown / (grown - 1) * math.log(grown / 0.05**2))
