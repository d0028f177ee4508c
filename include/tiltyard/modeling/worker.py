"""A process for work on a stranger's files, under limits of time and memory: a JSON line in, a JSON line out."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import psutil

Document = dict[str, Any]

_ANSWER_SECONDS = 180  # for a worker that its own timer cannot stop. The first answer also waits for its imports.


class Worker:
    """The process ends when its input closes, and so with this one."""

    def __init__(self, module: str, idle_seconds: float | None = None) -> None:
        self._module, self._idle_seconds = module, idle_seconds
        self._lock = threading.RLock()
        self._process: subprocess.Popen[str] | None = None
        self._idle: threading.Timer | None = None

    def start(self) -> subprocess.Popen[str]:
        """Returns at once, so that its imports can overlap other work."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                command = [sys.executable, "-m", self._module]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
                self._end = weakref.finalize(self, _kill, self._process)
            self._postpone_stop()
            return self._process

    def ask(self, question: Document) -> Document | None:
        """None if the process died."""
        with self._lock:
            process = self.start()
            assert process.stdin and process.stdout
            watchdog = threading.Timer(_ANSWER_SECONDS, process.kill)
            watchdog.start()
            try:
                print(json.dumps(question), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())
            except (BrokenPipeError, json.JSONDecodeError):
                self._stop()
                return None
            finally:
                watchdog.cancel()
                self._postpone_stop()

    def _postpone_stop(self) -> None:
        if self._idle:
            self._idle.cancel()
        if self._idle_seconds:
            self._idle = threading.Timer(self._idle_seconds, self._stop)
            self._idle.daemon = True
            self._idle.start()

    def _stop(self) -> None:
        with self._lock:
            self._end()


def _kill(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.communicate()


def serve(answer: Callable[[Document], Document], seconds: float, memory_bytes: int) -> NoReturn:
    """The worker's side. What `answer` raises comes back as `error`."""
    answers, sys.stdout = sys.stdout, sys.stderr
    if sys.platform == "linux":  # macOS does not enforce it
        limit = psutil.Process().memory_info().vms + memory_bytes
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for line in sys.stdin:
        try:
            result = within(seconds, answer, json.loads(line))
        except MemoryError:
            result = {"error": f"it needs more than {memory_bytes // 2**20} MiB"}
        except Exception as error:
            result = {"error": str(error)[:500] or type(error).__name__}
        print(json.dumps(result), file=answers, flush=True)
    os._exit(0)  # tearing down torch takes a second


def within(seconds: float, work: Callable[[Document], Document], question: Document) -> Document:
    """Of processor time, so that a busy machine fails nothing. Only for a process's main thread."""

    def out_of_time(*_: object) -> NoReturn:
        raise TimeoutError(f"it ran for more than {seconds:g} s")

    outer_handler = signal.signal(signal.SIGPROF, out_of_time)
    outer_timer = signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        return work(question)
    finally:
        signal.setitimer(signal.ITIMER_PROF, *outer_timer)
        signal.signal(signal.SIGPROF, outer_handler)
