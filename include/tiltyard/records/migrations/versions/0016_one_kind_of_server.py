"""Every deployment has limits and variants, and every plan has its model's shapes.

A deployment without limits was dedicated, and its server answered at the root. 0.1.0 did not store the shapes.
"""

import hashlib
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

Document = dict[str, Any]
_LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)
_QUANTIZED_SHARE = 0.87  # of a usual model's parameters

_documents = sa.table(
    "documents", sa.column("submission_id"), sa.column("document", sa.JSON), sa.column("internal", sa.JSON)
)
_submissions = sa.table("submissions", sa.column("submission_id"), sa.column("deployment_id"))
_deployments = sa.table(
    "deployments", sa.column("deployment_id"), sa.column("limits", sa.JSON), sa.column("dedicated", sa.Boolean)
)
_claims = sa.table(
    "claims",
    *map(sa.column, ("submission_id", "dag_id", "run_id", "kind", "name", "state", "amount", "priority")),
    sa.column("created_at", sa.DateTime(timezone=True)),
)


def upgrade() -> None:
    op.add_column("deployments", sa.Column("dedicated", sa.Boolean, nullable=False, server_default=sa.false()))
    db = op.get_bind()
    _complete_plans(db)
    for name, limits in db.execute(sa.select(_deployments.c.deployment_id, _deployments.c.limits)).all():
        if limits is None:
            _dedicate(db, name)


def _complete_plans(db: sa.Connection) -> None:
    query = sa.select(_documents.c.submission_id, _documents.c.internal)
    plans = ((key, internal.get("plan")) for key, internal in db.execute(query))
    for key in [key for key, plan in plans if plan and plan["model"].get("adapter_values_per_rank") is None]:
        _, internal = db.execute(query.filter_by(submission_id=key)).one()
        facts = internal["plan"]["model"]
        facts |= {name: value for name, value in _estimates(internal["plan"]).items() if facts.get(name) is None}
        db.execute(_documents.update().filter_by(submission_id=key).values(internal=internal))


def _estimates(plan: Document) -> Document:
    facts = plan["model"]
    linear, hidden = int(_QUANTIZED_SHARE * facts["num_parameters"]), facts["attention_heads"] * facts["head_size"]
    return {
        "projections": {
            "parameters": 0 if facts.get("quantized_with") else linear,
            # Its layers are known to divide only among the GPUs that it ran on.
            "stored_groups": [max(1, plan["placement"].get("gpus", 0))],
        },
        "largest_tensor": 0,
        # Each of a block's seven projections has the hidden size on one side.
        "adapter_values_per_rank": 7 * facts["num_layers"] * hidden + linear // hidden,
    }


def _dedicate(db: sa.Connection, name: str) -> None:
    """It keeps its size. Reconcile writes its one variant's file, given the claim."""
    members = sa.select(_submissions.c.submission_id).filter_by(deployment_id=name)
    key, document, internal = db.execute(_documents.select().where(_documents.c.submission_id.in_(members))).one()
    limits = _limits(document["generation_params"], internal["plan"])
    db.execute(_deployments.update().filter_by(deployment_id=name).values(limits=limits, dedicated=True))
    run = {field: internal["rollout"][field] for field in ("dag_id", "run_id")}
    run_key = hashlib.sha256("\0".join(run.values()).encode()).hexdigest()[:12]
    claim = {"kind": "variant", "name": f"variants/{name}/{key}.{run_key}", "state": "held", "amount": 0, "priority": 0}
    db.execute(_claims.insert().values(submission_id=key, created_at=datetime.now(UTC), **run, **claim))


def _limits(params: Document, plan: Document) -> Document:
    lengths = {name: params[name] for name in ("max_input_tokens", "max_output_tokens")}
    adapter = plan.get("adapter")
    count, rank = (1, next(rank for rank in _LORA_RANKS if rank >= adapter["rank"])) if adapter else (0, _LORA_RANKS[0])
    return {
        "engine": None,
        "sized_for": lengths | {"best_of": 1 if params["temperature"] == 0 else params["best_of"]},
        "request_tokens": sum(lengths.values()),
        "adapters": {"count": count, "rank": rank, "values": count * rank * plan["model"]["adapter_values_per_rank"]},
    }
