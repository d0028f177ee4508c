"""Following runs until the caller has what it waits for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tiltyard.cli import output
from tiltyard.cli.backend import Backend
from tiltyard.cli.runs import SubmissionRun
from tiltyard.cli.stage_board import StageBoard
from tiltyard.console.access import RunStatus
from tiltyard.errors import TiltyardError
from tiltyard.polling import has_ended, poll
from tiltyard.submission.confs import LifecycleConf
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.runs import SCORES, RunRef, dag_id, paused_in_words
from tiltyard.submission.status import UNFINISHED, Action, Status
from tiltyard.validation import parse

if TYPE_CHECKING:
    from tiltyard.pipeline.aliases import AliasReport

_GOES_ON = "Interrupted, but the work goes on without this command."


@dataclass
class _Watch:
    run: SubmissionRun
    record: PublicRecord
    items_seen: int = 0
    state: str = "queued"


def await_run(backend: Backend, run: RunRef) -> RunStatus:
    def is_over() -> bool:
        backend.require_running()
        return has_ended(_state_of(backend, run))

    def goes_on() -> str:
        return f"{_GOES_ON}\nFollow it, or mark it failed to stop it, at {backend.runs().page(run)}"

    with output.if_interrupted(goes_on):
        poll(is_over)
    return backend.runs().status(run)


def _state_of(backend: Backend, run: RunRef) -> str:
    if (status := backend.runs().status(run)).is_paused:
        raise TiltyardError(f"the run is waiting, as {paused_in_words(run)}. It then goes on without this command")
    return status.state


def await_success(backend: Backend, run: RunRef) -> dict[str, Any]:
    """Returns its report, if it has one."""
    if (status := await_run(backend, run)).state == "failed":
        raise TiltyardError(backend.runs().cause_of_failure(run))
    return status.report or {}


def move_alias(backend: Backend, action: Action, alias: str, **fields: Any) -> "AliasReport | None":
    """The alias as the move leaves it."""
    conf = parse(LifecycleConf, {"action": action, "alias": alias} | fields)
    await_success(backend, backend.runs().start("lifecycle", conf))
    return next((each for each in backend.gateway().aliases() if each.alias == alias), None)


def follow_submissions(
    backend: Backend,
    runs: Sequence[SubmissionRun],
    until_scored: bool,
    warnings: Callable[[PublicRecord], Iterable[str]] = lambda record: (),
) -> list[PublicRecord]:
    """Each of the `warnings` is shown once, as soon as a record gives cause for it."""

    def has_arrived(watch: _Watch) -> bool:
        # A failed run still has its server to remove, and a successful one its scores to start.
        if not has_ended(watch.state):
            return False
        if not until_scored or watch.state == "failed" or watch.record.status is Status.PENDING:
            return True
        return _is_scored(watch.record)

    watches = [_Watch(run, backend.record(run.submission_id)) for run in runs]
    _follow(backend, watches, has_arrived, warnings)
    return [watch.record for watch in watches]


def follow_record(backend: Backend, submission_id: str, until_scored: bool) -> PublicRecord:
    """By its record alone, as the run that takes it live may be a redeploy's."""

    def has_arrived(watch: _Watch) -> bool:
        return watch.record.status is not Status.PENDING and (not until_scored or _is_scored(watch.record))

    record = backend.record(submission_id)
    run = SubmissionRun(dag_id=dag_id("submission"), run_id=record.run_id, submission_id=record.submission_id)
    if not has_arrived(watch := _Watch(run, record, state="success")):
        _follow(backend, [watch], has_arrived)
    return watch.record


def how_to_go_on(pending: Sequence[str], others: Sequence[str] = ()) -> str:
    """For Ctrl-C. Only a pending submission can be cancelled."""
    lines = [f"Follow it: tiltyard follow {name}" for name in (*pending, *others)]
    return "\n".join([_GOES_ON, *lines, *(f"Cancel it: tiltyard cancel {name}" for name in pending)])


def _is_scored(record: PublicRecord) -> bool:
    return not any(record.score_status(score) in UNFINISHED for score in SCORES)


def act_and_follow(backend: Backend, submission_id: str, action: Action, replicas: int | None = None) -> PublicRecord:
    record, log = backend.record_and_log(submission_id)
    conf = parse(LifecycleConf, {"submission_id": submission_id, "action": action, "replicas": replicas})
    run = backend.runs().lifecycle(conf) if replicas else backend.act(submission_id, action)
    watch = _Watch(run, record, items_seen=len(log))
    _follow(backend, [watch], lambda watch: has_ended(watch.state))
    if watch.state == "failed":
        raise TiltyardError(backend.runs().cause_of_failure(watch.run))
    return watch.record


def _follow(
    backend: Backend,
    watches: list[_Watch],
    has_arrived: Callable[[_Watch], bool],
    warnings: Callable[[PublicRecord], Iterable[str]] = lambda record: (),
) -> None:
    warned: set[str] = set()

    def look() -> bool:
        backend.require_running()
        for watch in (watch for watch in watches if not has_arrived(watch)):
            # The state is read first, so that the record of a run that has ended is its last.
            state = watch.state if has_ended(watch.state) else _state_of(backend, watch.run)
            watch.record, log = backend.record_and_log(watch.run.submission_id, skip=watch.items_seen)
            board.show(log, watch.record)
            watch.state, watch.items_seen = state, watch.items_seen + len(log)
            for warning in warnings(watch.record):
                if warning not in warned:
                    warned.add(warning)
                    output.note(f"warning: {warning}", "yellow")
        return all(map(has_arrived, watches))

    def goes_on() -> str:
        unfinished = {watch.record.submission_id: watch.record.status for watch in watches if not has_arrived(watch)}
        pending = [name for name, status in unfinished.items() if status is Status.PENDING]
        if not pending and watches[0].run.dag_id == dag_id("lifecycle"):
            return f"{_GOES_ON}\nFollow it at {backend.runs().page(watches[0].run)}"
        return how_to_go_on(pending, [name for name in unfinished if name not in pending])

    with output.if_interrupted(goes_on), StageBoard(with_ids=len(watches) > 1) as board:
        poll(look)
