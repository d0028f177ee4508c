"""A submission's stages, read from its log."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tiltyard.records.history import LogItem
from tiltyard.submission.record import Record
from tiltyard.submission.runs import SCORES
from tiltyard.submission.status import ScoreStatus, Status

State = Literal["done", "running", "failed"]
RunKey = tuple[str, str]  # the DAG's id and the run's
# `failed` is also a score's status.
_UNFINISHED: dict[str, State] = {Status.PENDING: "running", ScoreStatus.RUNNING: "running", Status.FAILED: "failed"}


@dataclass
class Stage:
    name: str
    first: LogItem
    last: LogItem
    state: State = "done"
    ended: datetime | None = None  # of a wait, which logs nothing when it is over

    @property
    def seconds(self) -> float:
        return ((self.ended or self.last.timestamp) - self.first.timestamp).total_seconds()


def timeline(record: Record, log: list[LogItem]) -> dict[RunKey, dict[str, Stage]]:
    """The runs in the order of their first line. A stage that was tried again shows once, and each wait by itself."""
    runs: dict[RunKey, dict[str, Stage]] = {}
    waits: dict[RunKey, Stage] = {}  # each run's, until its next line
    for item in log:
        if not (item.stage and item.dag_id and item.run_id):
            continue
        run = (item.dag_id, item.run_id)
        stages = runs.setdefault(run, {})
        if run in waits and waits[run].first.awaited != item.awaited:
            waits.pop(run).ended = item.timestamp
        if not item.awaited:
            name = "share" if item.stage == "wait" else item.stage
            stage = stages.setdefault(name, Stage(name, item, item))
        elif run in waits:
            stage = waits[run]
        else:
            stage = waits[run] = stages[f"wait {len(stages)}"] = Stage("wait", item, item)
        stage.last, stage.state = item, "failed" if item.level == "ERROR" else "done"
    # A run that is under way or was killed has no line to say so, but the record knows.
    scores = [(record.scores[kind].run, str(record.scores[kind].status)) for kind in SCORES]
    for ref, status in [(record.internal.rollout, record.status), *scores]:
        if ref and status in _UNFINISHED and (found := runs.get((ref.dag_id, ref.run_id))):
            max(found.values(), key=lambda stage: stage.last.timestamp).state = _UNFINISHED[status]
    # A wait that was cut short ends with the change of status that did it.
    for wait in waits.values():
        changes = (item.timestamp for item in log if not item.stage and item.timestamp >= wait.last.timestamp)
        wait.ended = None if wait.state == "running" else next(changes, None)
    return runs
