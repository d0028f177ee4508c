"""How the server's process ends, from whichever thread."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from tiltyard.artifacts.step_protocol import StepOutcome
from tiltyard.errors import TiltyardError, TransientError

log = logging.getLogger("tiltyard.server")

_MAX_CAUSE_BYTES = 3500  # fits a termination message of Kubernetes, and one entry of a submission's log

outcome_file: Path | None = None  # where the runtime reads why the server failed. The last line is for people
_cleanups: list[Callable[[], None]] = []
_first_caller = threading.RLock()  # never released; a signal handler may enter again


def before_exit(cleanup: Callable[[], None]) -> None:
    _cleanups.append(cleanup)


def fail(error: Exception) -> NoReturn:
    cause = str(error)
    if not isinstance(error, TiltyardError):
        log.error("cannot start", exc_info=error)
        cause = f"{type(error).__name__}: {error}"
    cause = " ".join(cause.split()).encode(errors="replace")[:_MAX_CAUSE_BYTES].decode(errors="ignore")
    _exit(StepOutcome(error=cause, retry=isinstance(error, TransientError)))


def succeed() -> NoReturn:
    _exit(StepOutcome())


def _exit(outcome: StepOutcome) -> NoReturn:
    """A normal exit would wait for the engine's threads to finish their queue."""
    _first_caller.acquire()
    try:
        for cleanup in _cleanups:
            cleanup()
        sys.stdout.flush()
        sys.stderr.flush()
        # Other threads are still logging, and nothing may follow the last line.
        stderr, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
        if outcome.fault:
            os.write(stderr, f"error: {'temporary: ' if outcome.retry else ''}{outcome.error}\n".encode())
            if outcome_file:
                outcome_file.write_text(outcome.model_dump_json(), encoding="utf-8")
    finally:
        os._exit(1 if outcome.fault else 0)
