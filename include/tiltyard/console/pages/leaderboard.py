"""The leaderboard, and its download."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.charts import Axis, Chart, chart
from tiltyard.console.pages.rendering import render
from tiltyard.measurement.throughput import TARGET_SECONDS
from tiltyard.pipeline.overview.prices import profiled_bill
from tiltyard.records import listing, standings
from tiltyard.records.listing import Point
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.status import Status

router = APIRouter()

_PLOTTED = 300
_CSV_COLUMNS = (
    *("submission_id", "model_name", "model_repo", "developer_uid", "experiment", "status", "timestamp"),
    *("celo_rating", "celo_rating_low", "celo_rating_high", "rated_by", "ineligible_reason"),
    *("num_battles", "win_ratio", "family_friendly_score", "family_friendly_judge"),
    *("throughput_3p7s", "measured_on", "model_num_parameters", "family_friendly_conversations"),
    *("family_friendly_reply_tokens", "provocation_score", "provocation_judge", "provocation_conversations"),
    "serving",
)
_STYLE_COLUMNS = ("points", "low", "high")


class Plot(NamedTuple):
    """Of the ratings against one measure."""

    measure: str
    unit: str
    points: list[Point]
    values: list[float]

    @property
    def chart(self) -> Chart:
        return chart([0, *self.values], [point.celo_rating for point in self.points], 560, 240)


@router.get("/")
def leaderboard(ctx: Ctx, query: Annotated[listing.Query, Query()]) -> Response:
    ctx.refresh_ratings()
    with ctx.platform.db.read() as db:
        last_fit = standings.last_fit(db)
        total, records = listing.count(db, query), listing.page(db, query)
        points, experiments = listing.points(db, query, _PLOTTED), listing.experiments(db)
        ranks = listing.live_ranks(db) if query.status == "live" else _places(query, records)
    return render(
        ctx,
        "leaderboard.html",
        query=query,
        chosen=query.model_dump(exclude_defaults=True, exclude={"page"}),
        total=total,
        last_page=math.ceil(total / query.page_size),
        records=records,
        ranks=ranks,
        rating_axis=_rating_axis(records),
        last_fit=last_fit,
        plots=list(_plots(ctx.platform.settings, points)),
        plot_limit=_PLOTTED if len(points) == _PLOTTED else None,
        experiments=experiments,
        statuses=["live", *Status],
    )


@router.get("/leaderboard.csv")
def download(ctx: Ctx, query: Annotated[listing.Query, Query()]) -> Response:
    ctx.refresh_ratings()
    sheet = io.StringIO()
    writer = csv.writer(sheet, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*_CSV_COLUMNS, *(f"style_controlled_{name}" for name in _STYLE_COLUMNS)])
    with ctx.platform.db.read() as db:
        for record in listing.everything(db, query):
            styled = (getattr(record.style_controlled, name) for name in _STYLE_COLUMNS)
            writer.writerow([*(_cell(getattr(record, column)) for column in _CSV_COLUMNS), *styled])
    attachment = {"Content-Disposition": 'attachment; filename="leaderboard.csv"', "Cache-Control": "no-store"}
    # The byte order mark tells Excel that this is UTF-8.
    return Response(sheet.getvalue().encode("utf-8-sig", "replace"), media_type="text/csv", headers=attachment)


def _places(query: listing.Query, records: list[Record]) -> dict[str, int]:
    """A row's place is its rank only in the whole list, best first."""
    if query.model_dump(exclude_defaults=True, exclude={"page", "page_size"}):
        return {}
    rows = enumerate(records, (query.page - 1) * query.page_size + 1)
    return {record.submission_id: place for place, record in rows if not record.why_unranked}


def _cell(value: Any) -> Any:
    """A spreadsheet would run a text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _rating_axis(records: list[Record]) -> Axis:
    """One scale for all of the page's intervals."""
    ends = [end for record in records for end in (record.celo_rating_low, record.celo_rating_high) if end is not None]
    return Axis([(min(ends, default=0) - 1, ""), (max(ends, default=0) + 1, "")], 4, 136)


def _plots(settings: Settings, points: list[Point]) -> Iterator[Plot]:
    """Against throughput and cost, for each hardware and workload, the most used first."""
    groups = defaultdict(list)
    for point in points:
        groups[point.measured_on].append(point)
    for group in sorted(groups.values(), key=len, reverse=True):
        speeds = [point.throughput_3p7s for point in group]
        yield Plot("throughput", f"Requests a second at {TARGET_SECONDS:g} s", group, speeds)
        bills = [bill for point in group if (bill := profiled_bill(settings, point))]
        if len(prices := [bill.price for bill in bills if bill.price is not None]) == len(group):
            yield Plot("cost", "Cost per 1,000 chats at full load", group, prices)
        elif len(hours := [bill.hours for bill in bills if bill.hours]) == len(group):  # a provider's model has none
            yield Plot("cost", f"{bills[0].hours_unit} per 1,000 chats at full load", group, hours)
