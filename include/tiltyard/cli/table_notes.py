"""The notes below a table of records, which say why a cell is empty and what a figure was measured on."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence

from rich.text import Text

from tiltyard.cli.output import plain
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.status import Status

_MOST_IDS = 3
_LONGEST_NOTE = 240


def notes(records: Sequence[PublicRecord], *explainers: Callable[[PublicRecord], str | None]) -> list[Text]:
    """Records that have the same note share one line."""
    ids = defaultdict(list)
    for explain in explainers:
        for record in records:
            if note := explain(record):
                ids[textwrap.shorten(note, _LONGEST_NOTE, placeholder=" ...")].append(record.submission_id)
    return [
        plain(note if len(whose) == len(records) else f"{_some(whose)}: {note}", "dim") for note, whose in ids.items()
    ]


def why_unranked(record: PublicRecord) -> str | None:
    return record.ineligible_reason and f"Not ranked: {record.why_unranked or record.ineligible_reason}"


def why_unserved(record: PublicRecord) -> str | None:
    if record.status is Status.PENDING:
        return f"Not live yet: {record.waiting or 'its run is under way'}"
    return f"Failed: {record.failure_reason}" if record.status is Status.FAILED else None


def about_throughput(record: PublicRecord) -> str | None:
    if record.latencies and record.measured_on:
        return f"Req/s (at a mean latency) on {record.measured_on}"
    return _why_unscored(record, "profiling", "Req/s")


def why_unjudged(record: PublicRecord) -> str | None:
    return _why_unscored(record, "family_friendly", "Friendly") if record.family_friendly_score is None else None


def _why_unscored(record: PublicRecord, score: str, column: str) -> str | None:
    if why_unserved(record):
        return None
    return ": ".join(filter(None, [f"No {column}", record.score_status(score), record.score_cause(score)]))


def _some(ids: list[str]) -> str:
    more = len(ids) - _MOST_IDS
    return ", ".join(ids[:_MOST_IDS]) + (f" and {more:,} more" if more > 0 else "")
