"""The command for an operator's overview."""

import typer

from tiltyard.cli import output
from tiltyard.cli.output import JsonFlag
from tiltyard.settings import load_settings

app = typer.Typer()


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show the pools, deployments, line, GPU-hours, aliases and next sweep."""
    from tiltyard.cli.console_api import ConsoleApi
    from tiltyard.cli.local_backend import local_platform
    from tiltyard.cli.status_card import status_card
    from tiltyard.local.airflow_home import AirflowHome
    from tiltyard.local.launcher import Launcher
    from tiltyard.pipeline.overview.report import Overview, overview

    if (settings := load_settings()).url:
        found, is_down = Overview(**ConsoleApi.from_settings(settings).call("GET", "status")), False
    else:
        found = overview(platform := local_platform("status"))
        # Records that an existing Airflow works on have no launcher to ask.
        is_down = AirflowHome(settings).folder.exists() and not Launcher(platform, output.working).is_running()
    output.result(found.model_dump(mode="json"), status_card(found))
    if is_down:
        output.note("The platform is down, so no model answers and no sweep runs. `tiltyard up` starts it.", "yellow")
