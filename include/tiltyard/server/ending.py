"""How the server's process ends, from whichever thread."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from tiltyard.errors import TiltyardError
from tiltyard.server import last_line

log = logging.getLogger("tiltyard.server")

_cleanups: list[Callable[[], None]] = []
_first_caller = threading.RLock()  # never released; a signal handler may enter again


def before_exit(cleanup: Callable[[], None]) -> None:
    _cleanups.append(cleanup)


def fail(error: Exception) -> NoReturn:
    if not isinstance(error, TiltyardError):
        log.error("cannot start", exc_info=error)
    _exit(1, f"{last_line.describe(error)}\n")


def succeed() -> NoReturn:
    _exit(0, "")


def _exit(status: int, final_output: str) -> NoReturn:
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
        os.write(stderr, final_output.encode(errors="replace"))
    finally:
        os._exit(status)
