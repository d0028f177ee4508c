"""Moves the scores out of the documents into a table, and fills in what the records of 0.1.0 lack.

The projections are filled after the last migration.
"""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"

Document = dict[str, Any]
_THROUGHPUTS = ("throughput_3p7s", "throughput_at_target")
# By kind, how the names of its flat fields begin.
_FIELDS = {
    "profiling": ("profile_", "profiled_at", "throughput_", "hardware", "gpu_counts", "latencies"),
    "family_friendly": ("family_friendly_", "repetition", "reply_words"),
    "model_eval": ("model_eval_", "stay_in_character", "user_preference", "entertaining"),
}
_MOVED = ("results", "score_runs", "score_retries", "displaced", "tally", "least_friendly", "server", "server_deaths")


def upgrade() -> None:
    scores = op.create_table(
        "scores",
        _owner(),
        sa.Column("kind", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("cause", sa.Text),
        sa.Column("retries", sa.Integer, nullable=False),
        *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("run", "result", "submitters_result", "progress")),
        sa.Column("examples", sa.JSON, nullable=False),
    )
    op.create_table("projections", _owner(), sa.Column("json", sa.Text, nullable=False))
    op.create_table(
        "failures",
        _owner(),
        sa.Column("run_key", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("stage", "cause")),
    )

    db = op.get_bind()
    documents = sa.table(
        "documents", sa.column("submission_id"), sa.column("document", sa.JSON), sa.column("internal", sa.JSON)
    )
    deployments = sa.table(
        "deployments", sa.column("deployment_id"), sa.column("replicas"), sa.column("placement", sa.JSON)
    )
    present = {row.deployment_id: row for row in db.execute(deployments.select())}
    update = documents.update().where(documents.c.submission_id == sa.bindparam("key"))
    ids = list(db.scalars(sa.select(documents.c.submission_id)))
    for start in range(0, len(ids), 500):
        rows = db.execute(documents.select().where(documents.c.submission_id.in_(ids[start : start + 500]))).all()
        taken = []
        for key, document, internal in rows:
            taken += [score | {"submission_id": key} for score in _take_scores(document, internal)]
            _complete(document, internal, present.get(document.get("deployment_id")))
        db.execute(scores.insert(), taken)
        db.execute(
            update, [{"key": key, "document": document, "internal": internal} for key, document, internal in rows]
        )


def _owner() -> sa.Column[str]:
    return sa.Column("submission_id", sa.Text, sa.ForeignKey("submissions.submission_id"), primary_key=True)


def _take_scores(document: Document, internal: Document) -> Iterator[Document]:
    """From the flat fields, as a result that lacks one of its fields has no typed form."""
    moved = {name: internal.pop(name, None) or {} for name in _MOVED}
    for kind, beginnings in _FIELDS.items():
        status, cause = document.pop(f"{kind}_status"), document.pop(f"{kind}_cause", None)
        fields = {name: document.pop(name) for name in list(document) if name.startswith(beginnings)}
        shown = fields if any(value is not None for value in fields.values()) else None
        is_displaced, is_friendliness = kind in moved["displaced"], kind == "family_friendly"
        yield {
            "kind": kind,
            "status": status,
            "cause": cause,
            "retries": moved["score_retries"].get(kind, 0),
            "run": moved["score_runs"].get("family_friendly" if kind == "model_eval" else kind),
            "result": _flat(moved["displaced"][kind]) if is_displaced else shown,
            "submitters_result": shown if is_displaced else None,
            "progress": moved["tally"] if is_friendliness and moved["tally"] else None,
            "examples": list(moved["least_friendly"]) if is_friendliness else [],
        }


def _flat(results: Document) -> Document | None:
    """Of what a submitter's run displaced, which is one result at most."""
    if score := results.get("family_friendly"):
        bare = ("repetition", "reply_words")
        return {name if name in bare else f"family_friendly_{name}": value for name, value in score.items()}
    if not (profile := results.get("profile")):
        return None
    fields = {name: profile[name] for name in ("hardware", "latencies")}
    for name in ("workload", "requests", "regression", "neighbours", "reused_from"):
        fields[f"profile_{name}"] = profile[name]
    for name in _THROUGHPUTS:
        fields |= {name if part == "value" else f"{name}_{part}": value for part, value in profile[name].items()}
    return fields | {
        "profiled_at": profile["at"],
        "gpu_counts": profile["hardware"]["gpu_counts"],
        "throughput_target_seconds": profile["target_seconds"],
    }


def _complete(document: Document, internal: Document, deployment: sa.Row[Any] | None) -> None:
    # Any blend of 0.1.0 holds all its members, and of the later ones an operator's.
    is_blend = document["submission_type"] != "basic"
    holds = internal.get("holds_all_members", True) or document.get("is_internal_developer", False)
    internal["holds_all_members"] = is_blend and holds
    # 0.1.0 kept no stays, so what it deployed counts from its last change of status.
    if deployment and not internal.get("stays"):
        size = {"replicas": deployment.replicas, "gpus": deployment.replicas * deployment.placement.get("gpus", 0)}
        internal["stays"] = [{"deployment_id": deployment.deployment_id, "since": document["status_since"], **size}]
