"""An alias: a lasting name for the model that an app talks to."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, computed_field

from tiltyard.submission.runs import now

ARENA = "arena"
DEFAULT_ALIAS = "production"

Side = Literal["main", "canary", "fallback"]


def lasting_name(name: str) -> str:
    """Of an alias or a key. Raises ValueError."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", name, re.ASCII):
        raise ValueError("must start with a letter or digit, and have at most 63 letters, digits, dots, - and _")
    return name


def _not_taken(name: str) -> str:
    if name == ARENA:
        raise ValueError(f"{ARENA!r} is reserved for blind battles")
    # An id wins over an alias, so whoever submitted a repo of that name would get the traffic.
    if re.search(r"_v\d+$", name):
        raise ValueError("cannot end as a submission id does")
    return name


AliasName = Annotated[str, AfterValidator(lasting_name), AfterValidator(_not_taken)]


def share_in_words(share: float) -> str:
    """Unrounded, as 0.4% of the users is not 0%."""
    return f"{100 * share:g}%"


class Canary(BaseModel, frozen=True):
    submission_id: str
    share: float
    since: datetime = Field(default_factory=now)


class Alias(BaseModel, frozen=True):
    alias: str
    submission_id: str
    earlier: list[str] = []  # what each further rollback returns to, the next one last
    canary: Canary | None = None
    since: datetime = Field(default_factory=now)

    @property
    def previous(self) -> str | None:
        return self.earlier[-1] if self.earlier else None

    @property
    def holds(self) -> dict[str, str]:
        """The submissions that must stay live, each with the reason."""
        reasons = {
            self.previous: f"the alias {self.alias} would roll back to it",
            self.canary.submission_id if self.canary else None: f"it is the canary of the alias {self.alias}",
            self.submission_id: f"the alias {self.alias} names it",
        }
        return {name: reason for name, reason in reasons.items() if name}


class Move(BaseModel, frozen=True):
    """One change of an alias, as it is stored."""

    timestamp: datetime = Field(default_factory=now)
    actor: str
    action: Literal["promote", "rollback", "unalias"]
    submission_id: str  # the one that gained traffic, or for `unalias` the one that was let go
    share: float | None = None
    reason: str | None = None


class HistoryLine(Move, frozen=True):
    """A move with what it changed, which follows from the moves before it."""

    model_before: str | None = None
    canary_before: str | None = None

    @property
    def ended_canary(self) -> str | None:
        """Unless it became the alias's model."""
        is_kept = self.canary_before == self.submission_id or (self.action == "unalias" and not self.is_removal)
        return None if is_kept else self.canary_before

    @property
    def is_removal(self) -> bool:
        return self.action == "unalias" and self.submission_id == self.model_before

    @property
    def models(self) -> dict[str, str]:
        """Those that the wording names."""
        found = {"model": self.submission_id, "before": self.model_before, "canary": self.ended_canary}
        return {role: name for role, name in found.items() if name and f"{{{role}}}" in self.wording}

    @property
    def wording(self) -> str:
        """With a place for each of its `models`, so that a page can put links there."""
        if self.is_removal:
            what = "Removed the alias, which named {model}"
        elif self.action == "unalias":
            what = "Released the previous model {model}"
        elif self.share:
            what = f"Gave {share_in_words(self.share)} of the users to the canary {{model}}"
        elif self.model_before is None:
            what = "Created the alias for {model}"
        elif self.submission_id == self.model_before and self.ended_canary:
            return "Ended the canary {canary}; its users went back to {model}"
        elif self.action == "rollback":
            what = "Rolled back from {before} to {model}"
        else:
            what = "Promoted {model} in place of {before}"
        return what + (", and ended the canary {canary}" if self.ended_canary else "")

    @computed_field
    @property
    def summary(self) -> str:
        return self.wording.format(**self.models)


def replayed(moves: Iterable[Move]) -> Iterator[HistoryLine]:
    """All of one alias's moves, oldest first."""
    model = canary = None
    for move in moves:
        yield (line := HistoryLine(**dict(move), model_before=model, canary_before=canary))
        if line.is_removal:
            model = canary = None
        elif move.share:
            canary = move.submission_id
        elif move.action != "unalias":
            model, canary = move.submission_id, None
