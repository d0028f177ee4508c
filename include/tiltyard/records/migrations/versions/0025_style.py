"""Says how each battle's replies differ in length and markdown, where they are still stored."""

import json
import re
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"

_STYLE = ("style_length", "style_lists", "style_headers", "style_bold")
_VOTE = ("voter", "left_id", "right_id", "winner", "conversation_key")
_MARKS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (r"^[ \t]*(?:[-*+]|\d+[.)])[ \t]", r"^#{1,6}[ \t]", r"\*\*[^*\n]+\*\*|__[^_\n]+__")
]


def upgrade() -> None:
    for name in _STYLE:
        op.add_column("battles", sa.Column(name, sa.Float))
    op.drop_index("ix_battles_tally", "battles")
    _fill_styles(op.get_bind())
    op.create_index("ix_battles_tally", "battles", ["kind", *_VOTE, "taught"])
    is_measured = sa.text("style_length IS NOT NULL")
    columns = ["kind", "id", *_VOTE, *_STYLE]
    op.create_index("ix_battles_style", "battles", columns, sqlite_where=is_measured, postgresql_where=is_measured)


def _fill_styles(db: sa.Connection) -> None:
    names = ("id", "battle_id", "transcript_id", *_STYLE)
    battles = sa.table("battles", sa.column("texts", sa.JSON), *map(sa.column, names))
    transcripts = sa.table("transcripts", sa.column("id"), sa.column("document"))
    query = (
        sa.select(battles.c.id, battles.c.battle_id, battles.c.texts, transcripts.c.document)
        .outerjoin_from(battles, transcripts, transcripts.c.id == battles.c.transcript_id)
        .where(battles.c.texts.is_not(None) | transcripts.c.id.is_not(None))
    )
    update, last = battles.update().where(battles.c.id == sa.bindparam("number")), 0
    while rows := db.execute(query.where(battles.c.id > last).order_by(battles.c.id).limit(500)).all():
        replies = {row.id: [_reply(row, side) for side in ("left_reply", "right_reply")] for row in rows}
        if styles := [{"number": number, **_difference(*both)} for number, both in replies.items() if None not in both]:
            db.execute(update, styles)
        last = rows[-1].id


def _reply(row: Any, side: str) -> Any:
    if row.texts or not row.document:
        return (row.texts or {}).get(side)
    transcript = json.loads(row.document)
    _, places = transcript["entries"].get(row.battle_id, (0, {}))
    return transcript["pools"][side][places[side]] if side in places else None


def _difference(left: str, right: str) -> dict[str, float]:
    pairs = zip(_STYLE, _counts(left), _counts(right), strict=True)
    return {name: round((one - other) / (one + other), 3) if one != other else 0.0 for name, one, other in pairs}


def _counts(reply: str) -> list[int]:
    prose = "".join(reply.split("```")[::2])
    return [len(reply.strip()), *(len(mark.findall(prose)) for mark in _MARKS)]
