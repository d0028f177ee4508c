"""Adds named data sets, and the results of their expectations."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_table(
        "datasets",
        sa.Column("name", sa.Text, primary_key=True),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("about", "content")),
    )
    op.create_table(
        "check_draws",
        *(
            sa.Column(name, sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True)
            for name in ("new_id", "old_id")
        ),
        sa.Column("check_key", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("new_met", "old_met")),
        *(sa.Column(name, sa.Text) for name in ("new_reply", "old_reply")),
    )
