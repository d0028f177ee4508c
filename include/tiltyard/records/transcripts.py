"""The one place where people's names and words are stored, so that one rule expires and erases them all.

A completion, a battle or a piece of feedback names a transcript, in which it has an entry. An app sends its whole
conversation with each chat, so the entries of one conversation share a transcript, which holds each message once.
"""

import json
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from tiltyard.records.tables import insert, transcripts
from tiltyard.submission.names import digest

Texts = dict[str, Any]

_TURNS_SEARCHED = 8
# A transcript is written whole for each chat. So one that has grown far past its chat is followed by a new one.
_SPARE_SIZE, _TIMES_ITS_CHAT, _ENTRY_SIZE = 16_000, 4, 150


class Entry(NamedTuple):
    name: str
    person: str  # the digest by which they are forgotten
    timestamp: datetime
    texts: Texts
    turns: Sequence[Any] = ()  # those in the texts, if a later entry may repeat them
    conversation: str | None = None

    def links(self) -> list[str]:
        """The first is stored, and the next chat finds it among its own. Apps often rewrite the very last turn."""
        turns = self.turns[-_TURNS_SEARCHED:-1] or self.turns
        return [digest(self.person, self.conversation or "", repr(turn), length=20) for turn in reversed(turns)]


@dataclass
class _Transcript:
    """In an entry, a number is a place in its field's pool, and a list is of `[start, stop]` runs of that pool."""

    entries: dict[str, tuple[float, Texts]] = field(default_factory=dict)
    pools: dict[str, list[Any]] = field(default_factory=dict)
    size: int = 0

    def put(self, name: str, seconds: float, texts: Texts) -> None:
        earlier = self.entries[name][1] if name in self.entries else {}
        self.entries[name] = seconds, earlier | self._pack(texts)
        self.size += _ENTRY_SIZE

    def get(self, name: str) -> Texts:
        return self._unpack(self.entries[name][1]) if name in self.entries else {}

    def _pack(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self._pack(each, name) for name, each in value.items()}
        return self._runs(key, value) if isinstance(value, list) else self._runs(key, [value])[0][0]

    def _unpack(self, packed: Any, key: str = "") -> Any:
        if isinstance(packed, dict):
            return {name: self._unpack(each, name) for name, each in packed.items()}
        pool = self.pools[key]
        return pool[packed] if isinstance(packed, int) else [each for run in packed for each in pool[slice(*run)]]

    def _runs(self, key: str, values: list[Any]) -> list[list[int]]:
        pool, runs = self.pools.setdefault(key, []), list[list[int]]()
        known, places, place = len(pool), None, 0
        for value in values:
            # What follows the last known value is new. Looking up a repeated "Go on" would only split the run.
            if runs and runs[-1][0] < known <= place:
                place = len(pool)
            elif pool[place : place + 1] != [value]:
                places = places or {repr(each): number for number, each in enumerate(pool[:known])}
                place = places.get(repr(value), len(pool))
            if place == len(pool):
                pool.append(value)
                self.size += len(repr(value))
            if runs and runs[-1][1] == place:
                runs[-1][1] += 1
            else:
                runs.append([place, place + 1])
            place += 1
        return runs


def person(user: str) -> str:
    """Of whoever wrote through the console or the API, or voted in a file. An app's user is their voter's digest."""
    return digest("person", user, length=20)


def add(db: sa.Connection, entries: Sequence[Entry]) -> list[str]:
    """Returns the id of each entry's transcript."""
    links = [entry.links() for entry in entries]
    wanted = {link for own in links for link in own}
    by_link = {row["link"]: row for row in (_locked(db, transcripts.c.link.in_(wanted)) if wanted else [])}
    changed, ids = {}, []
    for entry, own in zip(entries, links, strict=True):
        row = next((by_link.pop(link) for link in own if link in by_link), None)
        if row is None or row["document"].size > _SPARE_SIZE + _TIMES_ITS_CHAT * len(repr(entry.texts)):
            if row:
                changed[row["id"]] = row | {"link": None}
            row = {"id": secrets.token_hex(10), "person": entry.person, "link": None, "document": _Transcript()}
        row["document"].put(entry.name, entry.timestamp.timestamp(), entry.texts)
        if own:
            row["link"], by_link[own[0]] = own[0], row
        changed[row["id"]] = row
        ids.append(row["id"])
    _save(db, changed.values())
    return ids


