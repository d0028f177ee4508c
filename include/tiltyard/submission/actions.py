"""The lifecycle DAG's actions: the fields of each, and what it means for a record in each status."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from tiltyard.errors import InputError, Problem
from tiltyard.submission.aliases import DEFAULT_ALIAS, AliasName
from tiltyard.submission.deployment import MAX_REPLICAS, RANGE_FIELDS, IdleMinutes, MaxReplicas, MinReplicas
from tiltyard.submission.kinds import Checkpoint
from tiltyard.submission.record import PublicRecord
from tiltyard.submission.request import Name, require_range
from tiltyard.submission.status import ALIAS_ACTIONS, Action, Status
from tiltyard.submission.typed_text import read_list
from tiltyard.validation import (
    FieldError,
    Strict,
    brief,
    counted,
    problem_of,
    refuse_unknown_keys,
    require_storable,
    with_every_problem,
)


class ChangeStatus(Strict):
    action: Literal[
        Action.PROTECT, Action.UNPROTECT, Action.DEACTIVATE, Action.REDEPLOY, Action.TEARDOWN, Action.CANCEL
    ]
    submission_id: Name


class Scale(Strict):
    action: Literal[Action.SCALE]
    submission_id: Name
    replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)  # a fixed count, for every variant of its deployment
    min_replicas: MinReplicas | None = None
    max_replicas: MaxReplicas | None = None
    idle_minutes: IdleMinutes | None = None

    @model_validator(mode="after")
    def _is_a_count_or_a_range(self) -> Self:
        if bool(self.replicas) == bool(self._range):
            message = "to scale, give either replicas, or any of min_replicas, max_replicas and idle_minutes"
            raise FieldError(message, "replicas")
        if self.min_replicas and self.max_replicas:
            require_range(self.min_replicas, self.max_replicas)
        return self

    @property
    def _range(self) -> dict[str, Any]:
        return self.model_dump(include=set(RANGE_FIELDS), exclude_none=True)

    def range_for(self, record: PublicRecord) -> dict[str, Any]:
        """An end that is not given stays, unless it has to give way to the other."""
        if self.replicas:
            return {"min_replicas": self.replicas, "max_replicas": self.replicas}
        least, most = (
            min(record.min_replicas, self.max_replicas or math.inf),
            max(record.max_replicas, self.min_replicas or 1),
        )
        return {"min_replicas": least, "max_replicas": most} | self._range

    def in_words(self) -> str:
        asked = ", ".join(f"{name} {value:g}" for name, value in self._range.items())
        return asked or counted(self.replicas or 0, "replica")


class StartTest(Strict):
    action: Literal[Action.PROTECT]
    submission_id: Name
    test: Name
    rivals: Annotated[list[Name], Field(max_length=15), BeforeValidator(read_list)] = Field([], validate_default=True)
    until: datetime | None = None
    battles: int | None = Field(None, ge=1, le=1_000_000)

    @field_validator("until")
    @classmethod
    def _assume_utc(cls, moment: datetime | None) -> datetime | None:
        return moment and (moment if moment.tzinfo else moment.replace(tzinfo=UTC))

    @field_validator("rivals")
    @classmethod
    def _are_others(cls, rivals: list[str], info: ValidationInfo) -> list[str]:
        if len({info.data.get("submission_id"), *rivals}) < max(2, 1 + len(rivals)):
            raise FieldError("an A/B test needs at least two submissions, each named once")
        return rivals

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if not (self.until or self.battles):
            raise FieldError("an A/B test needs an end: give `battles`, `until` or both", "battles")
        return self


class StopTest(Strict):
    action: Literal[Action.UNPROTECT]
    submission_id: Name  # any member
    test: Name


class Promote(Strict):
    action: Literal[Action.PROMOTE]
    submission_id: Name
    alias: AliasName = DEFAULT_ALIAS
    share: float = Field(1, gt=0, le=1)
    if_compared: bool = False  # only if its comparison with the alias's model passes
    margin: float | None = Field(None, ge=0, le=1000)  # at which it must

    @model_validator(mode="after")
    def _margin_has_an_effect(self) -> Self:
        if self.margin is not None and not self.if_compared:
            raise FieldError("`margin` goes with `if_compared`", "margin")
        return self


class Rollback(Strict):
    action: Literal[Action.ROLLBACK]
    submission_id: Name | None = None  # the one that must lose its traffic
    alias: AliasName = DEFAULT_ALIAS


class Unalias(Strict):
    action: Literal[Action.UNALIAS]
    submission_id: Name | None = None  # the previous model, to let only that go
    alias: AliasName = DEFAULT_ALIAS


AliasMove = Promote | Rollback | Unalias
LifecycleConf = ChangeStatus | Scale | StartTest | StopTest | AliasMove
LIFECYCLE_KEYS = {key for kind in get_args(LifecycleConf) for key in kind.model_fields}
_BY_ACTION: TypeAdapter[LifecycleConf] = TypeAdapter(
    Annotated[ChangeStatus | Scale | AliasMove, Field(discriminator="action")]
)
_TEST_BY_ACTION: TypeAdapter[LifecycleConf] = TypeAdapter(
    Annotated[StartTest | StopTest, Field(discriminator="action")]
)
_GOES_WITH = {
    **dict.fromkeys(("replicas", *RANGE_FIELDS), "scale"),
    "test": "protect, to start an A/B test, or unprotect, to stop it",
    "alias": "promote, rollback or unalias",
    **dict.fromkeys(("rivals", "until", "battles"), "`test` and the action protect"),
    **dict.fromkeys(("share", "if_compared", "margin"), "promote"),
}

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


def parse_lifecycle(given: object) -> LifecycleConf:
    if not isinstance(given, Mapping):
        raise InputError(f"the conf must be an object of named fields, not {brief(given)}")
    return with_every_problem(_read_lifecycle, given)


def _read_lifecycle(given: Mapping[str, Any]) -> LifecycleConf:
    require_storable(given)
    refuse_unknown_keys(given, LIFECYCLE_KEYS)
    conf = {key: value for key, value in given.items() if not _is_blank(key, value)}
    if (action := conf.get("action")) not in list(Action):
        raise InputError(f"action: should be one of {', '.join(Action)}, not {brief(action)}", "action")
    # `protect` and `unprotect` have a second meaning, which a test's name selects.
    is_test = "test" in conf and action in (Action.PROTECT, Action.UNPROTECT)
    try:
        return (_TEST_BY_ACTION if is_test else _BY_ACTION).validate_python(conf)
    except ValidationError as error:
        raise InputError.of(map(_problem, error.errors())) from None


def _is_blank(key: str, value: object) -> bool:
    """The trigger form sends every key, whatever the action."""
    return value is None or (key == "if_compared" and value is False) or (key == "rivals" and read_list(value) == [])


def _problem(error: Mapping[str, Any]) -> Problem:
    action, *place = error["loc"]
    if error["type"] == "missing":
        return Problem(f"{place[0]} is required to {action}", place[0])
    if error["type"] == "extra_forbidden":
        return Problem(f"`{place[0]}` goes with {_GOES_WITH[place[0]]}", place[0])
    return problem_of({**error, "loc": place})


def route(record: PublicRecord, action: Action) -> list[Status]:
    if action is Action.CANCEL and record.deployed_at is not None:
        # What is cancelled here is a redeploy, which must not cost the model its artifact.
        if record.status is Status.PENDING:
            return [Status.INACTIVE]
        if record.status is Status.INACTIVE:
            return []
    if action is Action.SCALE and not isinstance(record.kind, Checkpoint):
        why = "a blend has no server of its own; scale its members" if record.is_blend else "its provider serves it"
        raise InputError(f"cannot scale {record.submission_id}: {why}")
    if record.status not in _ROUTES[action]:
        raise InputError(f"cannot {action} {record.submission_id}: it is {record.status}; {_REMEDIES[record.status]}")
    return _ROUTES[action][record.status]
