"""The platform's status as people read it."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from tiltyard.cli.output import plain
from tiltyard.cli.tables import alias_summary, table
from tiltyard.pipeline.overview.report import NextSweep, Overview
from tiltyard.pipeline.overview.room import DeploymentUse, Pool, in_units
from tiltyard.pipeline.overview.usage import USAGE_DAYS

_ROWS = 30
_MEMBERS = 8


def status_card(status: Overview) -> RenderableType:
    line = [[each.submission_id, each.developer_uid, each.reason] for each in status.waiting]
    hours = [[each.developer_uid, f"{each.gpu_hours:,.1f}", f"{each.server_hours:,.1f}"] for each in status.usage]
    aliases = "\n".join(map(alias_summary, status.aliases))
    sections = {
        "Pools": _table(
            ["Pool", "Used", "Free", "Waiting"], [*map(_pool, status.pools)], "None. Name them in gpu_pools."
        ),
        "Deployments": _table(
            ["Submissions", "Pool", "Room", "Replicas", "State"],
            [*map(_deployment, status.deployments)],
            "None. Try: tiltyard submit HuggingFaceTB/SmolLM2-135M-Instruct",
        ),
        "Waiting": _table(["Submission", "Submitter", "Reason"], line, "Nobody waits."),
        f"Use in the last {USAGE_DAYS} days": _table(["Submitter", "GPU-hours", "Server-hours"], hours, "None."),
        "Aliases": plain(aliases or "None. Try: tiltyard promote ID"),
        "Next sweep": _sweep(status.next_sweep),
    }
    return Group(*[part for title, body in sections.items() for part in ("", plain(title, "bold"), body)][1:])


def _table(headers: list[str], rows: Sequence[Sequence[object]], empty: str) -> RenderableType:
    if not rows:
        return plain(empty)
    rest = [plain(f"and {len(rows) - _ROWS:,} more, which --json lists", "dim")] if len(rows) > _ROWS else []
    return Group(table(headers, rows[:_ROWS]), *rest)


def _pool(pool: Pool) -> list[object]:
    used = pool.use_in_words()
    if pool.profilers:
        used += f", {in_units(pool.profilers, pool.unit)} by profilers"
    name = f"{pool.name} ({pool.gpu_model})" if pool.gpu_model else pool.name
    return [name, used, in_units(pool.free, pool.unit), pool.waiting]


def _deployment(deployment: DeploymentUse) -> list[object]:
    members = [f"{each.submission_id} ({each.developer_uid})" for each in deployment.submissions]
    if len(members) > _MEMBERS:
        members[_MEMBERS:] = [f"{len(members) - _MEMBERS} more"]
    deaths = f", recent deaths: {deployment.recent_deaths}" if deployment.recent_deaths else ""
    return [
        "\n+ ".join(members),
        deployment.pool,
        in_units(deployment.room, deployment.unit),
        "; ".join(filter(None, [deployment.replicas_in_words(), deployment.replica_shortage])),
        deployment.serving + deaths,
    ]


def _sweep(sweep: NextSweep) -> RenderableType:
    rows = [[each.submission_id, each.action, each.reason] for each in (*sweep.decisions, *sweep.kept)]
    unranked = [
        plain(f"{each.submission_id} holds room unranked ({each.reason}): {each.remedy}", "dim")
        for each in sweep.unranked[:_MEMBERS]
    ]
    if len(sweep.unranked) > _MEMBERS:
        unranked.append(plain(f"and {len(sweep.unranked) - _MEMBERS:,} more, which --json lists", "dim"))
    verdict = f"On the votes up to {sweep.fitted_at:%Y-%m-%d %H:%M} UTC, it would do " + (
        "this:" if sweep.decisions else "nothing."
    )
    decisions = [_table(["Submission", "Action", "Reason"], rows, "")] if rows else []
    about = [plain(sweep.about_ratings, "dim")] if sweep.about_ratings else []
    return Group(plain(f"{sweep.when()} {verdict}"), *decisions, *about, *unranked)
