"""The ports of the gateway and of its judge on this machine."""

import os
import random
import socket
from contextlib import suppress

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.settings import Settings
from tiltyard.submission.runs import UP_SINCE_VARIABLE
from tiltyard.whole_file import write_whole

# Below the ports that systems hand to outgoing connections, one of which could have it at the next start.
_PORTS = range(20_000, 32_000)
JUDGE_URL_FILE = "judge-url"  # in the home, while `up` runs
JUDGE_LOG = "logs/judge.log"


def gateway_port(settings: Settings) -> int:
    """Unless it is set, a free one is chosen once and kept in the home."""
    if settings.gateway_port:
        return settings.gateway_port
    if (kept := settings.home / "gateway-port").exists():
        return int(kept.read_text())
    for port in random.sample(_PORTS, 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            write_whole(kept, str(port))
            return port
    raise TiltyardError(f"cannot keep a port for the gateway in {kept}; set TILTYARD_GATEWAY_PORT")


def local_gateway_url(settings: Settings) -> str | None:
    """Of the gateway that `up` runs. None on any other platform, whose public address is not known here."""
    if UP_SINCE_VARIABLE not in os.environ:
        return None
    return f"http://127.0.0.1:{gateway_port(settings)}/v1"


def uses_own_judge(settings: Settings) -> bool:
    """Whether the gateway's judge is the one that `up` runs in this home."""
    return settings.family_friendly_judge_kind != "guard" and not settings.family_friendly_judge_url


def judge_url(settings: Settings) -> str:
    """Of the service in the settings, or else of the one that `up` runs in this home."""
    try:
        return settings.family_friendly_judge_url.rstrip("/") or (settings.home / JUDGE_URL_FILE).read_text()
    except OSError:
        raise TransientError(
            f"no judge runs in {settings.home}. Run `tiltyard up`, which starts one when it is needed, "
            "or set family_friendly_judge_url to a judge service"
        ) from None
