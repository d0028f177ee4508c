"""The gateway's keys. Only a hash of each secret is stored."""

import hashlib
import secrets
from datetime import datetime
from typing import Annotated

import sqlalchemy as sa
from pydantic import AfterValidator, BaseModel, Field

from tiltyard.errors import InputError
from tiltyard.records.tables import gateway_keys, insert
from tiltyard.submission.aliases import lasting_name
from tiltyard.submission.runs import now
from tiltyard.validation import Strict, unknown_name

DEFAULT_RATE_LIMIT = 50.0
RateLimit = Annotated[float, Field(ge=0.001, le=1e6, description="Requests a second.")]


class KeyRequest(Strict):
    name: Annotated[str, AfterValidator(lasting_name)]
    rate_limit: RateLimit = DEFAULT_RATE_LIMIT
    guard: bool = False
    models: list[str] | None = None


class KeyLimit(Strict):
    rate_limit: RateLimit


class NewKey(BaseModel, frozen=True):
    name: str
    key: str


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


def hash_of(secret: str) -> str:
    """A secret is random and long, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(db: sa.Connection, request: KeyRequest, user: str) -> NewKey:
    """A revoked key's name may be used again, and keeps its usage and its voters."""
    secret = f"ty-{secrets.token_urlsafe(32)}"
    row = dict(request) | {"secret_hash": hash_of(secret), "created_by": user, "created_at": now(), "revoked_at": None}
    statement = insert(db, gateway_keys).values(row)
    unless_in_use = statement.on_conflict_do_update(
        index_elements=["name"], set_=row, where=gateway_keys.c.revoked_at.is_not(None)
    )
    if not db.scalar(unless_in_use.returning(gateway_keys.c.name)):
        raise InputError(f"there is a key named {request.name!r} already; revoke it first, or choose another name")
    return NewKey(name=request.name, key=secret)


def revoke(db: sa.Connection, name: str) -> Key:
    db.execute(gateway_keys.update().filter_by(name=get(db, name).name, revoked_at=None).values(revoked_at=now()))
    return get(db, name)


def set_limit(db: sa.Connection, name: str, limit: KeyLimit) -> Key:
    in_use = gateway_keys.update().filter_by(name=get(db, name).name, revoked_at=None)
    if not db.execute(in_use.values(rate_limit=limit.rate_limit)).rowcount:
        raise InputError(f"the key {name} is revoked, so it has no limit; create it again")
    return get(db, name)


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


def lock(db: sa.Connection, names: list[str]) -> None:
    """Until the commit. Writing a key's chats and erasing its users both begin here, so neither misses the other."""
    for name in sorted(names):
        db.execute(gateway_keys.update().filter_by(name=name).values(rate_limit=gateway_keys.c.rate_limit))


def add_usage(db: sa.Connection, name: str, used_at: datetime, **counts: int) -> None:
    sums = {column: gateway_keys.c[column] + count for column, count in counts.items()}
    db.execute(gateway_keys.update().filter_by(name=name).values(last_used_at=used_at, **sums))
