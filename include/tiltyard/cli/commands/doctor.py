"""Checking the installation."""

import signal
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer
from rich.console import Group, RenderableType

from tiltyard.api_client.folders import locate_repos
from tiltyard.cli import output, tables
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connection_credentials, is_in_an_airflow
from tiltyard.errors import InputError, TiltyardError
from tiltyard.settings import Settings, load_settings

app = typer.Typer()

_SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_NEEDED_FOR_TRIALS = ("database", "storage", "settings", "cluster")


@app.command()
def doctor(
    as_json: JsonFlag = False,
    gpu: Annotated[bool, typer.Option("--gpu", help="Also serve a small model in each scheme and pool.")] = False,
    model: Annotated[str | None, typer.Option(help=f"With --gpu: another model than {_SMALL_MODEL}.")] = None,
    pool: Annotated[list[str] | None, typer.Option(help="With --gpu: only this pool. May be repeated.")] = None,
    scheme: Annotated[list[str] | None, typer.Option(help="With --gpu: only this scheme. May be repeated.")] = None,
) -> None:
    """Check the database, storage, cluster, hub and versions; for a team's platform, the URL and the token."""
    settings = load_settings()
    if (model or pool or scheme) and not gpu:
        raise InputError("--model, --pool and --scheme need --gpu")
    if gpu and settings.url:
        raise InputError("--gpu needs the platform's Connections: run it in the scheduler's pod, without TILTYARD_URL")
    checks = _remote_checks(settings) if settings.url else _local_checks(settings)
    document: dict[str, Any] = {"ok": all(check["ok"] for check in checks), "checks": checks}
    rows = ([check["name"], _verdict(check), check["detail"]] for check in checks)
    parts: list[RenderableType] = [tables.table(["Check", "Result", "Detail"], rows)]
    if gpu and any(not check["ok"] and check["name"] in _NEEDED_FOR_TRIALS for check in checks):
        document["trials"] = []
        parts.append("No scheme was tried: mend the failed checks first.")
    elif gpu:
        trials = _trials(settings, model or _SMALL_MODEL, pool or [], scheme or [])
        document |= {"ok": document["ok"] and all(trial["ok"] for trial in trials), "trials": trials}
        parts += _trial_report(trials)
    output.result(document, Group(*parts))
    raise typer.Exit(0 if document["ok"] else 1)


def _local_checks(settings: Settings) -> list[dict[str, Any]]:
    from tiltyard.admin.doctor import examine
    from tiltyard.local.airflow_home import AirflowHome, configured_executor
    from tiltyard.pipeline.platform import Platform

    with connection_credentials(platform := Platform(settings)):
        if settings.database_url is None:
            with suppress(TiltyardError):
                platform.db.migrate()  # as every command does for the home's own file
        is_in_another = not AirflowHome(settings).folder.exists() and is_in_an_airflow()
        return [check.model_dump() for check in examine(platform, configured_executor if is_in_another else None)]


def _trials(settings: Settings, model: str, pools: list[str], schemes: list[str]) -> list[dict[str, Any]]:
    from tiltyard.admin import gpu_check
    from tiltyard.pipeline.platform import Platform

    # Unwind when stopped or cut off, so that the pods are removed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with connection_credentials(platform := Platform(settings)):
        repo = locate_repos({"model_repo": model})["model_repo"]
        trials = gpu_check.check_pools(platform, repo, pools, schemes, on_progress=output.note)
    return [trial.model_dump() for trial in trials]


def _trial_report(trials: list[dict[str, Any]]) -> list[RenderableType]:
    def pair(first: float | None, second: float | None, form: str) -> str | None:
        return None if first is None or second is None else f"{first:{form}} / {second:{form}}"

    rows = (
        [
            trial["pool"],
            trial["scheme"],
            "refused" if trial["ok"] and not trial["loaded"] else _verdict(trial),
            pair(trial["agreement"], trial["expected_agreement"], ".0%"),
            trial["tokens_per_second"] and round(trial["tokens_per_second"]),
            pair(trial["used_gpu_mb"], trial["predicted_gpu_mb"], "d"),
            pair(trial["used_host_mb"], trial["predicted_host_mb"], "d"),
        ]
        for trial in trials
    )
    table = tables.table(["Pool", "Scheme", "Result", "Agreement", "Tokens/s", "GPU MB", "Host MB"], rows)
    table.caption = "Each pair is measured / predicted."
    details = (output.plain(f"{trial['pool']} {trial['scheme']}: {trial['detail']}") for trial in trials)
    return ["", table, *details]


def _verdict(result: dict[str, Any]) -> str:
    return "ok" if result["ok"] else "FAILED"


def _remote_checks(settings: Settings) -> list[dict[str, Any]]:
    from tiltyard.api_client.api import Api
    from tiltyard.api_client.session import LoginRefused, Session

    def check(name: str, ok: bool, detail: object) -> dict[str, Any]:
        return {"name": name, "ok": ok, "detail": str(detail)}

    try:
        me = Api(session := Session.from_settings(settings)).me()
    except LoginRefused as error:
        return [check("token", False, error)]
    except TiltyardError as error:
        return [check("url", False, error)]
    role = "a viewer" if not me.may_submit else "an operator" if me.is_operator else "a submitter"
    return [check("url", True, f"Tiltyard answers at {session.url}"), check("token", True, f"{me.name}, {role}")]
