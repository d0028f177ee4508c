"""The schema. A change here needs a migration, and a test compares the two."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite


class UtcTime(sa.TypeDecorator[datetime]):
    """SQLite drops the time zone and PostgreSQL answers in the session's, so both are brought to UTC."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class ErasableJson(sa.TypeDecorator[str]):
    """The text of a JSON document, of which SQLite keeps no trace once it is changed or deleted.

    SQLite moves rows between its pages and leaves copies behind, even with `secure_delete`. But it moves less than a
    page of each row: the rest lies in overflow pages, which stay put and are zeroed. So a page of spaces comes first.
    """

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and (" " * 4096 + value if dialect.name == "sqlite" else value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.lstrip()


metadata = sa.MetaData()


def insert(db: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """One that can say what happens on a conflict."""
    return (sqlite if db.dialect.name == "sqlite" else postgresql).insert(table)


def upsert(db: sa.Connection, table: sa.Table, row: dict[str, Any]) -> sa.Insert:
    return insert(db, table).values(row).on_conflict_do_update(index_elements=table.primary_key, set_=row)


def _id() -> sa.Column[int]:
    """SQLite numbers only an INTEGER, which has 64 bits there."""
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _usage(*more: str) -> list[sa.Column[int]]:
    names = ("requests", "errors", "prompt_tokens", "completion_tokens", *more)
    return [sa.Column(name, sa.BigInteger, nullable=False, server_default="0") for name in names]


def _submission_id(name: str = "submission_id") -> sa.Column[str]:
    return sa.Column(name, sa.Text, sa.ForeignKey("submissions.submission_id"), nullable=False, index=True)


def _history(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    """Things that happened to submissions."""
    when = sa.Column("timestamp", UtcTime, nullable=False)
    return sa.Table(name, metadata, _id(), _submission_id(), when, *columns)


def _owner() -> sa.Column[str]:
    return sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True)


def _documents(name: str, *columns: sa.Column[Any]) -> sa.Table:
    return sa.Table(name, metadata, _owner(), *columns, sa.Column("document", sa.JSON, nullable=False))


def _partial_index(name: str, *columns: str, where: str) -> sa.Index:
    return sa.Index(name, *columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


# One row. Its id marks every object and key that these records own, so that cleanup never touches another's.
installation = sa.Table(
    "installation", metadata, sa.Column("id", sa.Text, primary_key=True), sa.Column("metered_since", UtcTime)
)

deployments = sa.Table(
    "deployments",
    metadata,
    sa.Column("deployment_id", sa.Text, primary_key=True),
    sa.Column("artifact", sa.Text, nullable=False),
    *(sa.Column(name, sa.Text) for name in ("reward_artifact", "endpoint")),
    sa.Column("replicas", sa.Integer, nullable=False),
    *(sa.Column(name, sa.JSON, nullable=False) for name in ("placement", "deaths")),
    sa.Column("limits", sa.JSON),
    sa.Column("dedicated", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("last_death", sa.Text),
    sa.Column("has_started", sa.Boolean, nullable=False, server_default=sa.true()),
    *(
        sa.Column(name, sa.Integer, nullable=False, server_default="1")
        for name in ("wanted_replicas", "ready_replicas")
    ),
    sa.Column("serving", sa.Text, nullable=False, server_default="running"),
    sa.Column("awake_since", UtcTime),
)

# A row for each change of a deployment's replicas. They outlast it, for counting hours.
deployment_sizes = sa.Table(
    "deployment_sizes",
    metadata,
    _id(),
    sa.Column("deployment_id", sa.Text, nullable=False),
    sa.Column("timestamp", UtcTime, nullable=False),
    sa.Column("pool", sa.Text, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("replicas", "gpus")),  # of all replicas together
    sa.Column("amount", sa.Integer, nullable=False, server_default="0"),  # their room, in the pool's unit
    sa.Index("ix_deployment_sizes_recent", "deployment_id", "timestamp"),
)

# What each gateway, console and task last asked of a deployment.
demand = sa.Table(
    "demand",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("deployment_id", "reporter")),
    *(sa.Column(name, UtcTime, nullable=False) for name in ("timestamp", "held_until")),
    *(sa.Column(name, sa.Float, nullable=False) for name in ("in_flight", "arrivals", "refusals")),
)

submissions = sa.Table(
    "submissions",
    metadata,
    sa.Column("submission_id", sa.Text, primary_key=True),
    sa.Column("stem", sa.Text, nullable=False, index=True),
    sa.Column("run_id", sa.Text, nullable=False, unique=True),
    sa.Column("developer_uid", sa.Text, nullable=False, index=True),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("timestamp", UtcTime, nullable=False),
    sa.Column("deployment_id", sa.Text, sa.ForeignKey("deployments.deployment_id"), index=True),
    # Copies of the record's fields, for searching and sorting.
    *(sa.Column(name, sa.Text) for name in ("model_name", "model_repo", "experiment", "measured_on")),
    sa.Column("label_lines", sa.Text),
    *(sa.Column(name, sa.Float) for name in ("family_friendly_score", "throughput_3p7s")),
    sa.Column("model_num_parameters", sa.BigInteger),
    sa.Column("max_output_tokens", sa.Integer),
    *(sa.Column(name, UtcTime) for name in ("deployed_at", "status_since")),
    # And for scaling, which reads them every second.
    *(sa.Column(name, sa.Integer) for name in ("min_replicas", "max_replicas")),
    *(sa.Column(name, sa.Float) for name in ("idle_minutes", "concurrency_at_target")),
)

documents = _documents("documents", sa.Column("internal", sa.JSON))
feedback_totals = _documents("feedback_totals")

scores = sa.Table(
    "scores",
    metadata,
    _owner(),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("cause", sa.Text),
    sa.Column("retries", sa.Integer, nullable=False),
    *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("run", "result", "submitters_result", "progress")),
    sa.Column("examples", sa.JSON, nullable=False),
)

# A cache for long lists: each record's public JSON, as if it had no deployment, standing or feedback.
projections = sa.Table("projections", metadata, _owner(), sa.Column("json", sa.Text, nullable=False))

# Of a run whose latest task has failed.
failures = sa.Table(
    "failures",
    metadata,
    _owner(),
    sa.Column("run_key", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("stage", "cause")),
)

events = _history(
    "events",
    sa.Column("from_status", sa.Text),
    sa.Column("to_status", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
)

log_items = _history(
    "log_items",
    sa.Column("level", sa.Text, nullable=False),
    sa.Column("entry", sa.Text, nullable=False),
    sa.Column("stage", sa.Text),
    sa.Column("dag_id", sa.Text),
    sa.Column("run_id", sa.Text),
    sa.Column("progress", sa.Float),
    sa.Column("awaited", sa.Text),
)

claims = sa.Table(
    "claims",
    metadata,
    _id(),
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

# How a battle's replies differ, which outlives their texts. It is null unless both were stored.
STYLE = ("style_length", "style_lists", "style_headers", "style_bold")
_VOTE = ("voter", "left_id", "right_id", "winner", "conversation_key")

battles = sa.Table(
    "battles",
    metadata,
    _id(),
    sa.Column("battle_id", sa.Text, nullable=False, unique=True),
    sa.Column("timestamp", UtcTime, nullable=False),
    _submission_id("left_id"),
    _submission_id("right_id"),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("winner", sa.Text),
    sa.Column("voter", sa.Text),
    sa.Column("run_key", sa.Text, index=True),
    sa.Column("texts", sa.JSON(none_as_null=True)),  # of a judged battle
    sa.Column("transcript_id", sa.Text),  # of a person's, or of one on a conversation from traffic
    sa.Column("key_name", sa.Text),  # of a battle that came through the gateway
    sa.Column("conversation_key", sa.Text),  # of one on a data set
    sa.Column("failure", sa.Text),
    sa.Column("taught", sa.Integer),  # the id of the first accepted version of the learned judge that trained on it
    *(sa.Column(name, sa.Float) for name in STYLE),
    _partial_index("ix_battles_unvoted", "id", where="winner IS NULL"),
    sa.Index("ix_battles_timestamp", "timestamp", "id"),
    # Rating reads these indexes alone, and never the texts.
    sa.Index("ix_battles_tally", "kind", *_VOTE, "taught"),
    _partial_index("ix_battles_style", "kind", "id", *_VOTE, *STYLE, where="style_length IS NOT NULL"),
)

# How often each judge agreed with people's stored votes, when that was last measured.
judge_checks = sa.Table(
    "judge_checks",
    metadata,
    sa.Column("judge", sa.Text, primary_key=True),
    sa.Column("document", sa.JSON, nullable=False),
)

# One row for each training of the learned judge. Of those that were accepted, the last to be chosen is in use.
judge_versions = sa.Table(
    "judge_versions",
    metadata,
    _id(),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("chosen_at", UtcTime),
    sa.Column("document", sa.JSON, nullable=False),
    sa.Column("file_pairs", sa.JSON, nullable=False),  # digests of those that it trained on
)

# What the learned judge's base made of one person's texts of one day. They expire and are erased as transcripts are.
features = sa.Table(
    "features",
    metadata,
    _id(),
    sa.Column("person", sa.Text, nullable=False, index=True),
    sa.Column("timestamp", UtcTime, nullable=False, index=True),  # of the oldest text
    sa.Column("document", ErasableJson, nullable=False),
)

# The next two are derived from the battles, and rewritten by each rating.
standings = _documents(
    "standings",
    sa.Column("celo_rating", sa.Float, index=True),
    sa.Column("win_ratio", sa.Float),
    sa.Column("num_battles", sa.Integer, nullable=False),
    sa.Column("is_ranked", sa.Boolean, nullable=False),
)

# It has one row, which is the latest fit. The large columns come last, so that SQLite reads the others quickly.
fits = sa.Table(
    "fits",
    metadata,
    sa.Column("inputs", sa.Text, nullable=False),
    sa.Column("fitted_at", UtcTime),
    sa.Column("judge_agreement", sa.Text),
    sa.Column("kind", sa.Text),
    *(sa.Column(name, sa.JSON, nullable=False) for name in ("pairs", "scale", "document")),
    *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("human_ratings", "deciding_ratings")),
)

rating_points = _history(
    "rating_points",
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("rating", sa.Float, nullable=False),
    sa.Column("low", sa.Float, nullable=False),
    sa.Column("high", sa.Float, nullable=False),
    sa.Column("num_battles", sa.Integer, nullable=False),
)

decisions = sa.Table(
    "decisions",
    metadata,
    _id(),
    _submission_id(),
    sa.Column("timestamp", UtcTime, nullable=False, index=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("numbers", sa.JSON, nullable=False),
    sa.Column("rule", sa.Text),
)

feedback = _history(
    "feedback",
    sa.Column("sender", sa.Text, nullable=False),
    sa.Column("conversation_id", sa.Text, nullable=False),  # a digest of the app's
    sa.Column("thumbs_up", sa.Boolean),
    sa.Column("appropriate", sa.Boolean),
    sa.Column("transcript_id", sa.Text),
    sa.UniqueConstraint("submission_id", "sender", "conversation_id"),
)

# The canaries' check reads a model's latest checked and rated replies, which may be few among millions.
_THROUGH_ALIAS = ("submission_id", "timestamp", "alias")

# One row for each request of a user, without its texts. `seconds` is null when it failed.
chats = _history(
    "chats",
    sa.Column("seconds", sa.Float),
    sa.Column("alias", sa.Text),
    sa.Column("guard", sa.Text),  # null unless the guard judged the reply
    sa.Column("completion_id", sa.Text),  # of one that came through the gateway
    sa.Index("ix_chats_recent", "submission_id", "timestamp"),
    sa.Index("ix_chats_timestamp", "timestamp"),
    _partial_index("ix_chats_checked", *_THROUGH_ALIAS, where="guard IS NOT NULL"),
    _partial_index("ix_chats_stopped", *_THROUGH_ALIAS, where="guard != 'passed'"),
)

# What is left of old chats and completions.
daily_traffic = sa.Table(
    "daily_traffic",
    metadata,
    _owner(),
    sa.Column("day", sa.Date, primary_key=True),
    *_usage("checked", "stopped", "filtered"),
)

# A chat counts once for each submission that answered it, once for its blend, and once with no submission, for its
# alias and key. A name that does not apply is empty, as a primary key takes no null.
daily_use = sa.Table(
    "daily_use",
    metadata,
    sa.Column("day", sa.Date, primary_key=True),
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("submission_id", "blend_id", "alias", "key_name")),
    *(
        sa.Column(name, sa.BigInteger, nullable=False)
        for name in ("chats", "prompt_tokens", "completion_tokens", "uncounted_requests")
    ),
)

provider_usage = sa.Table(
    "provider_usage",
    metadata,
    _owner(),
    *(
        sa.Column(name, sa.BigInteger, nullable=False)
        for name in ("requests", "prompt_tokens", "completion_tokens", "uncounted_requests")
    ),
)

# People's names and words are here alone. A row that names a transcript outlives it.
transcripts = sa.Table(
    "transcripts",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("person", sa.Text, nullable=False, index=True),
    sa.Column("link", sa.Text, index=True),  # by which the conversation's next chat finds it
    sa.Column("timestamp", UtcTime, nullable=False, index=True),  # of its oldest entry
    sa.Column("document", ErasableJson, nullable=False),
)

# The content of a set from traffic is its completions' ids. It comes last, so that SQLite reads the others quickly.
datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    *(sa.Column(name, sa.JSON, nullable=False) for name in ("about", "content")),
)

check_draws = sa.Table(
    "check_draws",
    metadata,
    *(
        sa.Column(name, sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True)
        for name in ("new_id", "old_id")
    ),
    sa.Column("check_key", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Boolean, nullable=False) for name in ("new_met", "old_met")),
    *(sa.Column(name, sa.Text) for name in ("new_reply", "old_reply")),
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
    _id(),
    sa.Column("document", sa.JSON, nullable=False),
)

set_aside = sa.Table(
    "set_aside",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("kind", "name")),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("timestamp", UtcTime, nullable=False),
)

