"""The schema. A change here needs a migration, and a test compares the two."""

from datetime import UTC, datetime

import sqlalchemy as sa


class UtcTime(sa.TypeDecorator[datetime]):
    """SQLite drops the time zone and PostgreSQL answers in the session's, so both are brought to UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


metadata = sa.MetaData()


def _submission_id(name: str = "submission_id") -> sa.Column[str]:
    return sa.Column(name, sa.Text, sa.ForeignKey("submissions.submission_id"), nullable=False, index=True)


# One row. Its id marks every object and key that these records own, so that cleanup never touches another's.
installation = sa.Table("installation", metadata, sa.Column("id", sa.Text, primary_key=True))

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("submission_id", sa.Text, primary_key=True),
    sa.Column("stem", sa.Text, nullable=False, index=True),
    sa.Column("run_id", sa.Text, nullable=False, unique=True),
    sa.Column("developer_uid", sa.Text, nullable=False, index=True),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("timestamp", UtcTime, nullable=False),
    # Copies of the document's fields, for searching and sorting.
    *(sa.Column(name, sa.Text) for name in ("model_name", "model_repo", "experiment", "measured_on")),
    *(sa.Column(name, sa.Float) for name in ("family_friendly_score", "throughput_3p7s")),
    sa.Column("model_num_parameters", sa.BigInteger),
    sa.Column("max_output_tokens", sa.Integer),
    sa.Column("deployed_at", UtcTime),
)

# Apart from the columns above, so that sorting many submissions does not read through their documents.
documents = sa.Table(
    "documents",
    metadata,
    sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True),
    sa.Column("document", sa.JSON, nullable=False),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _submission_id(),
    sa.Column("timestamp", UtcTime, nullable=False),
    sa.Column("from_status", sa.Text),
    sa.Column("to_status", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
)

log_items = sa.Table(
    "log_items",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _submission_id(),
    sa.Column("timestamp", UtcTime, nullable=False),
    sa.Column("level", sa.Text, nullable=False),
    sa.Column("entry", sa.Text, nullable=False),
    sa.Column("stage", sa.Text),
    sa.Column("dag_id", sa.Text),
    sa.Column("run_id", sa.Text),
    sa.Column("progress", sa.Float),
)

claims = sa.Table(
    "claims",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _submission_id(),
    sa.Column("dag_id", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("pool", sa.Text),
    sa.Column("amount", sa.Integer, nullable=False),
    sa.Column("priority", sa.Integer, nullable=False),
    sa.Column("created_at", UtcTime, nullable=False),
    sa.Column("expires_at", UtcTime),
    # Without this SQLite reuses ids, and a slow remover could forget someone else's new claim.
    sqlite_autoincrement=True,
)

battles = sa.Table(
    "battles",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("battle_id", sa.Text, nullable=False, unique=True),
    sa.Column("timestamp", UtcTime, nullable=False),
    _submission_id("left_id"),
    _submission_id("right_id"),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("winner", sa.Text),
    sa.Column("voter", sa.Text),
    sa.Column("run_key", sa.Text, index=True),
    sa.Column("texts", sa.JSON(none_as_null=True)),
    # Rating reads this index alone, and never the texts.
    sa.Index("ix_battles_tally", "kind", "left_id", "right_id", "winner"),
)

# The next two are derived from the battles, and rewritten by each rating.
standings = sa.Table(
    "standings",
    metadata,
    sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True),
    sa.Column("celo_rating", sa.Float, index=True),
    sa.Column("win_ratio", sa.Float),
    sa.Column("num_battles", sa.Integer, nullable=False),
    sa.Column("is_ranked", sa.Boolean, nullable=False),
    sa.Column("document", sa.JSON, nullable=False),
)

fits = sa.Table(
    "fits",
    metadata,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("document", sa.JSON, nullable=False),
)

rating_points = sa.Table(
    "rating_points",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _submission_id(),
    sa.Column("timestamp", UtcTime, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("rating", sa.Float, nullable=False),
    sa.Column("low", sa.Float, nullable=False),
    sa.Column("high", sa.Float, nullable=False),
    sa.Column("num_battles", sa.Integer, nullable=False),
)

decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _submission_id(),
    sa.Column("timestamp", UtcTime, nullable=False, index=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("numbers", sa.JSON, nullable=False),
)

feedback = sa.Table(
    "feedback",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _submission_id(),
    sa.Column("timestamp", UtcTime, nullable=False),
    sa.Column("sender", sa.Text, nullable=False),
    sa.Column("conversation_id", sa.Text, nullable=False),
    sa.Column("thumbs_up", sa.Boolean),
    sa.Column("appropriate", sa.Boolean),
    sa.Column("document", sa.JSON, nullable=False),
    sa.UniqueConstraint("submission_id", "sender", "conversation_id"),
)

# One row for each request of a user, without its texts. `seconds` is null when it failed.
chats = sa.Table(
    "chats",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    _submission_id(),
    sa.Column("timestamp", UtcTime, nullable=False),
    sa.Column("seconds", sa.Float),
    sa.Index("ix_chats_recent", "submission_id", "timestamp"),
)

ab_tests = sa.Table(
    "ab_tests",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("is_running", sa.Boolean, nullable=False),
    sa.Column("document", sa.JSON, nullable=False),
)

notices = sa.Table(
    "notices",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("document", sa.JSON, nullable=False),
)
