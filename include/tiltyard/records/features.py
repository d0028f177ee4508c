"""The cache of what the learned judge's base made of each label's texts. It goes when those texts do."""

import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import date, datetime
from typing import NamedTuple

import sqlalchemy as sa

from tiltyard.records.tables import erasures, features

ANYONE = "file"  # whoever wrote the texts of a file, which may be an export


class Cached(NamedTuple):
    label_id: str
    person: str
    timestamp: datetime  # of the texts
    features: str


def read(db: sa.Connection, *, of_file: bool) -> dict[str, str]:
    """By label."""
    documents = db.scalars(sa.select(features.c.document).where(_is_kind(of_file)))
    return {label: value for document in documents for label, value in json.loads(document).items()}


def replace(db: sa.Connection, cached: Iterable[Cached], *, of_file: bool) -> None:
    """Those of the stored labels, or of the last file."""
    groups: dict[tuple[str, date], list[Cached]] = defaultdict(list)
    for each in cached:
        groups[each.person, each.timestamp.date()].append(each)
    db.execute(features.delete().where(_is_kind(of_file)))
    for (person, _), group in groups.items():
        document = json.dumps({each.label_id: each.features for each in group})
        oldest = min(each.timestamp for each in group)
        db.execute(features.insert().values(person=person, timestamp=oldest, document=document))
    drop_erased(db)


def drop_erased(db: sa.Connection) -> None:
    """Of texts that are older than their author's erasure."""
    is_theirs = (erasures.c.voter == features.c.person) | (features.c.person == ANYONE)
    db.execute(features.delete().where(sa.exists().where(is_theirs, erasures.c.timestamp >= features.c.timestamp)))


def expire(db: sa.Connection, before: datetime) -> None:
    db.execute(features.delete().where(features.c.timestamp < before))
    drop_erased(db)  # an erasure may have passed a training that was saving


def _is_kind(of_file: bool) -> sa.ColumnElement[bool]:
    return features.c.person == ANYONE if of_file else features.c.person != ANYONE