finished_actions = sa.Table("finished_actions", metadata, sa.Column("run", sa.Text, primary_key=True))

# What an alias or a model's name meant when a run first asked.
resolved_names = sa.Table(
    "resolved_names", metadata, sa.Column("run_and_name", sa.Text, primary_key=True), _submission_id()
)

# The judge and the data set of each comparison and tuning, from its start.
matches = sa.Table(
    "matches",
    metadata,
    sa.Column("match_id", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("run_id", "run_key")),
    *(_submission_id(name) for name in ("new_id", "old_id")),
    *(sa.Column(name, sa.Text) for name in ("judge", "dataset")),
    *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_judge_named", "is_traffic", "is_spent")),
    sa.Column("voting_ends", UtcTime, index=True),
)

# Their results.
studies = sa.Table(
    "studies",
    metadata,
    _id(),
    sa.Column("run_key", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
    _submission_id(),
    sa.Column("document", sa.JSON, nullable=False),
)

gateway_keys = sa.Table(
    "gateway_keys",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("secret_hash", sa.Text, nullable=False, unique=True),
    sa.Column("rate_limit", sa.Float, nullable=False),
    sa.Column("guard", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("models", sa.JSON(none_as_null=True)),
    sa.Column("created_by", sa.Text, nullable=False),
    sa.Column("created_at", UtcTime, nullable=False),
    *(sa.Column(name, UtcTime) for name in ("revoked_at", "last_used_at")),
    *_usage(),
    sa.Column("refusals", sa.JSON, nullable=False, server_default="{}"),  # counts, by the error's code
)

# How far each gateway process has stored its completions.
gateway_replicas = sa.Table(
    "gateway_replicas",
    metadata,
    sa.Column("replica_id", sa.Text, primary_key=True),
    sa.Column("seen_at", UtcTime, nullable=False),  # by the database's clock
    sa.Column("stored_until", UtcTime, nullable=False),  # by its own, which also dates its completions
    sa.Column("last_tally", sa.BigInteger, nullable=False, server_default="0"),  # of its keys' requests
)

aliases = sa.Table(
    "aliases", metadata, sa.Column("alias", sa.Text, primary_key=True), sa.Column("document", sa.JSON, nullable=False)
)

alias_moves = sa.Table(
    "alias_moves",
    metadata,
    _id(),
    sa.Column("alias", sa.Text, nullable=False, index=True),
    sa.Column("document", sa.JSON, nullable=False),
)

# `voter` and `conversation` are digests.
completions = sa.Table(
    "completions",
    metadata,
    sa.Column("completion_id", sa.Text, primary_key=True),
    sa.Column("timestamp", UtcTime, nullable=False, index=True),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("key_name", "outcome")),
    sa.Column("voter", sa.Text, nullable=False, index=True),
    sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id")),
    *(sa.Column(name, sa.Text) for name in ("alias", "side", "conversation")),
    sa.Column("retry_of", sa.Text, index=True),
    *(sa.Column(name, sa.Integer, nullable=False) for name in ("prompt_tokens", "completion_tokens")),
    *(sa.Column(name, sa.Boolean) for name in ("thumbs_up", "appropriate")),
    sa.Column("transcript_id", sa.Text),
    sa.Index("ix_completions_recent", "submission_id", "timestamp"),
    _partial_index("ix_completions_thumbs_up", *_THROUGH_ALIAS, where="thumbs_up IS NOT NULL"),
    _partial_index("ix_completions_appropriate", *_THROUGH_ALIAS, where="appropriate IS NOT NULL"),
)

# Who was forgotten lately, for a gateway that still has their chats to write, and for a backup that is under way.
erasures = sa.Table(
    "erasures", metadata, sa.Column("voter", sa.Text, primary_key=True), sa.Column("timestamp", UtcTime, nullable=False)
)
