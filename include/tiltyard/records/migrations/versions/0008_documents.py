"""Splits each document into what users see, what only the tasks need, and the totals of its feedback."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_TOTALS = {"thumbs_up": 0, "thumbs_down": 0, "propriety_score": None, "propriety_total_count": 0}


def upgrade() -> None:
    time = sa.DateTime(timezone=True)
    op.add_column("submissions", sa.Column("status_since", time))
    op.add_column("documents", sa.Column("internal", sa.JSON))
    feedback_totals = op.create_table(
        "feedback_totals",
        sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True),
        sa.Column("document", sa.JSON, nullable=False),
    )

    db, key = op.get_bind(), sa.bindparam("key", type_=sa.Text)
    submissions = sa.table("submissions", sa.column("submission_id"), sa.column("status_since", time))
    documents = sa.table(
        "documents", sa.column("submission_id"), sa.column("document", sa.JSON), sa.column("internal", sa.JSON)
    )
    ids = list(db.scalars(sa.select(documents.c.submission_id)))
    for start in range(0, len(ids), 500):
        parts, times = [], []
        for row in db.execute(documents.select().where(documents.c.submission_id.in_(ids[start : start + 500]))).all():
            document, owner = row.document, row.submission_id
            if (totals := {name: document.pop(name, none) for name, none in _TOTALS.items()}) != _TOTALS:
                db.execute(feedback_totals.insert().values(submission_id=owner, document=totals))
            parts.append({"key": owner, "internal": document.pop("books"), "document": document})
            times.append(
                {"key": owner, "status_since": datetime.fromisoformat(document["status_since"]).astimezone(UTC)}
            )
        db.execute(documents.update().where(documents.c.submission_id == key), parts)
        db.execute(submissions.update().where(submissions.c.submission_id == key), times)
