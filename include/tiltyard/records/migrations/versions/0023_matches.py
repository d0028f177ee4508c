"""Adds the table of the judge and the data set on which each comparison and tuning was held."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.create_table(
        "matches",
        sa.Column("match_id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("run_id", "run_key")),
        *(
            sa.Column(name, sa.Text, sa.ForeignKey("submissions.submission_id"), nullable=False, index=True)
            for name in ("new_id", "old_id")
        ),
        *(sa.Column(name, sa.Text) for name in ("judge", "dataset")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_judge_named", "is_traffic", "is_spent")),
        sa.Column("voting_ends", sa.DateTime(timezone=True), index=True),
    )
