"""Commands for the judge that is learned from people's votes."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Group

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag, plain
from tiltyard.cli.platforms import connect
from tiltyard.submission.votes.learning import JudgeVersion

app, judges = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(judges, name="judges", help="Learn a battle judge from people's votes.")


@judges.command()
def train(
    file: Annotated[
        Path | None, typer.Option(metavar="PAIRS", help="Preference pairs. Default: the stored votes.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a new version. Exits 0 if it is accepted, and otherwise 1."""
    from tiltyard.cli.follow import await_success

    run = (api := connect()).train_judge(file)
    with output.working(f"Training; the run is at {api.run_page(run)}"):
        version = JudgeVersion(**await_success(api, run))
    verdict, colour = ("accepted, and in use", "green") if version.accepted else ("not accepted", "red")
    lines = [plain(f"{version.name} is {verdict}.", f"bold {colour}"), *map(plain, version.reasons)]
    output.result(version.model_dump(mode="json"), Group(*lines))
    raise typer.Exit(0 if version.accepted else 1)


@judges.command("list")
def list_versions(as_json: JsonFlag = False) -> None:
    """List the trainings, newest first."""
    found = connect().judges()
    headers = ["Version", "State", "Pairs", "Accuracy", "Length alone", "When (UTC)"]
    readable = (
        tables.table(headers, map(_row, found)) if found else "No judge is trained yet. Try: tiltyard judges train"
    )
    output.result([each.model_dump(mode="json") for each in found], readable)


@judges.command()
def use(name: str, as_json: JsonFlag = False) -> None:
    """Go back to an earlier version, until a new one is accepted."""
    version = connect().use_judge(name)
    output.result(version.model_dump(mode="json"), f"learned is {version.name}.")


def _row(version: JudgeVersion) -> list[object]:
    state = "in use" if version.in_use else "accepted" if version.accepted else "not accepted"
    accuracy = None if version.accuracy is None else f"{version.accuracy:.1%} ({version.low:.1%} to {version.high:.1%})"
    baseline = None if version.length_baseline is None else f"{version.length_baseline:.1%}"
    return [version.name, state, f"{version.pairs:,}", accuracy, baseline, f"{version.timestamp:%Y-%m-%d %H:%M}"]
