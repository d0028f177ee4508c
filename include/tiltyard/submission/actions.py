"""What each lifecycle action means for a record in each status."""

from tiltyard.errors import InputError
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.status import ALIAS_ACTIONS, Action, Status

# From a status, the statuses that the action passes through. An empty route means that it is already done.
_ROUTES: dict[Action, dict[Status, list[Status]]] = {
    Action.PROTECT: {Status.DEPLOYED: [Status.PROTECTED], Status.PROTECTED: []},
    Action.UNPROTECT: {Status.PROTECTED: [Status.DEPLOYED], Status.DEPLOYED: []},
    Action.DEACTIVATE: {Status.DEPLOYED: [Status.INACTIVE], Status.INACTIVE: [], Status.TORNDOWN: []},
    Action.REDEPLOY: {Status.INACTIVE: [Status.PENDING], Status.DEPLOYED: [], Status.PROTECTED: []},
    Action.TEARDOWN: {
        Status.DEPLOYED: [Status.INACTIVE, Status.TORNDOWN],
        Status.INACTIVE: [Status.TORNDOWN],
        Status.TORNDOWN: [],
        Status.FAILED: [],
    },
    Action.CANCEL: {Status.PENDING: [Status.FAILED], Status.FAILED: []},
    **{action: {Status.DEPLOYED: [], Status.PROTECTED: []} for action in (Action.SCALE, *ALIAS_ACTIONS)},
}
_REMEDIES = {
    Status.PENDING: "wait for it or cancel it",
    Status.DEPLOYED: "deactivate it instead",
    Status.PROTECTED: "unprotect it first",
    Status.INACTIVE: "redeploy it first",
    Status.TORNDOWN: "resubmit it",
    Status.FAILED: "resubmit it",
}


def route(record: PublicRecord, action: Action) -> list[Status]:
    if action is Action.CANCEL and record.deployed_at is not None:
        # What is cancelled here is a redeploy, which must not cost the model its artifact.
        if record.status is Status.PENDING:
            return [Status.INACTIVE]
        if record.status is Status.INACTIVE:
            return []
    if action is Action.SCALE and record.is_blend:
        raise InputError(f"cannot scale {record.submission_id}: a blend has no server of its own; scale its members")
    if record.status not in _ROUTES[action]:
        raise InputError(f"cannot {action} {record.submission_id}: it is {record.status}; {_REMEDIES[record.status]}")
    return _ROUTES[action][record.status]
