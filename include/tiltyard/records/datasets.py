"""Named data sets. One from traffic holds no texts, only the ids of the completions that have them."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from tiltyard.errors import InputError
from tiltyard.records import transcripts
from tiltyard.records.tables import battles, completions, datasets, upsert
from tiltyard.records.tables import transcripts as stored_texts
from tiltyard.submission.datasets import TRAFFIC_KEY, Dataset
from tiltyard.validation import unknown_name


class UnknownDataset(InputError):
    pass


class Original(NamedTuple):
    """A completion whose texts are still kept."""

    completion_id: str
    key_name: str
    voter: str
    timestamp: datetime


def save(db: sa.Connection, about: Dataset, content: Any) -> None:
    db.execute(upsert(db, datasets, {"name": about.name, "about": about.model_dump(mode="json"), "content": content}))


def names(db: sa.Connection) -> list[str]:
    return sorted(db.scalars(sa.select(datasets.c.name)))


def get(db: sa.Connection, name: str) -> Dataset:
    """With the count as it is now."""
    about = Dataset.model_validate(_column(db, name, "about"))
    if about.alias is None:
        return about
    kept = len(originals(db, content(db, name)))
    return about.model_copy(update={"conversations": kept, "gone": about.conversations - kept})


def content(db: sa.Connection, name: str) -> Any:
    return _column(db, name, "content")


def remove(db: sa.Connection, name: str) -> None:
    db.execute(datasets.delete().filter_by(name=name))


def _column(db: sa.Connection, name: str, column: str) -> Any:
    found = db.scalar(sa.select(datasets.c[column]).filter_by(name=name)) if name.isprintable() else None
    if found is None:
        raise UnknownDataset(unknown_name("data set", name, names(db), only_if_alike=True))
    return found


def answered(db: sa.Connection, alias: str, since: datetime, limit: int) -> list[sa.Row[Any]]:
    """The alias's latest completions that have their texts. `chat` is the same for the turns of one conversation."""
    chat = sa.func.coalesce(completions.c.conversation, completions.c.transcript_id).label("chat")
    query = sa.select(completions.c.completion_id, completions.c.voter, chat).filter_by(alias=alias, outcome="answered")
    query = query.where(completions.c.timestamp >= since, _has_texts(completions))
    return list(db.execute(query.order_by(completions.c.timestamp.desc()).limit(limit)))


def originals(db: sa.Connection, completion_ids: Collection[str]) -> dict[str, Original]:
    query = sa.select(*(completions.c[name] for name in Original._fields)).where(_has_texts(completions))
    rows = db.execute(query.where(completions.c.completion_id.in_(completion_ids)))
    return {row.completion_id: Original(*row) for row in rows}


def texts(db: sa.Connection, completion_ids: Collection[str]) -> Iterator[tuple[str, transcripts.Texts]]:
    """Empty where they are gone."""
    query = transcripts.select(completions).where(completions.c.completion_id.in_(completion_ids))
    for row in db.execute(query.execution_options(yield_per=100)):
        yield row.completion_id, transcripts.texts_of(row, row.completion_id)


def drop_undecidable_battles(db: sa.Connection) -> None:
    """Those on conversations from traffic that have lost their texts before anyone voted."""
    is_from_traffic = battles.c.conversation_key.startswith(TRAFFIC_KEY)
    db.execute(battles.delete().where(battles.c.winner.is_(None), is_from_traffic, ~_has_texts(battles)))


def _has_texts(owners: sa.Table) -> sa.ColumnElement[bool]:
    """A transcript's time is that of its oldest entry, so the entry of an older row has expired."""
    stored = stored_texts.c
    return sa.exists().where(stored.id == owners.c.transcript_id, stored.timestamp <= owners.c.timestamp)
