"""From what was typed in a form to a submission, or to those that may have been meant."""

from dataclasses import dataclass, field

from sqlalchemy import Connection

from tiltyard.errors import InputError
from tiltyard.records import listing, submissions
from tiltyard.records.overview import Brief
from tiltyard.submission.record import Record

_CANDIDATES = 10


@dataclass(frozen=True)
class Lookup:
    typed: str = ""
    record: Record | None = None
    problem: str | None = None
    candidates: list[Brief] = field(default_factory=list)
    status: int = 200


def look_up(db: Connection, typed: str) -> Lookup:
    """By id, alias or name. A near match is offered, and never taken for granted."""
    if not (typed := typed.strip()):
        return Lookup()
    try:
        return Lookup(typed, submissions.named(db, typed))
    except InputError as error:
        query = listing.Query(search=typed[:200] if typed.isprintable() else "", sort="newest", page_size=_CANDIDATES)
        candidates = listing.briefs(db, query) if query.search else []
        status = 404 if isinstance(error, submissions.UnknownSubmission) else 422
        return Lookup(typed, None, str(error), candidates, status)
