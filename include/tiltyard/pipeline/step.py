"""A step: a program that runs outside the worker, with what it is told and what is done with its result."""

import logging
import os
import shutil
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import psutil
from pydantic import BaseModel

from tiltyard.artifacts.step_protocol import LOG_MARK, read_outcome, write_spec
from tiltyard.errors import TiltyardError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.runtime.deploy import log_tail
from tiltyard.runtime.kubernetes import manifests
from tiltyard.runtime.kubernetes.api import Manifest
from tiltyard.runtime.kubernetes.manifests import Component
from tiltyard.runtime.processes import NO_TELEMETRY, terminate
from tiltyard.settings import Settings
from tiltyard.submission.kinds import Checkpoint
from tiltyard.submission.plan import Placement, Plan
from tiltyard.submission.record import Record

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1


class Step(ABC):
    name: ClassVar[str]
    module: ClassVar[str]
    opening: ClassVar[str]
    component: ClassVar[Component]

    def __init__(self, job: Job) -> None:
        self.job = job
        self.prefix = f"steps/{job.run.key}/{self.name}"

    @staticmethod
    @abstractmethod
    def time_limit(settings: Settings) -> float: ...

    @classmethod
    def seconds_allowed(cls, settings: Settings, placement: Placement) -> float:
        """For this model, from the making of its pod."""
        is_quantizer = cls.component == "quantizer"
        transfer = placement.quantizer_transfer_seconds if is_quantizer else placement.server_transfer_seconds
        return cls.time_limit(settings) + pod_start_allowance(settings) + transfer

    @classmethod
    def pod(cls, platform: Platform, placement: Placement, run_key: str, prefix: str) -> Manifest:
        """Its manifest. The Secret that it reads is brought up to date first."""
        if cls.component == "quantizer":
            platform.kubernetes.apply("secrets", manifests.hub_secret(platform.credentials.hub_token() or ""))
        command = ["python", "-u", "-m", cls.module, platform.store.url, prefix]
        return manifests.step_pod(platform.cluster, cls.component, run_key, command, placement)

    @staticmethod
    def environment(platform: Platform, plan: Plan) -> dict[str, str]:
        """Variables that a subprocess needs and that must not be stored. A pod gets them from Secrets."""
        return platform.store_environment()

    @abstractmethod
    def begin(self, record: Record, plan: Plan) -> BaseModel | None:
        """Do the task's own part, and return the program's spec. None when there is nothing left for it to do."""

    @abstractmethod
    def accept(self, result: dict[str, Any]) -> None:
        """Record the program's result, which is empty if it did not have to run."""

    def placement(self) -> Placement:
        """Where its pod runs."""
        return planned(self.job.record()).placement

    def prepare(self) -> bool:
        """Store the spec, and say whether the program has to run. Only for a checkpoint may it have to."""
        record = self.job.require_active()
        if not isinstance(record.kind, Checkpoint):
            log.info("Not needed, as its %s", "members answer for it" if record.is_blend else "provider serves it")
            return False
        self.job.platform.store.prepare()
        if (spec := self.begin(record, planned(record))) is None:
            self.accept({})
            return False
        write_spec(self.job.platform.store, self.prefix, spec)
        return True

    def relay(self, line: str) -> bool:
        """Copy a line of the program's output to the submission's log, if it is meant for it."""
        if is_ours := line.startswith(LOG_MARK):
            log.info("%s", line.removeprefix(LOG_MARK))
        return is_ours

    def finish(self, if_silent: TiltyardError, output: Sequence[str] = ()) -> None:
        """Act on the program's outcome. When it left none, the cause is `if_silent`, and its `output` may say more."""
        self.job.require_active()
        outcome = read_outcome(self.job.platform.store, self.prefix)
        if outcome is None:
            log_tail("the step's output", [line for line in output if not line.startswith(LOG_MARK)])
            raise if_silent
        if outcome.fault:
            raise outcome.fault
        self.accept(outcome.result)
        self.job.platform.store.delete(self.prefix)


class StepProcess:
    """A step's program as a child process, for the platform on one machine."""

    def __init__(self, platform: Platform, step: type[Step], plan: Plan, prefix: str) -> None:
        self._scratch = scratch = platform.scratch.local_folder(prefix)
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed attempt left
        scratch.mkdir(parents=True)
        arguments = [platform.store.url, prefix, "--end-with-stdin", "--scratch", str(scratch)]
        inherited = {name: value for name, value in os.environ.items() if name not in platform.settings.key_variables}
        self._child = subprocess.Popen(
            [sys.executable, "-u", "-m", step.module, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**inherited, **NO_TELEMETRY, **step.environment(platform, plan)},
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


def pod_start_allowance(settings: Settings) -> int:
    """A pool may have to grow a node, and the node to pull an image, before a program starts at all."""
    if settings.runtime != "kubernetes":
        return 0
    return settings.schedule_timeout_seconds + settings.image_pull_timeout_seconds


def planned(record: Record) -> Plan:
    if record.internal.plan is None:
        raise TiltyardError(f"{record.submission_id} has no server of its own")
    return record.internal.plan
