"""Typed results, made from the flat fields. A result that lacks one of its fields stays in the flat ones alone."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

Document = dict[str, Any]
_MARKS = ("stay_in_character", "user_preference", "entertaining")
_OF_BOTH_SCORES = ("samples", "failed_requests", "judge", "conversations")
_MAY_BE_NULL = {"regression", "repetition", "standard_errors"}


def upgrade() -> None:
    db = op.get_bind()
    documents = sa.table("documents", sa.column("submission_id"), sa.column("document", sa.JSON))
    update = documents.update().where(documents.c.submission_id == sa.bindparam("key"))
    ids = list(db.scalars(sa.select(documents.c.submission_id)))
    for start in range(0, len(ids), 500):
        rows = db.execute(documents.select().where(documents.c.submission_id.in_(ids[start : start + 500]))).all()
        db.execute(update, [{"key": key, "document": _with_results(document)} for key, document in rows])


def _with_results(flat: Document) -> Document:
    results = {
        "stress_check": {"rounds": flat.get("stress_rounds") or None},
        "profile": _profile(flat),
        "family_friendly": {
            **_below(flat, "family_friendly_", "at", "score", "standard_error", "low", "high", "categories"),
            **_below(flat, "family_friendly_", *_OF_BOTH_SCORES),
            **_below(flat, "", "repetition", "reply_words"),
        },
        "model_eval": {
            "marks": None if flat.get(_MARKS[0]) is None else _below(flat, "", *_MARKS),
            **_below(flat, "model_eval_", "standard_errors", *_OF_BOTH_SCORES),
        },
    }
    whole = {kind: found for kind, found in results.items() if _is_whole(found)}
    if reason := flat.get("failure_reason"):
        stage, _, cause = reason.partition(": ")
        whole["failure"] = {"stage": stage, "cause": cause} if cause else {"stage": None, "cause": reason}
    return flat | {"books": flat["books"] | {"results": whole}}


def _profile(flat: Document) -> Document:
    throughputs = {
        name: {"value": flat.get(name), **_below(flat, f"{name}_", "reason", "low", "high")}
        for name in ("throughput_3p7s", "throughput_at_target")
    }
    return {
        "at": flat.get("profiled_at"),
        **_below(flat, "profile_", "workload", "requests", "regression"),
        **_below(flat, "", "hardware", "latencies"),
        **_below(flat, "throughput_", "target_seconds"),
        **throughputs,
    }


def _below(flat: Document, prefix: str, *names: str) -> Document:
    return {name: flat.get(prefix + name) for name in names}


def _is_whole(result: Document) -> bool:
    return all(value is not None or name in _MAY_BE_NULL for name, value in result.items())
