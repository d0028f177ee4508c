"""Commands that compare two models, or search one's settings."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Group, RenderableType

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag, plain
from tiltyard.cli.platforms import connect
from tiltyard.cli.request_input import read_document
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.study import DEFAULT_MARGIN, CompareConf, Comparison, TuneConf, TuneResult, signed
from tiltyard.validation import parse

app = typer.Typer()

_JUDGES = "`learned`, a reward model's repo, or PROVIDER:MODEL. Default: the setting's, the learned or a published one."
DatasetOption = Annotated[str | None, typer.Option(metavar="NAME", help="The data set to judge on.")]


@app.command()
def compare(
    new: str,
    old: str,
    battles: Annotated[int | None, typer.Option(help="The most to fight. With 0, the stored votes decide.")] = None,
    margin: Annotated[float, typer.Option(metavar="POINTS", help="By how much it may be worse.")] = DEFAULT_MARGIN,
    judge: Annotated[str | None, typer.Option(help=f"`people`, {_JUDGES}")] = None,
    dataset: DatasetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether NEW is better than OLD. Exits 0 if it is better or no worse, and otherwise 1."""
    given = {"new": new, "old": old, "battles": battles, "margin": margin, "judge": judge, "dataset": dataset}
    found = Comparison(**_report("compare", parse(CompareConf, given), "Comparing"))
    lines = [plain(found.headline, "bold green" if found.passes else "bold red"), *map(plain, found.reasons)]
    lines.append(plain(f"Head to head: {found.wins:,} won, {found.ties:,} tied and {found.losses:,} lost."))
    shown: list[RenderableType] = []
    if rows := [[each.message, each.expected, each.new_reply, each.old_reply] for each in found.regressions]:
        shown += ["", tables.table(["Regression on", "Expected", "New", "Old"], rows)]
    if rows := [[each.message, each.new_reply, each.old_reply, each.winner] for each in found.examples]:
        shown += ["", tables.table(["Last message", "New", "Old", "Winner"], rows)]
    output.result(found.model_dump(mode="json"), Group(*lines, *shown))
    raise typer.Exit(0 if found.passes else 1)


@app.command()
def tune(
    submission_id: str,
    file: Annotated[Path, typer.Option(metavar="SPACE", help="JSON or YAML: for each setting, the values to try.")],
    battles: Annotated[int | None, typer.Option(help="To spend in all.")] = None,
    max_latency: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Drop slower variants. Default: those much slower than it.")
    ] = None,
    judge: Annotated[str | None, typer.Option(help=_JUDGES)] = None,
    dataset: DatasetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Search a model's sampling settings, system prompts and formats, and submit the best."""
    given = {
        "submission_id": submission_id,
        "space": read_document(file),
        "battles": battles,
        "max_latency": max_latency,
        "judge": judge,
        "dataset": dataset,
    }
    found = TuneResult(**_report("tune", parse(TuneConf, given), "Tuning"))
    gain = f"{signed(found.gain)} points ({signed(found.low)} to {signed(found.high)}) over {found.start}"
    headline = f"{found.winner} wins, by {gain}." if found.low > 0 else f"{found.winner} is picked, at {gain}."
    if not found.settings:
        headline = f"{found.start} stays the best."
    rows = (
        [each.in_words, f"{each.rating:+.0f}", each.battles, each.latency and f"{each.latency:.2f}", each.outcome]
        for each in found.variants
    )
    table = tables.table(["Variant", "Rating", "Battles", "Latency (s)", "Outcome"], rows)
    output.result(found.model_dump(mode="json"), Group(plain(headline, "bold"), *map(plain, found.notes), "", table))


def _report(route: Literal["compare", "tune"], conf: CompareConf | TuneConf, doing: str) -> dict[str, Any]:
    from tiltyard.cli.follow import await_success, follow_votes

    run = (api := connect()).start(route, conf)
    if run.note:
        output.note(run.note, "yellow")
    with output.working(f"{doing}; the run is at {api.run_page(run)}"):
        if isinstance(conf, CompareConf) and conf.judge == PEOPLE and conf.battles != 0:
            follow_votes(api, run)
        return await_success(api, run)
