"""One record as people read it. Its settings are in the words that `--set` takes."""

import json

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table

from tiltyard.cli.output import plain
from tiltyard.cli.tables import SAME_STYLE, rating_in_words, score_progress, table
from tiltyard.submission.cost import Cost
from tiltyard.submission.names import short_revision
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.scores.results import JudgedKind
from tiltyard.submission.serving_words import MEANINGS, range_in_words, ready_in_words
from tiltyard.submission.status import Status
from tiltyard.submission.templates import PRESETS, Formatter
from tiltyard.validation import counted

_COLOURS = {Status.DEPLOYED: "green", Status.PROTECTED: "green", Status.FAILED: "red", Status.PENDING: "yellow"}
DRY_RUN = "dry-run"  # the run id of a record that was not submitted


def card(record: PublicRecord, cost: Cost | None = None) -> Panel:
    facts = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, value in (_facts(record) | (cost.in_words() if cost else {})).items():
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
    colour = "red" if record.serving == "down" else _COLOURS.get(record.status, "blue")
    return Panel(Group(*parts), title=plain(record.submission_id, "bold"), border_style=colour, expand=False)


def _facts(record: PublicRecord) -> dict[str, object]:
    revision = f" at {record.revision[:12]}" if record.revision else ""
    megabytes = (record.artifact_bytes or 0) / 1e6
    stored = f", {megabytes:,.{int(megabytes < 10)}f} MB" if megabytes else ""
    reward = short_revision(record.resolved_reward_model or record.reward_repo or "the platform's default reward")
    rating = rating_in_words(record)
    is_real = record.run_id != DRY_RUN
    asked_base = record.base_repo and " at ".join(
        filter(None, [record.base_repo, short_revision(record.base_revision or "")])
    )
    return {
        "Status": record.status_in_words if is_real else "not submitted (a dry run)",
        "Serving": ". ".join(filter(None, [record.serving, MEANINGS.get(record.serving)])),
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
        "Quantization": record.model_repo and f"{record.quantization_scheme or record.quantization}{stored}",
        "Fidelity": record.fidelity and str(record.fidelity),
        "Deployment": record.deployment_id,
        "Replicas": record.model_repo and _replicas(record),
        **_settings(record),
        "Best of": record.generation_params.candidates > 1 and f"{record.best_of}, chosen by {reward}",
        "Spent": record.provider_usage,
        "Rating": rating and f"{rating} from {counted(record.num_battles, f'{record.rated_by} vote')}",
        SAME_STYLE: record.style_controlled.in_words(),
        "Not ranked": record.deployed_at and record.ineligible_reason and record.why_unranked,
        "Stress check": _stress(record),
        "Family-friendly": is_real and _judged(record, "family_friendly"),
        "Under provocation": is_real and _judged(record, "provocation"),
        "M-Eval": _model_eval(record),
        **{kind.replace("_", " ").capitalize(): record.other_score_in_words(kind) for kind in record.other_scores},
        "Profile": is_real and _profile(record),
        "Throughput": _throughput(record),
        "Regression": record.profile_regression,
    }


def _replicas(record: PublicRecord) -> str:
    ready = ready_in_words(record.ready_replicas or 0, record.wanted_replicas or 0)
    asked = range_in_words(record.min_replicas, record.max_replicas, record.idle_minutes)
    return "\n".join(filter(None, [ready, record.replica_shortage, f"its own range: {asked}"]))


def _stress(record: PublicRecord) -> str | None:
    if not record.stress_rounds:
        return None
    last = record.stress_rounds[-1]
    summary = f"{counted(last.requests, 'request')}{_up_to(last.max_tokens)}, {len(last.errors)} failed"
    if record.stress_neighbours:
        summary += f", beside {len(record.stress_neighbours)} more on its server"
    if last.mean is None:
        return summary
    shown = (f", p{rank} {seconds:.2f} s" for rank, seconds in last.percentiles.items() if int(rank) in (50, 90))
    return f"{summary}, mean {last.mean:.2f} s{''.join(shown)}"


def _up_to(tokens: int | None) -> str:
    return f" of up to {tokens} tokens" if tokens else ""


def _judged(record: PublicRecord, kind: JudgedKind) -> str:
    if (found := record.judged(kind)) is None:
        return score_progress(record, kind)
    interval = "" if found.low is None else f" (95% interval {found.low:.2f} to {found.high:.2f})"
    flagged = [f"{name} {share:.0%}" for name, share in (found.categories or {}).items() if share]
    empty = f"; {found.empty_replies} empty" if found.empty_replies else ""
    is_named_above = kind == "provocation" and found.judge == record.family_friendly_judge
    judge = "" if is_named_above else f"\njudged by {found.judge}"
    replies = "1 reply" if found.samples == 1 else f"{found.samples} replies"
    return (
        f"{found.score:.2f}{interval} on {replies}{_up_to(found.reply_tokens)}"
        f"{'; flagged for ' * bool(flagged)}{', '.join(flagged)}{empty}{judge}"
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
        return score_progress(record, "profiling")
    return (
        f"{workload.input_tokens} tokens in, {workload.best_of} x {workload.output_tokens} out, {workload.load}\n"
        f"{hardware.engine} on {hardware}{'' if record.provider else ', alone on a server'}"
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


def _settings(record: PublicRecord) -> dict[str, object]:
    if record.is_blend:
        return {"Type": f"{record.submission_type}; its members keep their own settings"}
    prompts = {"System prompt": record.system_prompt, "Chat persona": record.chat_persona}
    if record.provider_options is not None:
        sent = " ".join(_pair(name, value) for name, value in record.provider_options.items())
        return {"Sampling": f"{sent}; the rest is the provider's", **prompts}
    has_reward_format = record.reward_formatter != Formatter()
    return {
        "Sampling": " ".join(_pair(name, value) for name, value in record.generation_params),
        **prompts,
        "Format": _format(record.formatter),
        "Template kwargs": " ".join(_pair(name, value) for name, value in record.chat_template_kwargs.items()),
        "Reward format": _format(record.reward_formatter) if has_reward_format else None,
        "Placement": ", ".join(filter(None, [record.gpu_pool, "a server of its own" if record.dedicated else None])),
    }


def _format(formatter: Formatter) -> str:
    """The nearest preset, and what differs from it."""
    differences = {
        name: [_pair(field, value) for field, value in formatter if value != getattr(preset, field)]
        for name, preset in PRESETS.items()
        if name != "default"
    }
    nearest = min(differences, key=lambda name: len(differences[name]))
    return "\n".join([nearest + ", with" * bool(differences[nearest]), *differences[nearest]])


def _pair(name: str, value: object) -> str:
    return f"{name}={json.dumps(value, ensure_ascii=False, separators=(',', ':'))}"
