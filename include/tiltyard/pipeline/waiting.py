"""Waiting for room in a pool, and for the machine to measure on."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Literal

from sqlalchemy import Connection

from tiltyard.errors import TiltyardError
from tiltyard.pipeline.deployments.capacity import NO_SWEEP, why_no_sweep_frees_room
from tiltyard.pipeline.deployments.sharing import create_deployment, try_to_share
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.rights import require_quota_as_placed
from tiltyard.pipeline.rollout.planning import open_fits, present_fit, replan
from tiltyard.records import claims, history, ledger, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.records.ledger import Ticket
from tiltyard.runtime.placement import capacity
from tiltyard.submission.names import profiler_name, server_name
from tiltyard.submission.plan import Placement, Plan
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
        record, waiting = take_place(db, job, job.require_active(submissions.get(db, job.submission_id)), purpose)
        if waiting != record.waiting:
            submissions.save(db, record.replace(waiting=waiting))
            # Two runs of one submission may wait at once, and take turns at overwriting that field.
            last = history.last_logged(db, job.submission_id, job.run)
            if waiting and not (last and last.entry == waiting):
                history.add_log(db, job.submission_id, "INFO", waiting, stage="wait", run=job.run)
    return waiting is None


def take_place(db: Connection, job: Job, record: Record, purpose: Purpose) -> tuple[Record, str | None]:
    """Returns the record, and what it still waits for."""
    waiting = None
    if purpose == "server" and record.internal.plan:
        record, waiting = _take_room(db, job, record, record.internal.plan)
        if record.deployment_id:
            require_quota_as_placed(db, job.platform.settings, job.run.user, record)
    for ticket in [] if waiting else _tickets(db, job, record, purpose):
        if place := ledger.take(db, job.submission_id, job.run, ticket):
            return record, f"Waiting for {_describe(ticket)}: number {place} in line"
    return record, waiting


@contextmanager
def hold_machine(job: Job, urgency: Urgency) -> Iterator[None]:
    """Hold the machine, waiting for it if need be. The run may hold it already."""
    try:
        for ticket in _machine_tickets(job, urgency):
            while _place(job, ticket):
                time.sleep(POLL_SECONDS)
        yield
    finally:
        # A profile keeps the machine until its profiler is gone.
        if urgency is not Urgency.PROFILE:
            give_up(job, Kind.MACHINE)


def give_up(job: Job, kind: Kind) -> None:
    with job.platform.db.write() as db:
        claims.release(db, claims.of_run(db, job.run, kind=kind))


def _place(job: Job, ticket: Ticket) -> int:
    with job.platform.db.write() as db:
        job.require_active(submissions.get(db, job.submission_id))
        return ledger.take(db, job.submission_id, job.run, ticket)


def _take_room(db: Connection, job: Job, record: Record, plan: Plan) -> tuple[Record, str | None]:
    """A deployment that it can share, or else the first pool that has room. Returns the record, and why it waits."""
    if record.deployment_id or claims.of_run(db, job.run, kind=Kind.SERVER, state=State.HELD):
        return record, None
    settings, name = job.platform.settings, server_name(job.submission_id, job.run.key)
    record, waiting = try_to_share(db, job, record, possible := open_fits(settings, record, plan))
    if record.deployment_id or waiting:
        return record, waiting
    fits = {_room_ticket(job, Kind.SERVER, name, fit.placement): fit for fit in possible}
    ticket, place = ledger.take_any(db, job.submission_id, job.run, list(fits))
    if not place:
        if fits[ticket] != present_fit(plan):
            record = replan(db, job, record, plan, fits[ticket])
        return create_deployment(db, job, record), None
    pools = [each.pool for each in fits]
    waiting = f"Waiting for room in pool {' or '.join(pools)}: number {place} in line"
    is_full = all(ledger.room_beside_servers(db, each.pool, each.capacity) < each.amount for each in fits)
    if is_full and (reason := why_no_sweep_frees_room(db, settings, pools)):
        waiting += f". {NO_SWEEP}, as {reason}: someone must deactivate a model, or add capacity"
    return record, waiting


def _tickets(db: Connection, job: Job, record: Record, purpose: Purpose) -> list[Ticket]:
    """In the order that they are taken, which is the same for every run, so that no two wait for each other."""
    if purpose == "stress_check":
        return _machine_tickets(job, Urgency.STRESS_CHECK)
    if (plan := record.internal.plan) is None:
        return []
    if purpose == "profiler":
        room = _room_ticket(job, Kind.PROFILER, profiler_name(job.submission_id, job.run.key), plan.placement)
        if ledger.room_beside_servers(db, room.pool, room.capacity) < room.amount:
            raise TiltyardError(f"live servers now leave no room for a profiler in pool {room.pool}")
        # The machine comes last, because that claim can lapse and have to be taken again.
        return [room, *_machine_tickets(job, Urgency.PROFILE)]
    # The quantizer runs in the room that the server then takes. Whoever shares its artifacts waits for it to finish.
    return [Ticket(Kind.BUILD, name, pool=name) for name in sorted(plan.artifacts) if not _is_built(db, name)]


def _room_ticket(job: Job, kind: Kind, name: str, placement: Placement) -> Ticket:
    if placement.amount > (room := capacity(job.platform.settings, placement.pool)):
        raise TiltyardError(f"pool {placement.pool} is now too small for this model; resubmit it")
    return Ticket(kind, name, placement.pool, placement.amount, room)


def _is_built(db: Connection, artifact: str) -> bool:
    """Judged from the records, as the triggerer has no access to the store."""
    holders = (submissions.get(db, claim.submission_id) for claim in claims.find(db, kind=Kind.ARTIFACT, name=artifact))
    return any(each.artifact and each.internal.plan and artifact in each.internal.plan.artifacts for each in holders)


def _machine_tickets(job: Job, urgency: Urgency) -> list[Ticket]:
    if not job.platform.settings.measure_in_turns:
        return []
    return [Ticket(Kind.MACHINE, "machine", pool="turns", priority=urgency, expires=True)]


def _describe(ticket: Ticket) -> str:
    if ticket.kind is Kind.MACHINE:
        return "a turn to measure"
    if ticket.kind is Kind.BUILD:
        return "another submission to store the same artifact"
    return f"room in pool {ticket.pool}"
