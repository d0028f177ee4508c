"""Runs a step program as a child process."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from tiltyard.runtime.processes import NO_TELEMETRY, terminate

_CHECK_SECONDS = 1


class StepProcess:
    def __init__(self, module: str, arguments: Sequence[str], environment: Mapping[str, str], scratch: Path) -> None:
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed attempt left
        scratch.mkdir(parents=True)
        self._scratch = scratch
        self._child = subprocess.Popen(
            [sys.executable, "-u", "-m", module, *arguments, "--end-with-stdin", "--scratch", str(scratch)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **NO_TELEMETRY, **environment},
            encoding="utf-8",
            errors="replace",
        )

    def follow(self, on_line: Callable[[str], None], check: Callable[[], object]) -> int:
        """Pass on the output until the program ends, and return its exit code. If `check` raises, it is stopped."""
        reader = threading.Thread(target=self._relay, args=(on_line,), daemon=True)
        reader.start()
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return self._child.wait(_CHECK_SECONDS)
                check()
        finally:
            self.stop()
            reader.join(timeout=10)
            if self._child.stdin:
                self._child.stdin.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def stop(self) -> None:
        if self._child.poll() is None:
            with suppress(psutil.NoSuchProcess):
                terminate([psutil.Process(self._child.pid)], grace_seconds=5)

    def _relay(self, on_line: Callable[[str], None]) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as output:
            for line in output:
                on_line(line.rstrip())
