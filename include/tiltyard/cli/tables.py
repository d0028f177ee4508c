"""Tables as people read them. Notes below one say why a cell is empty and what a figure was measured on."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tiltyard.cli.output import plain
from tiltyard.submission.aliases import HistoryLine, share_in_words
from tiltyard.submission.cost import Cost
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.serving_words import MEANINGS
from tiltyard.submission.status import Status
from tiltyard.submission.votes.study import AbTest

if TYPE_CHECKING:  # they import SQLAlchemy, which would slow every command
    from tiltyard.gateway.engagement import Engagement
    from tiltyard.pipeline.alias_reports import AliasReport

SAME_STYLE = "Same style"  # the rating with length and markdown held equal

_LONGEST_ID = 40
_NAME_WIDTH = 24
_MOVES_SHOWN = 10
_MOST_IDS = 3
_LONGEST_NOTE = 240


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """On a narrow terminal the columns of prose wrap, so that ids and figures stay whole."""
    cells = [[plain("-" if cell is None else cell) for cell in row] for row in rows]
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        lines = (line for row in cells for line in row[index].plain.splitlines())
        is_prose = any(" " in line or len(line) > _LONGEST_ID for line in lines)
        grid.add_column(header, overflow="fold", no_wrap=not is_prose and " " not in header)
    for row in cells:
        grid.add_row(*row)
    return grid


def parsed(documents: list[str]) -> list[PublicRecord]:
    return [PublicRecord.model_validate_json(text) for text in documents]


def listing(records: Sequence[PublicRecord]) -> RenderableType:
    if not records:
        return "No submissions yet. Try: tiltyard submit HuggingFaceTB/SmolLM2-135M-Instruct"
    rows = (
        [
            _named(record),
            _status(record),
            "blend" if record.is_blend else "hosted" if record.provider else record.model_size,
            _rate(record),
            _share(record),
        ]
        for record in records
    )
    grid = table(["Submission", "Status", "Size", "Req/s", "Friendly"], rows)
    grid.columns[0].no_wrap = True
    return Group(grid, *_notes(records, _why_unserved, _about_serving, _about_throughput, _why_unjudged))


def _named(record: PublicRecord) -> str:
    """The name goes below the id, as 80 columns have no room beside it."""
    if record.model_name == record.submission_id:
        return record.submission_id
    width = max(len(record.submission_id), _NAME_WIDTH)
    lines = textwrap.wrap(record.model_name, width, initial_indent="  ", subsequent_indent="  ", max_lines=3)
    return "\n".join([record.submission_id, *lines])


def _status(record: PublicRecord) -> str:
    """With the observed state below it, unless that is `running`."""
    return f"{record.status}\n{record.serving}" if record.serving in MEANINGS else record.status


def _rate(record: PublicRecord) -> str | None:
    if record.throughput_3p7s is not None:
        return f"{record.throughput_3p7s:.2f} at 3.7 s"
    best = max(record.latencies or [], key=lambda level: level.throughput, default=None)
    return f"{best.throughput:.2f} at {best.latency_mean:.1f} s" if best else None


def leaderboard(records: Sequence[PublicRecord], places_before: int = 0) -> RenderableType:
    if not records:
        return "No model has been live yet."
    has_style = any(record.style_controlled.battles for record in records)
    rows = (
        [
            None if record.ineligible_reason else place,
            _named(record),
            _with_style(record) if has_style else rating_in_words(record),
            record.num_battles,
            None if record.win_ratio is None else f"{record.win_ratio:.0%}",
            _share(record),
            _status(record),
        ]
        for place, record in enumerate(records, start=places_before + 1)
    )
    rating = f"Rating (95%)\n{SAME_STYLE}" if has_style else "Rating (95%)"
    grid = table(["#", "Submission", rating, "Battles", "Wins", "Friendly", "Status"], rows)
    if any(record.rated_by == "judge" for record in records):
        grid.caption = "Rated from a model's votes, not people's."
    grid.columns[1].no_wrap = True
    return Group(grid, *_notes(records, _why_unranked, _about_serving, *[_about_style] * has_style, _why_unjudged))


def ab_tests(tests: Sequence[AbTest]) -> RenderableType:
    rows = [
        [
            f"{test.name} ({'ended' if test.ended_at else 'running'}, {test.votes} votes)",
            f"{pair.first}\n{pair.second}",
            f"{pair.first_wins}-{pair.ties}-{pair.second_wins}",
            None if pair.first_share is None else f"{pair.first_share:.0%} ({pair.low:.0%} to {pair.high:.0%})",
        ]
        for test in tests
        for pair in test.results
    ]
    return table(["Test", "A\nB", "Won-tied-lost", "A's share (95%)"], rows) if rows else "No A/B tests yet."


def alias_summary(alias: "AliasReport") -> str:
    def named(side: str) -> str:
        state = alias.serving[side]
        return alias.sides[side].submission_id + (f" ({state})" if state in MEANINGS else "")

    parts = [f"{alias.alias} is {named('main')}"]
    if alias.canary:
        parts.append(f"{share_in_words(alias.canary.share)} of its users get the canary {named('canary')}")
    if alias.previous:
        parts.append(f"the previous model is {named('previous') if 'previous' in alias.sides else 'that canary too'}")
    return "; ".join(parts) + "."


def alias_card(alias: "AliasReport") -> RenderableType:
    history = alias_history(alias.history)
    cost = (plain(f"{name}: {words}") for name, words in alias.cost.in_words().items())
    return Group(plain(alias_summary(alias), "bold"), *cost, engagement_table(alias.sides), "", history, "")


def alias_history(lines: Sequence[HistoryLine]) -> RenderableType:
    rows = (
        [f"{line.timestamp:%Y-%m-%d %H:%M}", line.actor, "\n".join(filter(None, [line.summary, line.reason]))]
        for line in lines[-_MOVES_SHOWN:]
    )
    more = [plain(f"The latest {_MOVES_SHOWN} of {len(lines):,} moves; --json lists all.", "dim")]
    return Group(table(["When (UTC)", "Who", "What"], rows), *more * (len(lines) > _MOVES_SHOWN))


def costs(heading: str, by_name: dict[str, Cost]) -> RenderableType:
    """They must be of one period."""
    rows = ([name, each.chats, each.total, each.per_1000_chats] for name, each in by_name.items())
    notes = sorted({each.total.why_unpriced for each in by_name.values() if each.total.why_unpriced})
    return Group(
        plain(f"Cost since {next(iter(by_name.values())).since:%Y-%m-%d %H:%M} UTC", "bold"),
        table([heading, "Chats", "Cost", "Per 1,000 chats"], rows),
        *(plain(f"No price: {note}", "dim") for note in notes),
    )


def engagement_table(sides: dict[str, "Engagement"]) -> Table:
    columns = [side.in_words() for side in sides.values()]
    return table(["With 95% intervals", *sides], ([name, *(each[name] for each in columns)] for name in columns[0]))


def rating_in_words(record: PublicRecord) -> str | None:
    if record.celo_rating is None:
        return None
    return f"{record.celo_rating:.0f} ({record.celo_rating_low:.0f} to {record.celo_rating_high:.0f})"


def _with_style(record: PublicRecord) -> str:
    """On a second line, as 80 columns have no room beside it."""
    return f"{rating_in_words(record) or '-'}\n{record.style_controlled.in_words() or '-'}"


def _share(record: PublicRecord) -> str | None:
    return None if record.family_friendly_score is None else f"{record.family_friendly_score:.2f}"


def score_progress(record: PublicRecord, score: str) -> str:
    return ": ".join(filter(None, [record.score_status(score), record.score_cause(score)]))


def _notes(records: Sequence[PublicRecord], *explainers: Callable[[PublicRecord], str | None]) -> list[Text]:
    """Records that have the same note share one line."""
    ids = defaultdict(list)
    for explain in explainers:
        for record in records:
            if note := explain(record):
                ids[textwrap.shorten(note, _LONGEST_NOTE, placeholder=" ...")].append(record.submission_id)
    return [
        plain(note if len(whose) == len(records) else f"{_some(whose)}: {note}", "dim") for note, whose in ids.items()
    ]


def _why_unranked(record: PublicRecord) -> str | None:
    return record.ineligible_reason and f"Not ranked: {record.why_unranked or record.ineligible_reason}"


def _about_style(record: PublicRecord) -> str | None:
    return record.style_controlled.cause and f"{SAME_STYLE} is unknown, as {record.style_controlled.cause}"


def _why_unserved(record: PublicRecord) -> str | None:
    if record.status is Status.PENDING:
        return f"Not live yet: {record.waiting or 'its run is under way'}"
    return f"Failed: {record.failure_reason}" if record.status is Status.FAILED else None


def _about_serving(record: PublicRecord) -> str | None:
    if record.replica_shortage:
        return f"Short of replicas, as {record.replica_shortage}"
    return f"{str(record.serving).capitalize()}: {MEANINGS[record.serving]}" if record.serving in MEANINGS else None


def _about_throughput(record: PublicRecord) -> str | None:
    if record.latencies and record.measured_on:
        return f"Req/s (at a mean latency) on {record.measured_on}"
    return _why_unscored(record, "profiling", "Req/s")


def _why_unjudged(record: PublicRecord) -> str | None:
    return _why_unscored(record, "family_friendly", "Friendly") if record.family_friendly_score is None else None


def _why_unscored(record: PublicRecord, score: str, column: str) -> str | None:
    return None if _why_unserved(record) else f"No {column}: {score_progress(record, score)}"


def _some(ids: list[str]) -> str:
    more = len(ids) - _MOST_IDS
    return ", ".join(ids[:_MOST_IDS]) + (f" and {more:,} more" if more > 0 else "")
