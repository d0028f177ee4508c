"""Brings back the dead servers of live models."""

import logging
from datetime import timedelta

from sqlalchemy import Connection

from tiltyard.pipeline.cleanup import collect
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.steps import planned, server_spec
from tiltyard.pipeline.transitions import abandon_rollout, transition
from tiltyard.records import history, submissions
from tiltyard.records.database import Database
from tiltyard.submission.record import Record
from tiltyard.submission.runs import SYSTEM_USER, now
from tiltyard.submission.status import LIVE, Status

log = logging.getLogger(__name__)

MAX_RESTARTS = 3
RESTART_WINDOW = timedelta(hours=6)


def revive(platform: Platform, record: Record) -> None:
    name = record.books.server
    if name is None:
        return
    state = platform.servers.state(name)
    if state and not state.failure and record.endpoint:
        return
    # `tiltyard down` clears the endpoint, so a server that it stopped does not count as having died.
    if record.endpoint and not _count_death(platform, record, state.failure if state else "it is gone"):
        collect(platform, record.submission_id)
        return
    platform.servers.remove(name)
    endpoint = platform.servers.start(name, server_spec(platform, record), planned(record).placement)
    with platform.db.write() as db:
        record = submissions.get(db, record.submission_id)
        if still_wanted := record.books.server == name:
            submissions.save(db, record.but(endpoint=endpoint))
    if not still_wanted:
        platform.servers.remove(name)
    log.info("Started the server of %s", record.submission_id)


def stop_all(platform: Platform) -> None:
    """Stop every server, leaving live models live so that the next reconcile starts them again."""
    if platform.on_kubernetes:
        return  # those do not depend on this machine
    for name in platform.servers.existing():
        platform.servers.remove(name)
    mark_servers_stopped(platform.db)


def mark_servers_stopped(records: Database) -> None:
    """Reconcile then starts each server without counting a death."""
    with records.write() as db:
        for record in submissions.find(db, [*LIVE, Status.PENDING]):
            submissions.save(db, record.but(endpoint=None))


def _count_death(platform: Platform, seen: Record, cause: str | None) -> bool:
    """Returns whether the server is to be started again."""
    with platform.db.write() as db:
        record = submissions.get(db, seen.submission_id)
        if record.books.server != seen.books.server:
            return False
        deaths = [*(death for death in record.books.server_deaths if death > now() - RESTART_WINDOW), now()]
        record = submissions.save(db, record.with_books(server_deaths=deaths))
        if len(deaths) > MAX_RESTARTS and record.status is Status.DEPLOYED:
            reason = f"serve: the server died {len(deaths)} times; the last cause: {cause}"
            transition(db, record.but(failure_reason=reason), Status.INACTIVE, reason, SYSTEM_USER)
            _end_blends_of(db, record.submission_id)
            return False
        history.add_log(db, record.submission_id, "WARNING", f"Restarting the server, which died: {cause}")
        return True


def _end_blends_of(db: Connection, member: str) -> None:
    """A protected blend stays, and answers from the members that it has left."""
    reason = f"serve: the server of its member {member} kept dying"
    for blend in submissions.blends_of(db, member):
        if blend.status is Status.PENDING:
            abandon_rollout(db, blend, reason, SYSTEM_USER)
        elif blend.status is Status.DEPLOYED:
            transition(db, blend.but(failure_reason=reason), Status.INACTIVE, reason, SYSTEM_USER)
