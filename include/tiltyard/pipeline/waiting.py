"""Waiting for room, and for a turn to measure."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Literal

from sqlalchemy import Connection

from tiltyard.errors import TiltyardError
from tiltyard.pipeline.job import Job
from tiltyard.records import claims, history, ledger, submissions
from tiltyard.records.claims import Kind
from tiltyard.records.ledger import Ticket
from tiltyard.runtime.placement import capacity
from tiltyard.submission.names import profiler_name, server_name
from tiltyard.submission.record import Record

Purpose = Literal["server", "stress_check", "profiler"]
POLL_SECONDS = 1


class Urgency(IntEnum):
    STRESS_CHECK = 0  # a submitter is watching
    PROFILE = 1
    SCORE = 2


def advance(job: Job, purpose: Purpose) -> bool:
    """Take what can be had now, keep the place in line for the rest, and say whether the wait is over."""
    with job.platform.db.write() as db:
        record = job.wanted(submissions.get(db, job.submission_id))
        waiting = None
        for ticket in _tickets(db, job, record, purpose):
            if place := ledger.take(db, job.submission_id, job.run, ticket):
                waiting = f"Waiting for {_describe(ticket)}: number {place} in line"
                break
        if waiting != record.waiting:
            submissions.save(db, record.but(waiting=waiting))
            # Two runs of one submission may wait at once, and take turns at overwriting that field.
            last = history.last_logged(db, job.submission_id, job.run)
            if waiting and not (last and last.entry == waiting):
                history.add_log(db, job.submission_id, "INFO", waiting, stage="wait", run=job.run)
    return waiting is None


@contextmanager
def turn(job: Job, urgency: Urgency) -> Iterator[None]:
    """Hold the machine, waiting for it if need be. A turn that the run already holds is taken over."""
    try:
        for ticket in _turn_tickets(job, urgency):
            while _place(job, ticket):
                time.sleep(POLL_SECONDS)
        yield
    finally:
        # A profile's turn lasts until its profiler is gone.
        if urgency is not Urgency.PROFILE:
            give_up(job, Kind.TURN)


def give_up(job: Job, kind: Kind) -> None:
    with job.platform.db.write() as db:
        claims.release(db, claims.of_run(db, job.run, kind=kind))


def _place(job: Job, ticket: Ticket) -> int:
    with job.platform.db.write() as db:
        job.wanted(submissions.get(db, job.submission_id))
        return ledger.take(db, job.submission_id, job.run, ticket)


def _tickets(db: Connection, job: Job, record: Record, purpose: Purpose) -> list[Ticket]:
    """In the order that they are taken, which is the same for every run, so that no two wait for each other."""
    if purpose == "stress_check":
        return _turn_tickets(job, Urgency.STRESS_CHECK)
    if (plan := record.books.plan) is None:
        return []
    pool, amount = plan.placement.pool, plan.placement.amount
    room = capacity(job.platform.settings, pool)
    if amount > room:
        raise TiltyardError(f"pool {pool} is now too small for this model; resubmit it")
    if purpose == "profiler":
        # The turn comes last, because it can lapse and have to be taken again.
        name = profiler_name(job.submission_id, job.run.key)
        return [Ticket(Kind.PROFILER, name, pool, amount, room), *_turn_tickets(job, Urgency.PROFILE)]
    # The quantizer runs in the room that the server then takes. Whoever shares its artifacts waits for it to finish.
    builds = [Ticket(Kind.BUILD, name, pool=name) for name in plan.artifacts if not _is_built(db, name)]
    return [Ticket(Kind.SERVER, server_name(job.submission_id, job.run.key), pool, amount, room), *builds]


def _is_built(db: Connection, artifact: str) -> bool:
    """Judged from the records, as the triggerer has no access to the store."""
    holders = (submissions.get(db, claim.submission_id) for claim in claims.find(db, kind=Kind.ARTIFACT, name=artifact))
    return any(each.artifact and each.books.plan and artifact in each.books.plan.artifacts for each in holders)


def _turn_tickets(job: Job, urgency: Urgency) -> list[Ticket]:
    if not job.platform.settings.measure_in_turns:
        return []
    return [Ticket(Kind.TURN, "machine", pool="turns", priority=urgency, expires=True)]


def _describe(ticket: Ticket) -> str:
    if ticket.kind is Kind.TURN:
        return "a turn to measure"
    if ticket.kind is Kind.BUILD:
        return "another submission to store the same artifact"
    return f"room in pool {ticket.pool}"
