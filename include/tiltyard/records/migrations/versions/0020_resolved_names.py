"""Adds the table in which a run keeps what an alias or a name meant when it began."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "resolved_names",
        sa.Column("run_and_name", sa.Text, primary_key=True),
        sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), nullable=False, index=True),
    )
