"""The command for an operator's overview."""

import typer

from tiltyard.cli import output
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect

app = typer.Typer()


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show the pools, deployments, line, GPU-hours, aliases and next sweep."""
    from tiltyard.cli.status_card import status_card

    found = (api := connect()).status()
    output.result(found.model_dump(mode="json"), status_card(found))
    if api.is_down():
        output.note("The platform is down, so no model answers and no sweep runs. `tiltyard up` starts it.", "yellow")
