"""An alias: a lasting name for the model that an app talks to."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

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
    """One line of an alias's history."""

    timestamp: datetime = Field(default_factory=now)
    actor: str
    action: Literal["promote", "rollback", "unalias"]
    submission_id: str  # the one that gained traffic, or for `unalias` the one that was let go
    share: float | None = None
    reason: str | None = None

    @property
    def note(self) -> str | None:
        return self.reason or (f"as a canary for {share_in_words(self.share)} of users" if self.share else None)
