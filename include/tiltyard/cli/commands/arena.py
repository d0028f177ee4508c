"""Commands for votes, ratings and the sweep."""

from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect, connection_credentials, local_platform
from tiltyard.errors import InputError
from tiltyard.submission.confs import SweepConf
from tiltyard.submission.votes.battle import RatingKind, VoteKind
from tiltyard.submission.votes.learning import ExportFormat
from tiltyard.validation import counted

app = typer.Typer()
battles = typer.Typer(help="Votes in, preference data out.")
app.add_typer(battles, name="battles")

VoteFile = Annotated[Path, typer.Argument(help="CSV, JSON Lines or Parquet with left, right and winner.")]


@app.command()
def leaderboard(as_json: JsonFlag = False) -> None:
    """List the submissions that have been live, best first."""
    documents = (api := connect()).leaderboard_json()
    output.long_result(documents, lambda part, before: tables.leaderboard(tables.parsed(part), before))
    if agreement := api.judge_agreement():
        output.note(agreement, "dim")


@app.command()
def rate(
    file: VoteFile,
    as_json: JsonFlag = False,
    kind: Annotated[RatingKind | None, typer.Option(help="Whose votes to rate, in a file that has both kinds.")] = None,
) -> None:
    """Rate a file of votes between any names, storing nothing."""
    from tiltyard.arena.file_ratings import rate_votes
    from tiltyard.arena.vote_files import alike_names, read_votes

    ratings, styled, notes = rate_votes(read_votes(file), kind)
    for note in notes:
        output.note(note, "yellow")
    found = ratings.by_name.values()
    ranked = sorted(found, key=lambda each: (each.group, -each.rating, each.name))
    for warning in alike_names(each.name for each in ranked):
        output.note(f"warning: {warning}", "yellow")
    if (groups := len({each.group for each in ranked})) > 1:
        output.note(f"No battles connect these {groups} groups, so ratings compare only within one.", "yellow")
    fields = ("name", "rating", "low", "high", "num_battles", "group")
    columns = ["Name", "Rating", "95% interval", "Battles", "Group"]
    rows = [[r.name, f"{r.rating:.0f}", f"{r.low:.0f} to {r.high:.0f}", r.num_battles, r.group] for r in ranked]
    if any(each.battles for each in styled.values()):
        columns.append(tables.SAME_STYLE)
        rows = [[*row, styled[each.name].in_words()] for row, each in zip(rows, ranked, strict=True)]
        for cause in sorted({each.cause for each in styled.values() if each.cause}):
            output.note(f"{tables.SAME_STYLE} is unknown where {cause}.", "dim")
    document = [
        {field: getattr(each, field) for field in fields} | {"style_controlled": styled[each.name].model_dump()}
        for each in ranked
    ]
    output.result(document, tables.table(columns, rows))


