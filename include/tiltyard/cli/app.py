"""The entry point. Exit 0: done. 1: the work failed. 2: the input was refused."""

import os
import sys

import typer

from tiltyard.cli import output
from tiltyard.cli.commands import ab_tests, arena, backup, chat, doctor, judge, platform, records, submit
from tiltyard.errors import InputError, TiltyardError
from tiltyard.runtime.processes import NO_TELEMETRY

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for group in (platform, submit, records, chat, arena, ab_tests, judge, doctor, backup):
    app.add_typer(group.app)


@app.callback()
def tiltyard(as_json: output.JsonFlag = False) -> None:
    """Quantize, deploy, measure and rank chat models."""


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
        output.failure(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
