"""Commands for the platform itself."""

import base64
import json
from contextlib import suppress
from datetime import UTC, datetime

import typer

from tiltyard.cli import output
from tiltyard.cli.output import JsonFlag
from tiltyard.cli.platforms import connect, local_platform, start_platform
from tiltyard.errors import InputError
from tiltyard.settings import Settings, home_folder, load_settings

app = typer.Typer()


@app.command()
def up(as_json: JsonFlag = False) -> None:
    """Start the local platform in the background, and return when it is ready."""
    from tiltyard.local.airflow_home import ADMIN
    from tiltyard.local.launcher import Launcher

    launcher = Launcher(local_platform("up"), output.working)
    url, password = start_platform(launcher.platform).url, launcher.airflow.password()
    extra_logins = []
    for name, _, role in (login.partition(":") for login in launcher.settings.extra_logins):
        try:
            extra_logins.append({"username": name, "role": role, "password": launcher.airflow.password(name)})
        except KeyError:  # the setting has changed while the platform ran
            output.note(f"{name} has no login yet. Run `tiltyard down` and `tiltyard up` to add it.", "yellow")
    launcher.await_judge()
    readable = f"Tiltyard is up at {url}\nLog in as {ADMIN} with the password {password}"
    for login in extra_logins:
        readable += "\nOr as {username} ({role}) with the password {password}".format(**login)
    if gateway_url := launcher.gateway_url():
        readable += f"\nThe OpenAI address for apps is {gateway_url}"
    logins = {"username": ADMIN, "password": password, "extra_logins": extra_logins}
    output.result({"url": url, "gateway_url": gateway_url} | logins, readable)


@app.command()
def down(as_json: JsonFlag = False) -> None:
    """Stop the local platform and its model servers. Live models serve again after the next `up`."""
    from tiltyard.local.launcher import Launcher
    from tiltyard.pipeline.platform import Platform

    try:
        settings, is_valid = load_settings(), True
    except InputError as error:
        output.note(f"warning: mend this before the next `up`: {error}", "yellow")
        settings, is_valid = Settings.model_construct(home=home_folder()), False
    launcher = Launcher(Platform(settings))
    if settings.url and not launcher.is_running():
        local_platform("down")  # refuses, as a team's platform is not stopped from here
    with output.if_interrupted(lambda: "Interrupted halfway; run `tiltyard down` again."), output.working("Stopping"):
        url = launcher.down(with_records=is_valid)
    output.result({"url": url}, "Tiltyard is down.")


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show the pools, deployments, line, GPU-hours, aliases and next sweep."""
    from tiltyard.cli.status_card import status_card

    found = (api := connect()).status()
    output.result(found.model_dump(mode="json"), status_card(found))
    if api.is_down():
        output.note("The platform is down, so no model answers and no sweep runs. `tiltyard up` starts it.", "yellow")


@app.command()
def token(as_json: JsonFlag = False) -> None:
    """Print an Airflow token for the REST API."""
    bearer = connect().in_airflow().token
    output.result({"token": bearer, "expires_at": _expiry(bearer)}, bearer)


def _expiry(bearer: str) -> str | None:
    try:
        claims = json.loads(base64.urlsafe_b64decode(bearer.split(".")[1] + "=="))
        return datetime.fromtimestamp(claims["exp"], UTC).isoformat()
    except (LookupError, ValueError, TypeError, OverflowError):
        return None  # a token that was given to us need not be a JWT


@app.command()
def setup(as_json: JsonFlag = False) -> None:
    """In an existing Airflow: migrate the records, create the pools and give the gateway's role its rights."""
    from tiltyard.local.airflow_home import SETUP_MARK, create_pools
    from tiltyard.records import gateway_role

    platform = local_platform("setup")
    create_pools(settings := platform.settings)
    if settings.gateway_database_role:
        gateway_role.grant(platform.db, settings.gateway_database_role)
    with suppress(OSError):  # a container's home may be read-only, and then no Airflow can start in it either
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.home / SETUP_MARK).touch()
    output.result({"ok": True}, "The records are migrated and the pools exist.")
