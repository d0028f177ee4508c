"""Commands that check and submit a repo."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Group

from tiltyard.cli import cards, output
from tiltyard.cli.help import TakesSetKeys, complete_key
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect
from tiltyard.cli.request_input import read_pairs, read_request, read_request_file
from tiltyard.errors import TiltyardError
from tiltyard.pipeline.rollout.request_rules import request_warnings
from tiltyard.settings import load_settings
from tiltyard.submission.names import id_stem, is_hub_repo, versioned_id
from tiltyard.submission.record import PublicRecord, new_record
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import SCORES, Assignment, RunRef, dag_id
from tiltyard.submission.status import UNFINISHED, ScoreStatus, Status

if TYPE_CHECKING:
    from tiltyard.api_client.api import Api

app = typer.Typer()

_REVISION_KEYS = {"model_repo": "revision", "base_repo": "base_revision"}


class Wait(StrEnum):
    NONE = "none"
    DEPLOYED = "deployed"
    SCORED = "scored"


Pairs = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A field of the request; see the keys below.", autocompletion=complete_key
    ),
]
WaitFor = Annotated[Wait, typer.Option(help="What to wait for.")]


@app.command(cls=TakesSetKeys)
def submit(
    repo: Annotated[str | None, typer.Argument(help="A Hugging Face repo, a folder or an s3:// prefix.")] = None,
    file: Annotated[Path | None, typer.Option(help="A request or a list of variants, as JSON or YAML.")] = None,
    pairs: Pairs = None,
    wait: WaitFor = Wait.SCORED,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the record and submit nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Submit a model and follow it. Starts the platform if need be."""
    given = read_request_file(file, repo, pairs or []) if file else read_request(repo, pairs or [])
    requests, as_list = (given, True) if isinstance(given, list) else ([given], False)
    if dry_run:
        _show(_provisional_records(requests), as_list)
        output.note(
            "Nothing was submitted, and no repo was read, so its own template, sampling and context are not shown. "
            "`tiltyard check` says whether one can be served."
        )
    else:
        (api := connect()).prepare(requests[0])
        _follow(api, _start(api, requests), wait, as_list)


@app.command(cls=TakesSetKeys)
def resubmit(submission_id: str, pairs: Pairs = None, wait: WaitFor = Wait.SCORED, as_json: JsonFlag = False) -> None:
    """Submit the same request again, with any edits, as a new submission."""
    first = (api := connect()).record(submission_id)
    edits = read_pairs(pairs or [], first.labels)
    run = api.resubmit(first.submission_id, edits)
    if wait is Wait.NONE:
        again = api.record(run.submission_id)
        for warning in filter(None, [*moves(first, again, edits), may_move(first, again, edits)]):
            output.note(f"warning: {warning}", "yellow")
    _follow(api, {run.submission_id: run}, wait, warnings=lambda again: moves(first, again, edits))


@app.command()
def follow(submission_id: str, wait: WaitFor = Wait.SCORED, as_json: JsonFlag = False) -> None:
    """Follow a submission that is on its way, as `submit` does."""
    _follow(connect(), {submission_id: None}, wait)


@app.command(cls=TakesSetKeys)
def check(repo: str, pairs: Pairs = None, as_json: JsonFlag = False) -> None:
    """Say whether a repo can be served, without a run and without downloading weights."""
    request = read_request(repo, pairs or [])
    found = connect().check(request)
    lines = [f"{repo} {'can' if found['ok'] else 'cannot'} be served.", *(f"- {text}" for text in found["problems"])]
    if found["revision"]:
        lines.append(f"{found['model_architecture']}, {found['model_size']} parameters, at {found['revision']}")
    if found["base_repo"]:
        lines.append(f"A LoRA adapter of {found['base_repo']}")
    lines += [f"Warning: {text}" for text in found["warnings"]]
    output.result(found, "\n".join(lines))
    raise typer.Exit(2 if found["problems"] else 0)


def moves(first: PublicRecord, again: PublicRecord, edits: Mapping[str, Any]) -> Iterator[str]:
    """How a resubmission's repos differ from the first's, which is known once both have been admitted.

    What the edits change is no news.
    """
    if not (first.model_architecture and again.model_architecture):
        return
    for repo_key, key in _REVISION_KEYS.items():
        repo, before, now = getattr(first, repo_key), getattr(first, key), getattr(again, key)
        if repo and repo == getattr(again, repo_key) and before != now and not edits.keys() & {repo_key, key}:
            way_back = f" For the first's weights, resubmit with --set {key}={before}" if is_hub_repo(repo) else ""
            yield (
                f"{repo} has changed: {first.submission_id} has the revision {before:.12}, and "
                f"{again.submission_id} has {now:.12}.{way_back}"
            )
    rewards = [str(record.resolved_reward_model) for record in (first, again)]
    if rewards[0] != rewards[1] and "reward_repo" not in edits:
        yield f"the reward model has changed from {rewards[0]} to {rewards[1]}"