def amend(db: sa.Connection, transcript_id: str | None, name: str, more: Texts) -> None:
    """They are kept only with the entry's other texts, and go when those do."""
    for row in _locked(db, transcripts.c.id == transcript_id):
        if entry := row["document"].entries.get(name):
            row["document"].put(name, entry[0], more)
            _save(db, [row])


def select(owners: sa.Table) -> sa.Select[Any]:
    """The table's rows, for `texts_of`."""
    document = sa.select(transcripts.c.document).where(transcripts.c.id == owners.c.transcript_id)
    return sa.select(owners, document.scalar_subquery().label("transcript"))


def is_kept(owners: sa.Table) -> sa.ColumnElement[bool]:
    """Whether a row's transcript has neither expired nor been erased."""
    return sa.exists().where(transcripts.c.id == owners.c.transcript_id)


def texts_of(row: sa.Row[Any], name: str) -> Texts:
    """Empty once they have expired or been erased."""
    return _Transcript(**json.loads(row.transcript)).get(name) if row.transcript else {}


def entry_of(row: sa.Row[Any], name: str) -> Entry | None:
    """Of a row that has the transcript's `person` too."""
    if not row.transcript or name not in (found := _Transcript(**json.loads(row.transcript))).entries:
        return None
    return Entry(name, row.person, datetime.fromtimestamp(found.entries[name][0], UTC), found.get(name))


def take(db: sa.Connection, transcript_id: str | None, name: str) -> tuple[datetime | None, Texts]:
    """Delete a transcript that has only this entry, and return the entry."""
    row = db.execute(transcripts.delete().filter_by(id=transcript_id).returning(transcripts)).first()
    return (row.timestamp, _Transcript(**json.loads(row.document)).get(name)) if row else (None, {})


def forget(db: sa.Connection, known_as: str) -> int:
    """Returns how many entries were theirs."""
    documents = db.scalars(transcripts.delete().filter_by(person=known_as).returning(transcripts.c.document))
    return sum(len(json.loads(document)["entries"]) for document in documents)


def expire(db: sa.Connection, before: datetime, limit: int) -> int:
    """Drop the older entries of so many transcripts at most, and return of how many. What later ones repeat stays."""
    overdue = sa.select(transcripts.c.id).where(transcripts.c.timestamp < before).limit(limit)
    rows = _locked(db, transcripts.c.id.in_(list(db.scalars(overdue.with_for_update(skip_locked=True)))))
    for row in rows:
        old, row["document"] = row["document"], _Transcript()
        for name, (seconds, _) in old.entries.items():
            if seconds >= before.timestamp():
                row["document"].put(name, seconds, old.get(name))
    db.execute(
        transcripts.delete().where(transcripts.c.id.in_([row["id"] for row in rows if not row["document"].size]))
    )
    _save(db, (row for row in rows if row["document"].size))
    return len(rows)


def _locked(db: sa.Connection, condition: sa.ColumnElement[bool]) -> list[dict[str, Any]]:
    """An update, as SQLite has no SELECT FOR UPDATE."""
    rows = db.execute(transcripts.update().where(condition).values(link=transcripts.c.link).returning(transcripts))
    return [{**row._mapping, "document": _Transcript(**json.loads(row.document))} for row in rows]


def _save(db: sa.Connection, rows: Iterable[dict[str, Any]]) -> None:
    stored = []
    for row in rows:
        oldest = datetime.fromtimestamp(min(seconds for seconds, _ in row["document"].entries.values()), UTC)
        stored.append(row | {"timestamp": oldest, "document": json.dumps(vars(row["document"]), separators=(",", ":"))})
    if stored:
        statement = insert(db, transcripts)
        changes = {name: statement.excluded[name] for name in ("link", "timestamp", "document")}
        db.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changes), stored)
