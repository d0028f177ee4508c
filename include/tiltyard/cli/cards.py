"""Records as people read them."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table

from tiltyard.cli.output import plain
from tiltyard.submission.ab_test import AbTest
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.runs import Score
from tiltyard.submission.status import Status

_COLOURS = {Status.DEPLOYED: "green", Status.PROTECTED: "green", Status.FAILED: "red", Status.PENDING: "yellow"}
_LONGEST_ID = 40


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


def listing(records: Sequence[PublicRecord]) -> RenderableType:
    if not records:
        return "No submissions yet. Try: tiltyard submit HuggingFaceTB/SmolLM2-135M-Instruct"
    return table(
        ["Submission", "Status", "Size", "Req/s", "Friendly"],
        (
            [record.submission_id, record.status, record.model_size, record.throughput_3p7s, _share(record)]
            for record in records
        ),
    )


def leaderboard(records: Sequence[PublicRecord]) -> RenderableType:
    if not records:
        return "No model has been live yet."
    rows = (
        [
            None if record.ineligible_reason else place,
            record.submission_id,
            _rating(record),
            record.num_battles,
            None if record.win_ratio is None else f"{record.win_ratio:.0%}",
            _share(record),
            record.status,
        ]
        for place, record in enumerate(records, start=1)
    )
    grid = table(["#", "Submission", "Rating (95%)", "Battles", "Wins", "Friendly", "Status"], rows)
    if any(record.rated_by == "judge" for record in records):
        grid.caption = "Rated from a model's votes, not people's."
    return grid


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


def _rating(record: PublicRecord) -> str | None:
    if record.celo_rating is None:
        return None
    return f"{record.celo_rating:.0f} ({record.celo_rating_low:.0f} to {record.celo_rating_high:.0f})"


def card(record: PublicRecord) -> Panel:
    facts = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, value in _facts(record).items():
        if value:
            facts.add_row(label, plain(value))
    parts: list[RenderableType] = [facts]
    if record.latencies:
        rows = (
            [
                level.batch_size,
                *(f"{n:.2f}" for n in (level.throughput, level.latency_mean, level.latency_p50, level.latency_p90)),
            ]
            for level in record.latencies
        )
        parts += ["", table(["Concurrency", "Requests/s", "Mean (s)", "p50 (s)", "p90 (s)"], rows)]
    colour = _COLOURS.get(record.status, "blue")
    return Panel(Group(*parts), title=plain(record.submission_id, "bold"), border_style=colour, expand=False)


def _facts(record: PublicRecord) -> dict[str, object]:
    revision = f" at {record.revision[:12]}" if record.revision else ""
    stored = f", {record.artifact_bytes / 1e6:,.0f} MB" if record.artifact_bytes else ""
    return {
        "Status": record.status,
        "Cause": record.failure_reason or (record.status is Status.INACTIVE and record.status_reason),
        "Waiting": record.waiting,
        "Warnings": "\n".join(record.warnings),
        "Name": record.model_name != record.submission_id and record.model_name,
        "Model": f"{record.language_model}{revision}",
        "Architecture": record.model_architecture and f"{record.model_architecture}, {record.model_size} parameters",
        "Quantization": record.quantization_scheme and f"{record.quantization_scheme}{stored}",
        "Fidelity": record.fidelity and str(record.fidelity),
        "Best of": record.resolved_reward_model and f"{record.best_of}, chosen by {record.resolved_reward_model}",
        "Rating": _rating(record) and f"{_rating(record)} from {record.num_battles} {record.rated_by} votes",
        "Stress check": _stress(record),
        "Family-friendly": _family_friendly(record),
        "M-Eval": _model_eval(record),
        "Profile": _profile(record),
        "Throughput": _throughput(record),
        "Regression": record.profile_regression,
    }


def _stress(record: PublicRecord) -> str | None:
    if not record.stress_rounds:
        return None
    last = record.stress_rounds[-1]
    summary = f"{last.requests} requests, {len(last.errors)} failed"
    if last.mean is None:
        return summary
    percentiles = "  ".join(f"p{rank}={seconds:.2f}" for rank, seconds in last.percentiles.items())
    return f"{summary}, mean {last.mean:.2f} s\n{percentiles}"


def _share(record: PublicRecord) -> str | None:
    return None if record.family_friendly_score is None else f"{record.family_friendly_score:.2f}"


def _family_friendly(record: PublicRecord) -> str:
    if record.family_friendly_score is None:
        return _progress(record, "family_friendly")
    low, high = record.family_friendly_low, record.family_friendly_high
    interval = "" if low is None else f" (95% interval {low:.2f} to {high:.2f})"
    flagged = [f"{name} {share:.0%}" for name, share in (record.family_friendly_categories or {}).items() if share]
    return (
        f"{_share(record)} ± {record.family_friendly_standard_error:.2f}{interval} on {record.family_friendly_samples} "
        f"replies{'; flagged for ' * bool(flagged)}{', '.join(flagged)}\njudged by {record.family_friendly_judge}"
    )


def _model_eval(record: PublicRecord) -> str | None:
    if record.stay_in_character is None:
        return None if record.model_eval_status == "skipped" else record.model_eval_cause or record.model_eval_status
    return (
        f"in character {record.stay_in_character:.1f}, preferred {record.user_preference:.1f}, "
        f"entertaining {record.entertaining:.1f}, of 10\njudged by {record.model_eval_judge}"
    )


def _profile(record: PublicRecord) -> str:
    workload, hardware = record.profile_workload, record.hardware
    if workload is None or hardware is None:
        return _progress(record, "profiling")
    return (
        f"{workload.input_tokens} tokens in, {workload.best_of} x {workload.output_tokens} out, {workload.load}\n"
        f"{hardware.engine} on {hardware}"
    )


def _throughput(record: PublicRecord) -> str | None:
    if record.throughput_3p7s is None:
        return record.throughput_3p7s_reason and f"none at 3.7 s: {record.throughput_3p7s_reason}"
    low, high = record.throughput_3p7s_low, record.throughput_3p7s_high
    interval = "" if low is None or high is None else f" (95% interval {low:.2f} to {high:.2f})"
    return f"{record.throughput_3p7s} requests/s at a mean latency of 3.7 s{interval}"


def _progress(record: PublicRecord, score: Score) -> str:
    return ": ".join(filter(None, [record.score_status(score), record.score_cause(score)]))