def may_move(first: PublicRecord, again: PublicRecord, edits: Mapping[str, Any]) -> str | None:
    """For one who does not wait until it is known."""
    if first.model_architecture and not (again.model_architecture or again.revision or "model_repo" in edits):
        return (
            f"{again.submission_id} takes the repo as it is now. {first.submission_id} has the revision "
            f"{first.revision:.12}; `tiltyard show {again.submission_id}` will say whether that moved."
        )
    return None


def _provisional_records(requests: list[SubmissionRequest]) -> list[PublicRecord]:
    from tiltyard.local.airflow_home import ADMIN

    settings, versions = load_settings(), Counter[str]()
    # A dry run contacts nothing, so only records in a local file are counted.
    if not settings.url and settings.database_url is None and (settings.home / "records.db").exists():
        versions.update(json.loads(text)["submission_id"].rpartition("_v")[0] for text in connect().records_json())
    run = Assignment(dag_id=dag_id("submission"), run_id=cards.DRY_RUN)
    records: list[PublicRecord] = []
    for request in requests:
        versions[stem := id_stem(request)] += 1
        record = new_record(versioned_id(stem, versions[stem]), request, run, ADMIN, settings.request_defaults)
        records.append(record.replace(warnings=list(request_warnings(settings, record.internal.request))))
    return records


def _start(api: "Api", requests: list[SubmissionRequest]) -> dict[str, RunRef]:
    from tiltyard.cli.follow import how_to_go_on

    def interrupted() -> str:
        unsure = "`tiltyard list` shows whether the request that was being sent arrived."
        return f"{how_to_go_on(list(started)) if started else 'Interrupted.'}\n{unsure}"

    api.in_airflow()  # before the first request, as Ctrl-C means something else while the platform starts
    started: dict[str, RunRef] = {}
    for request in requests:
        try:
            with output.if_interrupted(interrupted):
                run = api.submit(request)
                started[run.submission_id] = run
        except TiltyardError as error:
            if not started:
                raise
            ids = ", ".join(started)
            raise type(error)(f"stopped at variant {len(started) + 1}: {error}. Already running: {ids}") from None
    return started


def _follow(
    api: "Api",
    runs: Mapping[str, RunRef | None],
    wait: Wait,
    as_list: bool = False,
    warnings: Callable[[PublicRecord], Iterable[str]] = lambda record: (),
) -> None:
    """`runs` has each submission's id, with its run if this command started it."""
    from tiltyard.cli.follow import Watch, follow

    for run in filter(None, runs.values()):
        output.note(f"The run is at {api.run_page(run)}")
    watches = [Watch(api.record(submission_id), run) for submission_id, run in runs.items()]
    if wait is not Wait.NONE:
        follow(api, watches, wait is Wait.SCORED, warnings)
    records = [watch.record for watch in watches]
    _show(records, as_list)
    problems = [
        f"{record.submission_id}: {text}" if as_list else text for record in records for text in _problems(record, wait)
    ]
    for problem in problems:
        output.note(f"error: {problem}", "red")
    _suggest(api, records)
    raise typer.Exit(1 if problems else 0)


def _suggest(api: "Api", records: list[PublicRecord]) -> None:
    if failed := [record.submission_id for record in records if record.status is Status.FAILED]:
        output.note(f"Read its log:  tiltyard logs {failed[0]}")
        output.note(f"Try again:     tiltyard resubmit {failed[0]} --set KEY=VALUE")
    if unfinished := [each.submission_id for each in records if UNFINISHED & {*map(each.score_status, SCORES)}]:
        output.note(f"Follow it:     tiltyard follow {unfinished[0]}")
    if live := [record.submission_id for record in records if record.is_live]:
        output.note(f"Chat with it:  tiltyard chat {live[0]}")
        output.note(f"Try a variant: tiltyard resubmit {live[0]} --set temperature=0.7")
        output.note(f"Use it:        tiltyard promote {live[0]} && tiltyard keys create my-app\n{api.next_steps()}")


def _problems(record: PublicRecord, wait: Wait) -> list[str]:
    if wait is Wait.NONE and not record.failure_reason:
        return []
    problems = [] if record.is_live else [record.failure_reason or f"the submission is {record.status}"]
    if wait is Wait.SCORED:
        failed = [score for score in SCORES if record.score_status(score) is ScoreStatus.FAILED]
        problems += [f"{score} failed: {record.score_cause(score)}" for score in failed]
    return problems


def _show(records: list[PublicRecord], as_list: bool) -> None:
    documents = [record.public() for record in records]
    output.result(documents if as_list else documents[0], Group(*map(cards.card, records)))
