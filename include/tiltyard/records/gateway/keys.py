"""The gateway's keys. Only a hash of each secret is stored."""

import hashlib
import secrets
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Self

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field, model_validator

from tiltyard.errors import InputError
from tiltyard.records import aliases, submissions
from tiltyard.records.tables import gateway_keys, insert
from tiltyard.submission.aliases import ARENA, DEFAULT_ALIAS, lasting_name
from tiltyard.submission.cost import Cost
from tiltyard.submission.runs import now
from tiltyard.submission.status import MOVES, Status
from tiltyard.validation import Strict, brief, unknown_name

DEFAULT_RATE_LIMIT = 50.0
MAX_MODELS = 100
RateLimit = Annotated[float, Field(ge=0.001, le=1e6, description="Requests a second.")]


def _distinct_names(given: list[str]) -> list[str]:
    if len(given) > MAX_MODELS:
        raise ValueError(f"a key may have at most {MAX_MODELS} names, not {len(given):,}")
    names = [name.strip() for name in given]
    if not any(names):
        raise ValueError(f"name at least one alias, submission id or {ARENA}, or allow any model")
    if not all(names):
        raise ValueError("a name is blank; remove the extra comma")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{brief(repeated[0])} is given twice")
    return names


class KeyLimits(Strict):
    """A field that is left out, or null, changes nothing."""

    rate_limit: RateLimit | None = None
    guard: bool | None = Field(None, description="Whether it gets only replies that the family-friendly judge passed.")
    models: Annotated[list[str], Field(fail_fast=True), AfterValidator(_distinct_names)] | None = Field(
        None, description="The aliases and submission ids, or `arena`, that it may ask for."
    )
    any_model: bool | None = Field(None, description="True lets it ask for any model.")

    @model_validator(mode="after")
    def _not_both(self) -> Self:
        if self.models and self.any_model:
            raise ValueError("either name its models or allow any model, not both")
        return self

    def columns(self) -> dict[str, Any]:
        given = self.model_dump(exclude_none=True, exclude={"any_model"})
        return given | ({"models": None} if self.any_model else {})


class KeyRequest(KeyLimits):
    """A revoked key of this name hands on its guard and its models, unless others are given."""

    name: Annotated[str, AfterValidator(lasting_name)]
    rate_limit: RateLimit = DEFAULT_RATE_LIMIT


class NewKey(BaseModel, frozen=True):
    name: str
    key: str
    guard: bool
    models: list[str] | None


class Key(BaseModel, frozen=True):
    name: str
    rate_limit: float
    guard: bool
    models: list[str] | None  # None: any
    created_by: str
    created_at: datetime
    revoked_at: datetime | None
    last_used_at: datetime | None
    requests: int
    errors: int
    prompt_tokens: int
    completion_tokens: int
    refusals: dict[str, int] = Field({}, description="How many of its requests got each error, by the error's code.")
    cost: Cost | None = None  # only where the keys are listed

    @property
    def refusals_in_words(self) -> str:
        """The most frequent first."""
        counts = Counter(self.refusals).most_common()
        return ", ".join(f"{code.replace('_', ' ')} ({count:,})" for code, count in counts)


@dataclass
class Use:
    """A key's recent requests on any route, whether or not a chat was stored."""

    used_at: datetime
    refusals: Counter[str] = field(default_factory=Counter)


def hash_of(secret: str) -> str:
    """A secret is random and long, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(db: sa.Connection, request: KeyRequest, user: str) -> NewKey:
    """A revoked key's name may be used again. It keeps its usage, its voters and whatever the request leaves out."""
    _require_askable(db, request.models or [])
    secret = f"ty-{secrets.token_urlsafe(32)}"
    row = request.columns() | {"secret_hash": hash_of(secret), "created_by": user, "created_at": now()}
    statement = insert(db, gateway_keys).values(row)
    unless_in_use = statement.on_conflict_do_update(
        index_elements=["name"], set_=row | {"revoked_at": None}, where=gateway_keys.c.revoked_at.is_not(None)
    )
    if not db.scalar(unless_in_use.returning(gateway_keys.c.name)):
        cause = f"there is a key named {request.name!r} already; revoke it first, or choose another name"
        raise InputError(cause, "name")
    made = get(db, request.name)
    return NewKey(name=made.name, key=secret, guard=made.guard, models=made.models)


def revoke(db: sa.Connection, name: str) -> Key:
    db.execute(gateway_keys.update().filter_by(name=get(db, name).name, revoked_at=None).values(revoked_at=now()))
    return get(db, name)


def update(db: sa.Connection, name: str, limits: KeyLimits) -> Key:
    key = get(db, name)
    if not (changes := limits.columns()):
        raise InputError("there is nothing to change; give a rate limit, a guard, models, or allow any model")
    # A name that it has already may have gone since, and must not stand in the way of adding another.
    _require_askable(db, [model for model in limits.models or [] if model not in (key.models or [])])
    if not db.execute(gateway_keys.update().filter_by(name=name, revoked_at=None).values(changes)).rowcount:
        raise InputError(f"the key {name} is revoked, so it cannot be changed; create it again")
    return get(db, name)


def _require_askable(db: sa.Connection, models: list[str]) -> None:
    """Refuse a name that the gateway would never answer. An app may get its key before the first promotion."""
    lasting = {ARENA, DEFAULT_ALIAS, *aliases.find(db)}
    if not (others := [name for name in models if name not in lasting]):
        return
    statuses = submissions.statuses(db, list(Status))
    for name in others:
        if name not in statuses:
            ids = {model_name: each for each, model_name in submissions.column(db, "model_name").items()}
            if name in ids:
                cause = f"an app cannot ask for the model name {brief(name)}; use an id, such as {ids[name]}"
                raise InputError(cause, "models")
            cause = unknown_name("alias or submission", name, [*lasting, *statuses], only_if_alike=True)
            raise InputError(cause, "models")
        if not MOVES[statuses[name]]:
            raise InputError(f"{name} has the status {statuses[name]}, so it will never answer", "models")


def get(db: sa.Connection, name: str) -> Key:
    if name not in (known := {key.name: key for key in find(db)}):
        raise InputError(unknown_name("key", name, known, only_if_alike=True))
    return known[name]


def find(db: sa.Connection) -> list[Key]:
    rows = db.execute(gateway_keys.select().order_by(gateway_keys.c.name)).mappings()
    return [Key.model_validate(dict(row)) for row in rows]


def valid_by_hash(db: sa.Connection) -> dict[str, Key]:
    rows = db.execute(gateway_keys.select().filter_by(revoked_at=None)).mappings()
    return {row["secret_hash"]: Key.model_validate(dict(row)) for row in rows}


def any_guarded(db: sa.Connection) -> bool:
    return any(key.guard for key in valid_by_hash(db).values())


def lock(db: sa.Connection, names: list[str]) -> None:
    """Until the commit. Writing a key's chats and erasing its users both begin here, so neither misses the other."""
    for name in sorted(names):
        db.execute(gateway_keys.update().filter_by(name=name).values(rate_limit=gateway_keys.c.rate_limit))


def add_usage(db: sa.Connection, name: str, use: Use, **counts: int) -> None:
    """After `lock`."""
    if stored := db.execute(gateway_keys.select().filter_by(name=name)).first():
        changes = {column: getattr(stored, column) + count for column, count in counts.items()}
        changes["refusals"] = dict(Counter(stored.refusals) + use.refusals)
        changes["last_used_at"] = max(use.used_at, stored.last_used_at or use.used_at)
        db.execute(gateway_keys.update().filter_by(name=name).values(changes))
