"""Deployments. Each record that has a server gets one, named after that server."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    deployments = op.create_table(
        "deployments",
        sa.Column("deployment_id", sa.Text, primary_key=True),
        sa.Column("artifact", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("reward_artifact", "endpoint")),
        sa.Column("replicas", sa.Integer, nullable=False),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("placement", "deaths")),
    )
    # Alembic would add the constraint apart from the column, which SQLite cannot do.
    op.execute("ALTER TABLE submissions ADD COLUMN deployment_id TEXT REFERENCES deployments (deployment_id)")
    op.create_index("ix_submissions_deployment_id", "submissions", ["deployment_id"])

    db = op.get_bind()
    submissions = sa.table("submissions", sa.column("submission_id"), sa.column("deployment_id"))
    documents = sa.table("documents", sa.column("submission_id"), sa.column("document", sa.JSON))
    has_server = documents.c.document["books", "server"].as_string().is_not(None)
    for submission_id, document in db.execute(documents.select().where(has_server)).all():
        books = document["books"]
        db.execute(
            deployments.insert().values(
                deployment_id=books["server"],
                endpoint=document["endpoint"],
                replicas=1,
                deaths=books["server_deaths"],
                **{name: books["plan"][name] for name in ("artifact", "reward_artifact", "placement")},
            )
        )
        pointer = {"deployment_id": books["server"]}
        db.execute(submissions.update().filter_by(submission_id=submission_id).values(pointer))
        db.execute(documents.update().filter_by(submission_id=submission_id).values(document=document | pointer))
