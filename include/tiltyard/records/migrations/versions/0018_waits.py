"""A log line that tells of a wait names what is awaited, which used to be read from its text."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

_OPENING = "Waiting for "


def upgrade() -> None:
    op.add_column("log_items", sa.Column("awaited", sa.Text))
    db, log = op.get_bind(), sa.table("log_items", *map(sa.column, ("id", "stage", "entry", "awaited")))
    for key, entry in db.execute(sa.select(log.c.id, log.c.entry).filter_by(stage="wait")).all():
        if entry.startswith(_OPENING):
            awaited = entry.removeprefix(_OPENING).partition(": number ")[0]
            db.execute(log.update().filter_by(id=key).values(awaited=awaited))
