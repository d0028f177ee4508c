"""Commands for aliases."""

from typing import Annotated, Any

import typer
from rich.console import Group

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect
from tiltyard.submission.actions import parse_lifecycle
from tiltyard.submission.aliases import DEFAULT_ALIAS
from tiltyard.submission.status import Action

app = typer.Typer()

AliasOption = Annotated[str, typer.Option(help="The name that the app asks for.")]


@app.command()
def promote(
    submission_id: str,
    alias: AliasOption = DEFAULT_ALIAS,
    share: Annotated[float | None, typer.Option(help="Make it a canary for this share of users, such as 0.1.")] = None,
    if_compared: Annotated[
        bool, typer.Option("--if-compared", help="Only if it passes `compare` with the alias's model.")
    ] = False,
    margin: Annotated[
        float | None, typer.Option(metavar="POINTS", help="By how much that lets it be worse. Default: 25.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Point an alias at a live model."""
    _move(Action.PROMOTE, alias, submission_id=submission_id, share=share, if_compared=if_compared, margin=margin)


@app.command()
def rollback(alias: AliasOption = DEFAULT_ALIAS, as_json: JsonFlag = False) -> None:
    """End an alias's canary, or else return the alias to its previous model."""
    _move(Action.ROLLBACK, alias)


@app.command()
def unalias(
    alias: str,
    previous: Annotated[str | None, typer.Option(metavar="ID", help="Keep the alias, and let this one go.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Remove an alias, so that its models can be deactivated."""
    _move(Action.UNALIAS, alias, submission_id=previous)


@app.command()
def aliases(
    removed: Annotated[bool, typer.Option("--removed", help="Show the history of those that were removed.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show each alias, its canary, its cost and its history."""
    if removed:
        gone = connect().status().removed_aliases
        cards = [Group(output.plain(each.alias, "bold"), tables.alias_history(each.history), "") for each in gone]
        output.result([each.model_dump(mode="json") for each in gone], Group(*cards) if gone else "None was removed.")
        return
    found = connect().aliases().values()
    readable = Group(*map(tables.alias_card, found)) if found else "There is no alias. Try: tiltyard promote ID"
    output.result([each.model_dump(mode="json") for each in found], readable)


def _move(action: Action, alias: str, **fields: Any) -> None:
    from tiltyard.cli.follow import await_success

    conf = parse_lifecycle({"action": action, "alias": alias} | fields)
    await_success(api := connect(), api.start("lifecycle", conf))
    if moved := api.aliases().get(alias):
        output.result(moved.model_dump(mode="json"), tables.alias_summary(moved))
    else:
        said = f"The alias {alias} is removed. `tiltyard aliases --removed` shows its history."
        output.result({"alias": alias, "submission_id": None, "previous": None}, said)
