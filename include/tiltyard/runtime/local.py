"""Servers as detached processes on 127.0.0.1, each with a folder for its spec and log."""

import os
import shutil
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from tiltyard.runtime.file_lock import file_lock
from tiltyard.runtime.processes import Detached
from tiltyard.runtime.servers import ServerState
from tiltyard.server.spec import DRAIN_SECONDS, ServerSpec
from tiltyard.submission.plan import Placement
from tiltyard.whole_file import write_whole

# A server runs a stranger's model, and needs none of the platform's secrets.
_WITHHELD = ("AIRFLOW", "_AIRFLOW", "TILTYARD_", "HF_TOKEN")


class _Launch(BaseModel):
    process: Detached
    endpoint: str


class LocalServers:
    def __init__(self, folder: Path, store_environment: Callable[[], Mapping[str, str]] = dict) -> None:
        self.folder = folder
        self._store_environment = store_environment

    def start(self, name: str, spec: ServerSpec, placement: Placement) -> str:
        with file_lock(self.folder / ".lock"):
            if launch := self._launch(name):
                if launch.process.is_alive():
                    return launch.endpoint
                launch.process.stop(grace_seconds=0)
            folder = self.folder / name
            folder.mkdir(exist_ok=True)
            (folder / "spec.json").write_text(spec.model_dump_json(indent=1), encoding="utf-8")
            environment = {key: value for key, value in os.environ.items() if not key.startswith(_WITHHELD)}
            environment |= self._store_environment()
            # The server inherits the bound socket, so nothing can take the port while it loads.
            with socket.create_server(("127.0.0.1", 0)) as listener:
                command = [sys.executable, "-m", "tiltyard.server", str(folder / "spec.json")]
                command += ["--fd", str(listener.fileno()), "--scratch", str(folder / "scratch")]
                with Detached.starting(command, folder / "server.log", environment, [listener.fileno()]) as process:
                    launch = _Launch(process=process, endpoint=f"http://127.0.0.1:{listener.getsockname()[1]}")
                    write_whole(folder / "launch.json", launch.model_dump_json())
            return launch.endpoint

    def state(self, name: str) -> ServerState | None:
        if (launch := self._launch(name)) is None:
            return None
        return ServerState(launch.endpoint, None if launch.process.is_alive() else self._cause_of_death(name))

    def remove(self, name: str) -> None:
        with file_lock(self.folder / ".lock"):
            if launch := self._launch(name):
                launch.process.stop(grace_seconds=DRAIN_SECONDS + 5)
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def existing(self) -> dict[str, datetime]:
        found = {}
        for folder in filter(Path.is_dir, self.folder.glob("*")):
            with suppress(FileNotFoundError):
                found[folder.name] = datetime.fromtimestamp(folder.stat().st_mtime, UTC)
        return found

    def _launch(self, name: str) -> _Launch | None:
        try:
            return _Launch.model_validate_json((self.folder / name / "launch.json").read_bytes())
        except FileNotFoundError:
            return None

    def _cause_of_death(self, name: str) -> str:
        with suppress(FileNotFoundError):
            last_line = (self.folder / name / "server.log").read_text(errors="replace").rstrip().rpartition("\n")[2]
            if last_line.startswith("error: "):
                return last_line.removeprefix("error: ")
        return "its process ended without a message; it may have been killed for lack of memory"
