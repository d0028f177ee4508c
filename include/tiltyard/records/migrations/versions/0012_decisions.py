"""A standing's new fields, voters in the tally, votes that are set aside, finished actions and studies."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


_STANDINGS = sa.table("standings", sa.column("submission_id"), sa.column("document", sa.JSON))


def upgrade() -> None:
    db = op.get_bind()
    for name, document in db.execute(_STANDINGS.select()).all():
        whole = document | {"why_unranked": document["ineligible_reason"], "rated_at": None}
        db.execute(_STANDINGS.update().where(_STANDINGS.c.submission_id == name).values(document=whole))
    op.drop_index("ix_battles_tally", "battles")
    op.create_index("ix_battles_tally", "battles", ["kind", "voter", "left_id", "right_id", "winner"])
    unvoted = sa.text("winner IS NULL")
    op.create_index("ix_battles_unvoted", "battles", ["id"], sqlite_where=unvoted, postgresql_where=unvoted)
    op.create_table(
        "set_aside",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("kind", "name")),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("timestamp", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table("finished_actions", sa.Column("run", sa.Text, primary_key=True))
    op.create_table(
        "studies",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("run_key", sa.Text, nullable=False, unique=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), nullable=False, index=True),
        sa.Column("document", sa.JSON, nullable=False),
    )
