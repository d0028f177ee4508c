"""The one client of the console's API, below both the command and `tiltyard.client`.

The command imports this file at start-up, so it leaves the HTTP client and the records until they are needed.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tiltyard.settings import load_settings

if TYPE_CHECKING:
    from tiltyard.api_client.api import Api
    from tiltyard.local.airflow_api import AirflowApi
    from tiltyard.pipeline.platform import Platform

StartPlatform = Callable[["Platform"], "AirflowApi"]


def find_api(start_platform: StartPlatform) -> "Api":
    """A team's, if the settings name one, and otherwise this machine's."""
    if (settings := load_settings()).url:
        from tiltyard.api_client.api import Api
        from tiltyard.api_client.session import Session

        return Api(Session.from_settings(settings))

    from tiltyard.api_client.local import LocalApi

    return LocalApi(settings, start_platform)
