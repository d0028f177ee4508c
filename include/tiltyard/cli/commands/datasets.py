"""Commands for named data sets."""

from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect
from tiltyard.validation import counted

app = typer.Typer()
datasets = typer.Typer(no_args_is_help=True, help="Add, list and remove named sets of conversations.")
app.add_typer(datasets, name="datasets")


@datasets.command()
def add(
    name: str,
    file: Annotated[Path | None, typer.Argument(help="JSON Lines, JSON, CSV or Parquet, of at most 50 MB.")] = None,
    from_traffic: Annotated[str | None, typer.Option(metavar="ALIAS", help="Sample this alias's chats.")] = None,
    days: Annotated[float | None, typer.Option(help="How far back to sample. Default: 7.")] = None,
    sample: Annotated[int | None, typer.Option(help="The most conversations to take. Default: 200.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Take the place of a set that has this name.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Add a set from a file, or from an alias's traffic."""
    with output.working("Adding"):
        added = connect().add_dataset(name, file, from_traffic, days, sample, replace)
    size = f"{counted(added.conversations, 'conversation')} and {counted(added.expectations, 'expectation')}"
    output.result(added.model_dump(mode="json"), f"The data set {added.name} has {size}.")
    output.note(f"Next: tiltyard compare NEW OLD --dataset {added.name}", "dim")


@datasets.command("list")
def list_datasets(as_json: JsonFlag = False) -> None:
    """List the sets. One from traffic shrinks as its chats expire."""
    found = connect().datasets()
    rows = (
        [
            f"{each.name} (default)" if each.is_default else each.name,
            *(each.conversations, each.expectations),
            f"traffic of {each.alias} ({each.gone:,} gone)" if each.alias else "a file",
            f"{each.created_at:%Y-%m-%d %H:%M}",
        ]
        for each in found
    )
    table = tables.table(["Data set", "Conversations", "Expectations", "From", "Added (UTC)"], rows)
    empty = "No data sets yet. Try: tiltyard datasets add NAME FILE"
    output.result([each.model_dump(mode="json") for each in found], table if found else empty)


@datasets.command()
def remove(name: str, as_json: JsonFlag = False) -> None:
    """Remove a set, unless it is the platform's default."""
    removed = connect().remove_dataset(name)
    output.result(removed.model_dump(mode="json"), f"The data set {removed.name} is removed.")