@app.command()
def sweep(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run the nightly sweep now."""
    from tiltyard.cli.follow import outlives_ctrl_c

    run = (api := connect()).start("sweep", SweepConf(dry_run=dry_run))
    with output.working(f"Sweeping; the run is at {api.run_page(run)}"), outlives_ctrl_c(api, run):
        status = api.await_run(run)
    if (report := status.report) is None:
        raise api.failure_of(run, status)
    report["warnings"] += [f"{task} failed: {cause}" for task, cause in status.failures.items()]
    cases = [*report["decisions"], *report["kept"]]
    rows = [[decision["submission_id"], decision["action"], decision["reason"]] for decision in cases]
    output.result(report, tables.table(["Submission", "Action", "Reason"], rows) if rows else "Nothing to do.")
    if report["dry_run"]:
        output.note("This was a dry run, and changed nothing.")
    if about := report["about_ratings"]:
        output.note(about, "dim")
    for each in report["unranked"]:
        output.note(f"{each['submission_id']} holds room unranked ({each['reason']}): {each['remedy']}")
    for warning in filter(None, [report["judge_agreement"], *report["warnings"]]):
        output.note(warning, "yellow")
    raise typer.Exit(1 if status.failures else 0)


@battles.command("import")
def import_battles(file: VoteFile, as_json: JsonFlag = False) -> None:
    """Store votes between submissions. A file that is imported again adds only its new rows."""
    counts = connect().import_votes(file)
    output.result(counts, f"Imported {counted(counts['imported'], 'vote')}; already there: {counts['skipped']:,}.")


@battles.command()
def export(
    form: Annotated[
        ExportFormat | None,
        typer.Option("--format", help="dpo, the default: pairs from votes and retries. kto: replies with thumbs."),
    ] = None,
    submission: Annotated[str | None, typer.Option(help="Only where this submission replied.")] = None,
    kind: Annotated[
        VoteKind | None, typer.Option(help="Whose labels. Default: people's, or with --whole, both kinds.")
    ] = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Every voted battle as stored, for `import` and `rate`.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write labels to standard output, as the JSON Lines of messages that TRL trains on."""
    rows = connect().preferences(submission, kind, whole, form)
    if not (first := list(islice(rows, 1))) and not whole:
        needed = "thumb" if form == "kto" else "judge's vote" if kind == "judge" else "person's vote or retry"
        output.note(f"Nothing to export: no {needed} both counts and still has its texts.", "yellow")
    output.json_lines(chain(first, rows))


Voter = Annotated[str | None, typer.Argument(help="As `export --whole` shows it. An app's user is KEY/USER.")]
KeyName = Annotated[str | None, typer.Option(help="All the voters of this gateway key.")]


@battles.command()
def set_aside(voter: Voter = None, key: KeyName = None, as_json: JsonFlag = False) -> None:
    """Stop counting a voter's or a key's votes. With neither, list those that are set aside."""
    _set_aside(voter, key, undo=False)


@battles.command()
def reinstate(voter: Voter = None, key: KeyName = None, as_json: JsonFlag = False) -> None:
    """Count a voter's or a key's votes again."""
    _set_aside(voter, key, undo=True)


def _set_aside(voter: str | None, key: str | None, undo: bool) -> None:
    only_lists = voter is None and key is None and not undo
    found = connect().set_aside(None if only_lists else {"voter": voter, "key": key}, undo)
    rows = [[each.kind, each.name, each.votes, each.actor, f"{each.timestamp:%Y-%m-%d %H:%M}"] for each in found]
    readable = tables.table(["Set aside", "Name", "Votes", "By", "When (UTC)"], rows) if rows else "Every vote counts."
    output.result([each.model_dump(mode="json") for each in found], readable)


@battles.command()
def agreement(
    file: Annotated[Path | None, typer.Argument(help="Preference pairs. Default: people's stored votes.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="Judge only the last so many.")] = 1000,
    as_json: JsonFlag = False,
) -> None:
    """Measure how often the battle judge agrees with people. On the stored votes, that becomes its standing."""
    from tiltyard.arena.judge_standing import agreement, speaks_for_people
    from tiltyard.arena.preference_files import read_preferences
    from tiltyard.pipeline.ranking.judge import judge_for, load_battle_judge
    from tiltyard.records import battles as stored_battles
    from tiltyard.records import judged, judges

    platform = local_platform("battles agreement")
    voted = read_preferences(file) if file else []
    with platform.db.read() as db:
        name = judge_for(db, platform.settings)
        if not file:
            stored = [each for each in stored_battles.voted(db, kind="human", with_set_aside=False) if each.has_texts]
            taught = judges.taught(db, name)
            voted = sorted((each for each in stored if each.battle_id not in taught), key=lambda each: each.timestamp)
            if not stored:
                raise InputError("no stored battle has both a person's vote and its texts; give a preference file")
            if not voted:
                raise InputError(f"{name} has trained on every stored vote; `tiltyard judges list` has its accuracy")
            if left_out := len(stored) - len(voted):
                output.note(f"Leaving out {counted(left_out, 'vote')} that {name} has trained on.")
    with output.working(f"Judging {counted(min(len(voted), limit), 'pair')}"), connection_credentials(platform):
        found = agreement(load_battle_judge(platform, name), voted[-limit:])
    if not file and speaks_for_people([each.voter for each in voted[-limit:] if each.winner != "tie"]):
        with platform.db.append() as db:
            judged.save_check(db, found)
    output.result(found.model_dump(), tables.table(["Measure", "Value"], found.model_dump().items()))
