"""Runs Airflow's components, the gateway and its judge, and restarts any that dies or hangs.

`tiltyard up` starts it; SIGTERM stops it and them.
`airflow standalone` would do, but it opens log servers on every interface and ignores SIGTERM.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tiltyard.errors import TiltyardError
from tiltyard.local.housekeeping import prune_if_due
from tiltyard.local.judge import LocalJudge
from tiltyard.runtime.processes import stop_orphans
from tiltyard.settings import load_settings

COMPONENTS = {
    "api-server": [],
    "dag-processor": [],
    "scheduler": ["--skip-serve-logs"],
    "triggerer": ["--skip-serve-logs"],
}
_START_SECONDS = 300
_HUNG_SECONDS = 60
_CHECK_SECONDS = 2
_HEALTH_SECONDS = 10
_PRUNE_CHECK_SECONDS = 3600


class _Component:
    def __init__(self, name: str) -> None:
        self.name = name
        self._start()

    def note_health(self, *, is_silent: bool) -> None:
        if not is_silent:
            self._hung_at = time.monotonic() + _HUNG_SECONDS
        elif time.monotonic() > self._hung_at:
            _say(f"{self.name} shows no sign of life, and is killed")
            self.process.kill()

    def restart_if_ended(self) -> None:
        if (code := self.process.poll()) is not None:
            stop_orphans()  # a dead scheduler's tasks would otherwise run beside their own retries
            self._start()
            _say(f"{self.name} ended with code {code}, and was started again")

    def _start(self) -> None:
        airflow = ["tiltyard.local.preloaded", self.name, *COMPONENTS.get(self.name, [])]
        command = [sys.executable, "-m", *(airflow if self.name in COMPONENTS else ["tiltyard.gateway"])]
        self._hung_at = time.monotonic() + _START_SECONDS
        try:
            with Path(f"{self.name}.log").open("ab") as log:
                self.process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        except OSError:  # on a full disk it starts without its log
            self.process = subprocess.Popen(command)


def _silences() -> dict[str, bool]:
    """Whether each component is silent. Of the others, nothing is known while the API server or the database is."""
    url = f"{os.environ['AIRFLOW__API__BASE_URL']}/api/v2/monitor/health"
    try:
        health = httpx.get(url, timeout=_HEALTH_SECONDS, trust_env=False).raise_for_status().json()
    except (httpx.HTTPError, ValueError):
        return {"api-server": True}
    silent = {part.replace("_", "-") for part, found in health.items() if found["status"] != "healthy"}
    return {"api-server": False} if "metadatabase" in silent else {name: name in silent for name in COMPONENTS}


def _say(text: str) -> None:
    with suppress(OSError):
        print(text, flush=True)


def _keep_house() -> None:
    while True:
        try:
            prune_if_due(Path(os.environ["TILTYARD_HOME"]))
        except (TiltyardError, OSError, subprocess.TimeoutExpired) as error:
            _say(f"old logs and runs were not pruned: {error}")
        time.sleep(_PRUNE_CHECK_SECONDS)


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    (judge := threading.Thread(target=LocalJudge(load_settings(), stopping).keep, daemon=True)).start()
    components = {name: _Component(name) for name in (*COMPONENTS, "gateway")}
    threading.Thread(target=_keep_house, daemon=True).start()
    next_health_check = time.monotonic()
    while not stopping.wait(_CHECK_SECONDS):
        if time.monotonic() > next_health_check:
            for name, is_silent in _silences().items():
                components[name].note_health(is_silent=is_silent)
            next_health_check = time.monotonic() + _HEALTH_SECONDS
        for component in components.values():
            component.restart_if_ended()
    for component in components.values():
        component.process.terminate()
    for component in components.values():
        component.process.wait()
    judge.join()


if __name__ == "__main__":
    main()
