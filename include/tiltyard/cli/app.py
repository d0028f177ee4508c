"""The entry point. Exit 0: done. 1: the work failed. 2: the input was refused. 130: interrupted."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from tiltyard.cli import output
from tiltyard.cli.commands import (
    ab_tests,
    aliases,
    arena,
    backup,
    chat,
    datasets,
    doctor,
    gateway,
    judge,
    judges,
    platform,
    records,
    studies,
    submit,
    vote,
)
from tiltyard.cli.help import GroupedCommands
from tiltyard.errors import InputError, TiltyardError, cause_in_words
from tiltyard.runtime.processes import NO_TELEMETRY

app = typer.Typer(cls=GroupedCommands, no_args_is_help=True, pretty_exceptions_enable=False)
for group in (
    *(submit, records, chat, arena, studies, datasets, vote, ab_tests, judge, judges),
    *(gateway, aliases, platform, doctor, backup),
):
    app.add_typer(group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        output.use_json("--json" in sys.argv)
        output.result({"version": version("tiltyard")}, f"tiltyard {version('tiltyard')}")
        raise typer.Exit


VersionFlag = Annotated[
    bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
]


@app.callback()
def tiltyard(as_json: output.JsonFlag = False, show_version: VersionFlag = False) -> None:
    """Quantize, deploy, measure and rank chat models. Wherever an id is taken, an alias or a name will do."""


def main() -> None:
    os.environ.update(NO_TELEMETRY)
    try:
        # Typer would print a usage error itself, and standard output would hold no document.
        sys.exit(app(standalone_mode="--json" not in sys.argv))
    except typer.TyperException as error:
        output.use_json(True)
        output.failure(error.format_message())
        sys.exit(error.exit_code)
    except (TiltyardError, OSError) as error:
        output.failure(cause_in_words(error) if isinstance(error, OSError) else str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
