"""One DAG run's work on one submission."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tiltyard.artifacts.step_protocol import LOG_MARK
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.records import history, ledger, submissions
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Failure, Run, dag_id
from tiltyard.submission.status import Status

log = logging.getLogger(__name__)

_ROLLOUT_DAGS = {dag_id("submission"), dag_id("lifecycle")}


@dataclass(frozen=True)
class Job:
    platform: Platform
    run: Run
    submission_id: str

    @classmethod
    def of(cls, platform: Platform, run: Run, submission_id: str | None = None) -> "Job":
        """Without an id, on the submission that the run made or that its conf names."""
        if submission_id or run.dag_id != dag_id("submission"):
            name = submission_id or str(run.conf.get("submission_id") or "").strip()
            return cls(platform, run, meant_by(platform, run, name))
        with platform.db.read() as db:
            if (record := submissions.of_run(db, run.run_id)) is None:
                raise InputError("this run has no record, because its request was refused")
        return cls(platform, run, record.submission_id)

    def record(self) -> Record:
        with self.platform.db.read() as db:
            return submissions.get(db, self.submission_id)

    def require_active(self, record: Record | None = None) -> Record:
        """The record, provided that this run's work still matters to it."""
        record = record or self.record()
        if not self.is_active(record):
            raise TiltyardError(f"stopped, because {record.submission_id} is {record.status}: {record.status_reason}")
        return record

    def is_active(self, record: Record) -> bool:
        return self.is_rolling_out(record) if self.run.dag_id in _ROLLOUT_DAGS else record.is_live

    def is_rolling_out(self, record: Record) -> bool:
        return record.status is Status.PENDING and record.internal.rollout.key == self.run.key

    def update(self, change: Callable[[Record], Record]) -> Record:
        with self.platform.db.write() as db:
            return submissions.save(db, change(self.require_active(submissions.get(db, self.submission_id))))

    def note(self, stage: str, level: str, entry: str, progress: float | None = None) -> None:
        with self.platform.db.append() as db:
            history.add_log(db, self.submission_id, level, entry, stage=stage, run=self.run, progress=progress)

    def relay_pod_log(self, stage: str, pod: str, lines: list[str]) -> None:
        """Given a pod's whole output so far, copy the lines that are new. Any process can take over from another."""
        heading = f"Started pod {pod}"
        with self.platform.db.append() as db:
            items = history.log_of(db, self.submission_id, run_id=self.run.run_id, stage=stage)
            logged = [item.entry for item in items]
            entries = [heading, *(line.removeprefix(LOG_MARK) for line in lines if line.startswith(LOG_MARK))]
            for entry in entries[len(logged) - logged.index(heading) if heading in logged else 0 :]:
                history.add_log(db, self.submission_id, "INFO", entry, stage=stage, run=self.run)

    def note_failure(self, stage: str, cause: str) -> None:
        with self.platform.db.append() as db:
            history.add_failure(db, self.submission_id, self.run, Failure(stage=stage, cause=cause))

    def failure(self, otherwise: str = "a task was killed, or marked failed in Airflow") -> Failure:
        """The one that was noted. A task that is killed notes none, and only the stage that it reached is known."""
        with self.platform.db.read() as db:
            if noted := history.failure_of(db, self.submission_id, self.run):
                return noted
            last = history.last_logged(db, self.submission_id, self.run)
        if last is None:
            return Failure(stage="start", cause="the run was stopped before its first task")
        return Failure(stage=last.stage, cause=f"the run was stopped: {otherwise}")

    @contextmanager
    def stage(self, name: str, opening: str | None = None) -> Iterator[None]:
        """Send Tiltyard's logging to the submission's log, and keep the run's leases alive."""
        with suppress(TransientError), self.platform.db.append() as db:
            history.forget_failure(db, self.submission_id, self.run)  # of an earlier try
        handler, package_log = _SubmissionLog(self, name), logging.getLogger("tiltyard")
        package_log.setLevel(logging.INFO)
        package_log.addHandler(handler)
        try:
            if opening:
                log.info("%s", opening)
            with self.leases():
                yield
        finally:
            package_log.removeHandler(handler)

    @contextmanager
    def leases(self) -> Iterator[None]:
        finished = threading.Event()
        threading.Thread(target=self._renew_leases, args=(finished,), daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def _renew_leases(self, finished: threading.Event) -> None:
        while not finished.wait(ledger.LEASE.total_seconds() / 6):
            with suppress(TransientError), self.platform.db.write() as db:
                ledger.renew(db, self.run)


def meant_by(platform: Platform, run: Run, name: str) -> str:
    """The same id for every task of the run, though an alias may move or a namesake go live between them."""
    with platform.db.read() as db:
        if earlier := history.resolved_name(db, run, name):
            return earlier
        submission_id = submissions.named(db, name).submission_id
    if submission_id == name:
        return name
    with platform.db.append() as db:
        return history.keep_resolved_name(db, run, name, submission_id)


class _SubmissionLog(logging.Handler):
    def __init__(self, job: Job, stage: str) -> None:
        super().__init__(logging.INFO)
        self.job, self.stage = job, stage

    def emit(self, record: logging.LogRecord) -> None:
        # The task's own log has the line too, so a database outage need not fail the work.
        with suppress(TransientError):
            self.job.note(self.stage, record.levelname, record.getMessage(), getattr(record, "progress", None))
