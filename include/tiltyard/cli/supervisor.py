"""Runs Airflow's components and restarts any that dies. `tiltyard up` starts it; SIGTERM stops it and them.

`airflow standalone` would do, but it opens log servers on every interface and ignores SIGTERM.
"""

import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from tiltyard.runtime.processes import stop_orphans

COMPONENTS = {
    "api-server": [],
    "dag-processor": [],
    "scheduler": ["--skip-serve-logs"],
    "triggerer": ["--skip-serve-logs"],
}
_CHECK_SECONDS = 2


def _start(component: str) -> subprocess.Popen[bytes]:
    # On a full disk the component starts without its log.
    with suppress(OSError), Path(f"{component}.log").open("ab") as log:
        return subprocess.Popen(_command(component), stdout=log, stderr=subprocess.STDOUT)
    return subprocess.Popen(_command(component))


def _command(component: str) -> list[str]:
    program = "tiltyard.orchestration.preloaded" if component in ("scheduler", "dag-processor") else "airflow"
    return [sys.executable, "-m", program, component, *COMPONENTS[component]]


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    running = {component: _start(component) for component in COMPONENTS}
    while not stopping.wait(_CHECK_SECONDS):
        for component, process in running.items():
            if process.poll() is not None:
                stop_orphans()  # a dead scheduler's tasks would otherwise run beside their own retries
                running[component] = _start(component)
                with suppress(OSError):
                    print(f"{component} ended with code {process.returncode}, and was started again", flush=True)
    for process in running.values():
        process.terminate()
    for process in running.values():
        process.wait()


if __name__ == "__main__":
    main()
