"""The conf of each DAG that acts on an existing submission."""

from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tiltyard.submission.aliases import AliasName
from tiltyard.submission.deployment import MAX_REPLICAS
from tiltyard.submission.request import Name
from tiltyard.submission.status import ALIAS_ACTIONS, Action
from tiltyard.submission.typed_text import read_list
from tiltyard.validation import Strict

MAX_CONCURRENCY = 512
_Listed = BeforeValidator(read_list)


class LifecycleConf(Strict):
    submission_id: Name | None = None  # only `rollback` and `unalias` do without
    action: Action
    replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    # With a test's name, `protect` starts that A/B test and `unprotect` stops it.
    test: Name | None = None
    rivals: Annotated[list[Name], Field(max_length=15), _Listed] = []
    until: datetime | None = None
    battles: int | None = Field(None, ge=1, le=1_000_000)
    alias: AliasName | None = None
    share: float | None = Field(None, gt=0, le=1)
    if_compared: bool = False  # promote only if its comparison with the alias's model passes
    margin: float | None = Field(None, ge=0, le=1000)  # at which it must

    @field_validator("until")
    @classmethod
    def _assume_utc(cls, moment: datetime | None) -> datetime | None:
        return moment and (moment if moment.tzinfo else moment.replace(tzinfo=UTC))

    @model_validator(mode="after")
    def _names_what_it_acts_on(self) -> Self:
        if self.submission_id is None and self.action not in (Action.ROLLBACK, Action.UNALIAS):
            raise ValueError(f"submission_id is required to {self.action}")
        if self.alias and self.action not in ALIAS_ACTIONS:
            raise ValueError("`alias` goes with promote, rollback or unalias")
        if (self.share or self.if_compared) and self.action is not Action.PROMOTE:
            raise ValueError("`share` and `if_compared` go with promote")
        if self.margin is not None and not self.if_compared:
            raise ValueError("`margin` goes with `if_compared`")
        return self

    @model_validator(mode="after")
    def _scales_to_a_number(self) -> Self:
        if (self.action is Action.SCALE) != (self.replicas is not None):
            raise ValueError("the action scale needs `replicas`, and no other action takes it")
        return self

    @model_validator(mode="after")
    def _describes_a_whole_test(self) -> Self:
        if self.test and self.action is Action.PROTECT:
            if len({self.submission_id, *self.rivals}) < max(2, 1 + len(self.rivals)):
                raise ValueError("an A/B test needs at least two submissions, each named once")
            if not (self.until or self.battles):
                raise ValueError("an A/B test needs an end: give until, battles or both")
        elif self.rivals or self.until or self.battles:
            raise ValueError("rivals, until and battles start an A/B test, so they need `test` and the action protect")
        elif self.test and self.action is not Action.UNPROTECT:
            raise ValueError("`test` goes with protect, to start it, or unprotect, to stop it")
        return self


class ProfilingConf(Strict):
    submission_id: Name
    batches: Annotated[list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]], Field(max_length=32), _Listed] | None = (
        None
    )
    samples: int | None = Field(None, ge=1, le=10_000)
    input_tokens: int | None = Field(None, ge=1, le=2**24)
    output_tokens: int | None = Field(None, ge=1, le=4096)


class FamilyFriendlyConf(Strict):
    submission_id: Name
    samples: int | None = Field(None, ge=1, le=100_000)


class BattlesConf(Strict):
    submission_id: Name | None = None
    budget: int | None = Field(None, ge=1, le=1_000_000)


class SweepConf(Strict):
    dry_run: bool = False
