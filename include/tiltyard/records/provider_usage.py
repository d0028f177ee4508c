"""The tokens that were spent on providers' models."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from tiltyard.records.tables import insert, provider_usage
from tiltyard.submission.provider import ProviderUsage

Spending = tuple[str, Mapping[str, Any] | None]  # a submission, and the `usage` of one answer if it had any

_NAMES = list(ProviderUsage.model_fields)
COLUMNS = [provider_usage.c[name] for name in _NAMES]


def add(db: sa.Connection, spent: Iterable[Spending]) -> None:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for submission_id, usage in spent:
        totals[submission_id].update(usage or {"uncounted_requests": 1}, requests=1)
    for submission_id, counts in sorted(totals.items()):  # in one order, so that no two writers wait for each other
        added = {name: counts[name] for name in _NAMES}
        first = insert(db, provider_usage).values(submission_id=submission_id, **added)
        sums = {name: provider_usage.c[name] + count for name, count in added.items()}
        db.execute(first.on_conflict_do_update(index_elements=["submission_id"], set_=sums))


def record_field(counts: Sequence[int | None] = (None,)) -> dict[str, Any]:
    """From the `COLUMNS`, which are null where nothing was spent."""
    return {"provider_usage": None if counts[0] is None else dict(zip(_NAMES, counts, strict=True))}
