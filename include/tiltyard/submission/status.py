"""A submission's statuses and the moves between them."""

from enum import StrEnum


class Status(StrEnum):
    PENDING = "pending"
    DEPLOYED = "deployed"
    PROTECTED = "protected"
    INACTIVE = "inactive"
    TORNDOWN = "torndown"
    FAILED = "failed"


class ScoreStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"
    SKIPPED = "skipped"


class Action(StrEnum):
    PROTECT = "protect"
    UNPROTECT = "unprotect"
    DEACTIVATE = "deactivate"
    REDEPLOY = "redeploy"
    TEARDOWN = "teardown"
    CANCEL = "cancel"
    SCALE = "scale"
    PROMOTE = "promote"
    ROLLBACK = "rollback"
    UNALIAS = "unalias"


ALIAS_ACTIONS = frozenset({Action.PROMOTE, Action.ROLLBACK, Action.UNALIAS})
LIVE = frozenset({Status.DEPLOYED, Status.PROTECTED})
UNFINISHED = frozenset({ScoreStatus.PENDING, ScoreStatus.RUNNING})

MOVES: dict[Status, frozenset[Status]] = {
    Status.PENDING: frozenset({Status.DEPLOYED, Status.FAILED, Status.INACTIVE}),
    Status.DEPLOYED: frozenset({Status.PROTECTED, Status.INACTIVE}),
    Status.PROTECTED: frozenset({Status.DEPLOYED}),
    Status.INACTIVE: frozenset({Status.PENDING, Status.TORNDOWN}),
    Status.TORNDOWN: frozenset(),
    Status.FAILED: frozenset(),
}
