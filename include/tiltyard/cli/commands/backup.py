"""Backing up and restoring."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tiltyard.cli import output
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connection_credentials, local_platform
from tiltyard.errors import InputError

if TYPE_CHECKING:
    from tiltyard.pipeline.platform import Platform

app = typer.Typer()


@app.command()
def backup(
    path: Annotated[Path, typer.Argument(help="A folder outside the home that does not exist yet.")],
    artifacts: Annotated[bool, typer.Option(help="Copy the models' artifacts too.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Save the records, artifacts and settings. The platform may be running."""
    from tiltyard.admin.backup import back_up

    # A backup made before an upgrade has to leave the records as they are.
    platform, path = local_platform("backup", migrate=False), path.absolute()
    if path.resolve().is_relative_to(platform.settings.home.resolve()):
        raise InputError(f"{path} is in the home, where people's texts must expire; choose a folder outside it")
    with _store_access(platform), output.working("Backing up"):
        index = back_up(platform, path, with_artifacts=artifacts)
    if index.omitted_settings:
        output.note(f"Left out, as they may hold secrets: {', '.join(index.omitted_settings)}")
    _warn_of_missing(index.missing_artifacts)
    readable = f"Saved to {path}. Submissions: {index.submissions}. Artifacts: {len(index.artifacts)}."
    output.result({"path": str(path)} | index.model_dump(mode="json"), readable)


@app.command()
def restore(
    path: Annotated[Path, typer.Argument(help="A backup.")],
    take_over: Annotated[
        bool, typer.Option("--take-over", help="The original is gone for good: adopt its artifacts and servers.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Put a backup into an empty database and its store, migrating it if it is older."""
    from tiltyard.admin import restore as restoring
    from tiltyard.local.launcher import Launcher

    platform = local_platform("restore", migrate=False)
    if Launcher(platform).is_running():
        raise InputError("the platform is running; stop it with `tiltyard down` first")
    with restoring.with_its_settings(path, platform) as platform, _store_access(platform), output.working("Restoring"):
        restored = restoring.restore(platform, path, take_over=take_over)
    _warn_of_missing(restored.missing_artifacts)
    counts = f"Submissions: {restored.submissions}. Artifacts: {len(restored.artifacts)}."
    readable = f"Restored as installation {restored.installation}. {counts}"
    if not take_over:
        readable += f"\nThe files and servers of the original, {restored.original_installation}, are left alone."
    output.result(restored.model_dump(), f"{readable}\nLive models serve after the next `up` or reconcile.")


def _store_access(platform: "Platform") -> AbstractContextManager[None]:

    return connection_credentials(platform) if platform.settings.store_url.startswith("s3://") else nullcontext()


def _warn_of_missing(artifacts: list[str]) -> None:
    if artifacts:
        output.note(f"In use, but not in the store: {', '.join(artifacts)}", style="yellow")
