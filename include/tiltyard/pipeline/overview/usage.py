"""GPU-hours by submitter. A deployment's hours are split evenly among the submissions that were on it at the time."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import pairwise

from pydantic import BaseModel
from sqlalchemy import Connection

from tiltyard.records import overview
from tiltyard.submission.deployment import Stay

USAGE_DAYS = 30
_HOUR = timedelta(hours=1)


class Usage(BaseModel, frozen=True):
    """Of the last `USAGE_DAYS`. Profilers and judges are not counted."""

    developer_uid: str
    gpu_hours: float
    server_hours: float  # each replica counts, with or without a GPU


def usage(db: Connection, moment: datetime) -> list[Usage]:
    """The heaviest user first."""
    start = moment - timedelta(days=USAGE_DAYS)
    by_deployment: dict[str, list[tuple[str, Stay, datetime, datetime]]] = defaultdict(list)
    for submitter, stays in overview.stays_since(db, start):
        for stay in stays:
            if (since := max(stay.since, start)) < (until := min(stay.until or moment, moment)):
                by_deployment[stay.deployment_id].append((submitter, stay, since, until))

    gpu_hours: dict[str, float] = defaultdict(float)
    server_hours: dict[str, float] = defaultdict(float)
    for sharers in by_deployment.values():
        shares = _shares([(since, until) for _, _, since, until in sharers])
        for (submitter, stay, _, _), hours in zip(sharers, shares, strict=True):
            gpu_hours[submitter] += hours * stay.gpus
            server_hours[submitter] += hours * stay.replicas
    return [
        Usage(developer_uid=name, gpu_hours=round(gpu_hours[name], 2), server_hours=round(server_hours[name], 2))
        for name in sorted(server_hours, key=lambda name: (-gpu_hours[name], -server_hours[name], name))
    ]


def _shares(spans: list[tuple[datetime, datetime]]) -> list[float]:
    """Each span's hours, where an hour that several cover is split among them."""
    arrivals = Counter(since for since, _ in spans)
    arrivals.subtract(until for _, until in spans)
    moments = sorted(arrivals)
    accrued, sharers = {moments[0]: 0.0}, 0
    for earlier, later in pairwise(moments):
        sharers += arrivals[earlier]
        accrued[later] = accrued[earlier] + ((later - earlier) / _HOUR / sharers if sharers else 0)
    return [accrued[until] - accrued[since] for since, until in spans]
