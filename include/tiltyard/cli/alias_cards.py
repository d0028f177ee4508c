"""Aliases and an app's numbers as people read them."""

from rich.console import Group, RenderableType
from rich.table import Table

from tiltyard.cli.output import plain
from tiltyard.cli.tables import table
from tiltyard.gateway.engagement import Engagement
from tiltyard.pipeline.alias_reports import AliasReport
from tiltyard.submission.aliases import share_in_words

_MOVES_SHOWN = 10


def alias_summary(alias: AliasReport) -> str:
    parts = [f"{alias.alias} is {alias.submission_id}"]
    if alias.canary:
        parts.append(f"{share_in_words(alias.canary.share)} of its users get the canary {alias.canary.submission_id}")
    if alias.previous:
        parts.append(f"the previous model is {alias.previous}")
    return "; ".join(parts) + "."


def alias_card(alias: AliasReport) -> RenderableType:
    moves = (
        [f"{move.timestamp:%Y-%m-%d %H:%M}", move.actor, move.action, move.submission_id, move.note]
        for move in alias.history[-_MOVES_SHOWN:]
    )
    history = table(["When (UTC)", "Who", "Action", "Submission", "Note"], moves)
    return Group(plain(alias_summary(alias), "bold"), engagement_table(alias.sides), "", history, "")


def engagement_table(sides: dict[str, Engagement]) -> Table:
    columns = [side.in_words() for side in sides.values()]
    return table(["With 95% intervals", *sides], ([name, *(each[name] for each in columns)] for name in columns[0]))
