"""Following runs until the caller has what it waits for."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from tiltyard.api_client.api import Api, SubmissionRun, is_settled
from tiltyard.cli import output
from tiltyard.cli.stage_board import StageBoard
from tiltyard.polling import has_ended, poll
from tiltyard.submission.actions import parse_lifecycle, route
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.runs import RunRef, dag_id
from tiltyard.submission.status import Action, Status

_GOES_ON = "Interrupted, but the work goes on without this command."


@dataclass
class _Watch:
    run: RunRef
    record: PublicRecord
    items_seen: int = 0
    state: str = "queued"


def outlives_ctrl_c(api: Api, run: RunRef) -> AbstractContextManager[None]:
    return output.if_interrupted(lambda: f"{_GOES_ON}\nFollow it, or mark it failed to stop it, at {api.run_page(run)}")


def await_success(api: Api, run: RunRef) -> dict[str, Any]:
    with outlives_ctrl_c(api, run):
        return api.await_success(run)


def follow_submissions(
    api: Api,
    runs: Sequence[SubmissionRun],
    until_scored: bool,
    warnings: Callable[[PublicRecord], Iterable[str]] = lambda record: (),
) -> list[PublicRecord]:
    """Each of the `warnings` is shown once, as soon as a record gives cause for it."""

    def has_arrived(watch: _Watch) -> bool:
        # A failed run still has its server to remove, and a successful one its scores to start.
        if not has_ended(watch.state):
            return False
        return (
            watch.state == "failed" or watch.record.status is Status.PENDING or is_settled(watch.record, until_scored)
        )

    watches = [_Watch(run, api.record(run.submission_id)) for run in runs]
    _follow(api, watches, has_arrived, warnings)
    return [watch.record for watch in watches]


def follow_record(api: Api, submission_id: str, until_scored: bool) -> PublicRecord:
    """By its record alone, as the run that takes it live may be a redeploy's."""

    def has_arrived(watch: _Watch) -> bool:
        return is_settled(watch.record, until_scored)

    record = api.record(submission_id)
    run = RunRef(dag_id=dag_id("submission"), run_id=record.run_id)
    if not has_arrived(watch := _Watch(run, record, state="success")):
        _follow(api, [watch], has_arrived)
    return watch.record


def how_to_go_on(pending: Sequence[str], others: Sequence[str] = ()) -> str:
    """For Ctrl-C. Only a pending submission can be cancelled."""
    lines = [f"Follow it: tiltyard follow {name}" for name in (*pending, *others)]
    return "\n".join([_GOES_ON, *lines, *(f"Cancel it: tiltyard cancel {name}" for name in pending)])


def act_and_follow(api: Api, submission_id: str, action: Action, replicas: int | None = None) -> PublicRecord:
    record, log = api.record_and_log(submission_id)
    conf = parse_lifecycle({"submission_id": record.submission_id, "action": action, "replicas": replicas})
    route(record, action)  # the platform decides, but what cannot work is refused without starting it
    watch = _Watch(api.start("lifecycle", conf), record, items_seen=len(log))
    _follow(api, [watch], lambda watch: has_ended(watch.state))
    if watch.state == "failed":
        raise api.failure_of(watch.run, api.run_status(watch.run))
    return watch.record


def _follow(
    api: Api,
    watches: list[_Watch],
    has_arrived: Callable[[_Watch], bool],
    warnings: Callable[[PublicRecord], Iterable[str]] = lambda record: (),
) -> None:
    warned: set[str] = set()

    def look() -> bool:
        api.require_running()
        for watch in (watch for watch in watches if not has_arrived(watch)):
            # The state is read first, so that the record of a run that has ended is its last.
            state = watch.state if has_ended(watch.state) else api.run_status(watch.run).state
            watch.record, log = api.record_and_log(watch.record.submission_id, skip=watch.items_seen)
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
            return f"{_GOES_ON}\nFollow it at {api.run_page(watches[0].run)}"
        return how_to_go_on(pending, [name for name in unfinished if name not in pending])

    with output.if_interrupted(goes_on), StageBoard(with_ids=len(watches) > 1) as board:
        poll(look)
