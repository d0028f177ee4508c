"""What keeps a live model from being removed: protection, an A/B test, an alias or a blend."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from tiltyard.pipeline.rights import is_operator, require_operator
from tiltyard.pipeline.transitions import fail, transition
from tiltyard.records import ab_tests, aliases, outbox, submissions
from tiltyard.records.outbox import Notice
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.runs import SYSTEM_USER, Failure, now
from tiltyard.submission.status import Status
from tiltyard.submission.votes.study import AbTest


def holds(db: Connection, records: Sequence[Record], moment: datetime) -> dict[str, str]:
    """Of the live and pending records, those held at that moment and why. A hold that is over counts as ended."""
    tests = {member: test for test in ab_tests.find(db, is_running=True) for member in test.members}
    due = {test.name for test in tests.values() if ab_tests.is_due(db, test, moment)}
    held, by_id = aliases.holds(db), {record.submission_id: record for record in records}
    for blend in records:
        for member in (by_id[name] for name in blend.submissions if name in by_id):
            if holds_member(db, blend, member):
                held.setdefault(member.submission_id, f"it is a member of {blend.submission_id}")
    for record in (each for each in records if each.status is Status.PROTECTED):
        test = tests.get(record.submission_id)
        if test and test.name not in due:
            held[record.submission_id] = f"it is protected for the A/B test {test.name}"
        elif _is_protected_by_hand(record, test) and not _has_expired(record, moment):
            held[record.submission_id] = f"it is {record.status_in_words}"
    return held


def holds_member(db: Connection, blend: Record, member: Record) -> bool:
    """Or anyone could keep another's model on its GPU."""
    return (
        blend.developer_uid == member.developer_uid
        or blend.internal.holds_all_members
        or is_protected_by_an_operator(db, blend)
        or blend.submission_id in aliases.holds(db)
    )


def is_protected_by_an_operator(db: Connection, record: Record) -> bool:
    """By hand or for an A/B test. Only an operator's hold has no expiry."""
    if record.status is not Status.PROTECTED:
        return False
    test = _test_of(db, record)
    by_hand = record.protected_until is None and _is_protected_by_hand(record, test)
    return by_hand or (test is not None and test.expires_at is None)


def require_may_unprotect(db: Connection, settings: Settings, user: str, record: Record) -> None:
    if is_protected_by_an_operator(db, record):
        require_operator(settings, user, f"end an operator's protection of {record.submission_id}")


def end_blend(db: Connection, blend: Record, cause: str, actor: str) -> None:
    if blend.status is Status.PROTECTED:
        blend = transition(db, blend, Status.DEPLOYED, cause, actor)
    if blend.status is Status.PENDING:
        fail(db, blend, Failure(stage="serve", cause=cause), actor)
    else:
        transition(db, blend, Status.INACTIVE, cause, actor)


def protection_end(settings: Settings, user: str) -> datetime | None:
    return None if is_operator(settings, user) else now() + timedelta(days=settings.protection_days)


def note_protection(db: Connection, settings: Settings, user: str, record: Record, *, is_new: bool) -> Record:
    """After `protect` by hand, which outlasts an A/B test. Repeating it does not renew it."""
    if (test := _test_of(db, record)) and not _is_protected_by_hand(record, test):
        ab_tests.save(db, test.model_copy(update={"protected_before": [*test.protected_before, record.submission_id]}))
        is_new = True
    until = protection_end(settings, user)
    return submissions.save(db, record.replace(protected_until=until)) if is_new or until is None else record


def end_expired_protections(db: Connection, moment: datetime) -> None:
    """One that is in an A/B test waits for that to end."""
    for record in submissions.find(db, [Status.PROTECTED]):
        if _has_expired(record, moment) and not _test_of(db, record):
            transition(db, record, Status.DEPLOYED, "its protection expired", SYSTEM_USER)
            text = f"{record.submission_id} is no longer protected, as its protection expired"
            about = {"submission_id": record.submission_id, "developer_uid": record.developer_uid}
            outbox.add(db, Notice(kind="expiry", text=text, **about))


def _has_expired(record: Record, moment: datetime) -> bool:
    return record.protected_until is not None and record.protected_until <= moment


def _is_protected_by_hand(record: Record, test: AbTest | None) -> bool:
    return test is None or record.submission_id in test.protected_before


def _test_of(db: Connection, record: Record) -> AbTest | None:
    return next((test for test in ab_tests.find(db, is_running=True) if record.submission_id in test.members), None)
