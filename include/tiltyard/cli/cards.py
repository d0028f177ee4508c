"""Records as people read them."""

import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table

from tiltyard.cli.output import plain
from tiltyard.cli.request_facts import request_facts
from tiltyard.cli.table_notes import about_throughput, notes, why_unjudged, why_unranked, why_unserved
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.status import Status
from tiltyard.submission.votes.ab_test import AbTest

_COLOURS = {Status.DEPLOYED: "green", Status.PROTECTED: "green", Status.FAILED: "red", Status.PENDING: "yellow"}
_LONGEST_ID = 40
_NAME_WIDTH = 24
DRY_RUN = "dry-run"  # the run id of a record that was not submitted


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
            record.status,
            "blend" if record.is_blend else record.model_size,
            _rate(record),
            _share(record),
        ]
        for record in records
    )
    grid = table(["Submission", "Status", "Size", "Req/s", "Friendly"], rows)
    grid.columns[0].no_wrap = True
    return Group(grid, *notes(records, why_unserved, about_throughput, why_unjudged))


def _named(record: PublicRecord) -> str:
    """The name goes below the id, as 80 columns have no room beside it."""
    if record.model_name == record.submission_id:
        return record.submission_id
    width = max(len(record.submission_id), _NAME_WIDTH)
    lines = textwrap.wrap(record.model_name, width, initial_indent="  ", subsequent_indent="  ", max_lines=3)
    return "\n".join([record.submission_id, *lines])


def _rate(record: PublicRecord) -> str | None:
    if record.throughput_3p7s is not None:
        return f"{record.throughput_3p7s:.2f} at 3.7 s"
    best = max(record.latencies or [], key=lambda level: level.throughput, default=None)
    return f"{best.throughput:.2f} at {best.latency_mean:.1f} s" if best else None


def leaderboard(records: Sequence[PublicRecord], places_before: int = 0) -> RenderableType:
    if not records:
        return "No model has been live yet."
    rows = (
        [
            None if record.ineligible_reason else place,
            _named(record),
            _rating(record),
            record.num_battles,
            None if record.win_ratio is None else f"{record.win_ratio:.0%}",
            _share(record),
            record.status,
        ]
        for place, record in enumerate(records, start=places_before + 1)
    )
    grid = table(["#", "Submission", "Rating (95%)", "Battles", "Wins", "Friendly", "Status"], rows)
    if any(record.rated_by == "judge" for record in records):
        grid.caption = "Rated from a model's votes, not people's."
    grid.columns[1].no_wrap = True
    return Group(grid, *notes(records, why_unranked, why_unjudged))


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
    megabytes = (record.artifact_bytes or 0) / 1e6
    stored = f", {megabytes:,.{int(megabytes < 10)}f} MB" if megabytes else ""
    reward = record.resolved_reward_model or record.reward_repo or "the platform's default reward"
    is_real = record.run_id != DRY_RUN
    asked_base = record.base_repo and " at ".join(filter(None, [record.base_repo, record.base_revision]))
    return {
        "Status": record.status if is_real else "not submitted (a dry run)",
        "Cause": record.failure_reason or (record.status is Status.INACTIVE and record.status_reason),
        "Waiting": record.waiting,
        "Warnings": "\n".join(record.warnings),
        "Name": record.model_name != record.submission_id and record.model_name,
        "Experiment": record.experiment,
        "Labels": ", ".join(f"{name}={value}" for name, value in record.labels.items()),
        "Model": f"{record.language_model}{revision}",
        "Base": f"{record.base_repo} at {record.base_revision:.12}, rank {record.adapter_rank}"
        if record.adapter_rank
        else asked_base,
        "Architecture": record.model_architecture and f"{record.model_architecture}, {record.model_size} parameters",
        "Quantization": not record.is_blend and f"{record.quantization_scheme or record.quantization}{stored}",
        "Fidelity": record.fidelity and str(record.fidelity),
        "Deployment": record.deployment_id and f"{record.deployment_id}, replicas: {record.replicas}",
        **request_facts(record),
        "Best of": record.generation_params.candidates > 1 and f"{record.best_of}, chosen by {reward}",
        "Rating": _rating(record) and f"{_rating(record)} from {record.num_battles} {record.rated_by} votes",
        "Not ranked": record.deployed_at and record.ineligible_reason and record.why_unranked,
        "Stress check": _stress(record),
        "Family-friendly": is_real and _family_friendly(record),
        "M-Eval": _model_eval(record),
        **{kind.replace("_", " ").capitalize(): record.other_score_in_words(kind) for kind in record.other_scores},
        "Profile": is_real and _profile(record),
        "Throughput": _throughput(record),
        "Regression": record.profile_regression,
    }


def _stress(record: PublicRecord) -> str | None:
    if not record.stress_rounds:
        return None
    last = record.stress_rounds[-1]
    summary = f"{last.requests} requests{_up_to(last.max_tokens)}, {len(last.errors)} failed"
    if record.stress_neighbours:
        summary += f", beside {len(record.stress_neighbours)} more on its server"
    if last.mean is None:
        return summary
    shown = (f", p{rank} {seconds:.2f} s" for rank, seconds in last.percentiles.items() if int(rank) in (50, 90))
    return f"{summary}, mean {last.mean:.2f} s{''.join(shown)}"


def _up_to(tokens: int | None) -> str:
    return f" of up to {tokens} tokens" if tokens else ""


def _share(record: PublicRecord) -> str | None:
    return None if record.family_friendly_score is None else f"{record.family_friendly_score:.2f}"


def _family_friendly(record: PublicRecord) -> str:
    if record.family_friendly_score is None:
        return _progress(record, "family_friendly")
    low, high = record.family_friendly_low, record.family_friendly_high
    interval = "" if low is None else f" (95% interval {low:.2f} to {high:.2f})"
    flagged = [f"{name} {share:.0%}" for name, share in (record.family_friendly_categories or {}).items() if share]
    empty = f"; {record.family_friendly_empty_replies} empty" if record.family_friendly_empty_replies else ""
    return (
        f"{_share(record)}{interval} on {record.family_friendly_samples} "
        f"replies{_up_to(record.family_friendly_reply_tokens)}"
        f"{'; flagged for ' * bool(flagged)}{', '.join(flagged)}{empty}\njudged by {record.family_friendly_judge}"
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
        f"{hardware.engine} on {hardware}, alone on a server"
        + (f"\nmeasured on {record.profile_reused_from}" if record.profile_reused_from else "")
    )


def _throughput(record: PublicRecord) -> str | None:
    workload = record.profile_workload
    work = (
        f", for {workload.input_tokens} tokens in and {workload.best_of} x {workload.output_tokens} out"
        if workload
        else ""
    )
    if record.throughput_3p7s is None:
        if not record.latencies:
            return None
        best = max(record.latencies, key=lambda level: level.throughput)
        return (
            f"{best.throughput:.2f} requests/s at concurrency {best.batch_size} and a mean latency of "
            f"{best.latency_mean:.2f} s{work}\nnone at 3.7 s: {record.throughput_3p7s_reason}"
        )
    low, high = record.throughput_3p7s_low, record.throughput_3p7s_high
    interval = "" if low is None or high is None else f" (95% interval {low:.2f} to {high:.2f})"
    return f"{record.throughput_3p7s} requests/s at a mean latency of 3.7 s{interval}{work}"


def _progress(record: PublicRecord, score: str) -> str:
    return ": ".join(filter(None, [record.score_status(score), record.score_cause(score)]))
