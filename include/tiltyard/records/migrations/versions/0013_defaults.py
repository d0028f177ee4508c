"""Tells what each submitter chose from what was a default, and keeps those defaults with the record.

New submissions have other defaults from here on. These, and their resubmissions, answer as they did.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

Document = dict[str, Any]
_LENGTHS = {"max_input_tokens": 1024, "max_output_tokens": 64}
_OF_A_BLEND = ("submission_type", "submissions", "model_name", "experiment", "labels")
# A template decided for itself whether the model thinks, and `tiltyard chat` gave every model this persona.
_OF_A_TEMPLATE = {
    "chat_template_kwargs": {"enable_thinking": None},
    "chat_persona": "Bot is friendly and likes to talk.",
}
_JUDGED_TOKENS = 64


def upgrade() -> None:
    db = op.get_bind()
    documents = sa.table(
        "documents", sa.column("submission_id"), sa.column("document", sa.JSON), sa.column("internal", sa.JSON)
    )
    update = documents.update().where(documents.c.submission_id == sa.bindparam("key"))
    ids = list(db.scalars(sa.select(documents.c.submission_id)))
    for start in range(0, len(ids), 500):
        rows = db.execute(documents.select().where(documents.c.submission_id.in_(ids[start : start + 500]))).all()
        for _, document, internal in rows:
            _keep_defaults(document, internal)
            _state_workload(document, internal)
        db.execute(
            update, [{"key": key, "document": document, "internal": internal} for key, document, internal in rows]
        )


def _keep_defaults(document: Document, internal: Document) -> None:
    request = internal["request"]
    asked = {name: value for name, value in request.items() if value is not None}
    if request["submission_type"] != "basic":
        internal["asked"] = internal["request"] = {name: asked[name] for name in _OF_A_BLEND if name in asked}
        return
    uses_template = request["formatter"].get("chat_template_enabled", False)
    params = {"repetition_penalty": 1.0} | request["generation_params"]
    unset = _LENGTHS | {"stopping_words": [] if uses_template else ["\n"]}
    asked["generation_params"] = {name: value for name, value in params.items() if unset.get(name) != value}
    asked["formatter"] = request["formatter"] | {"chat_template_enabled": uses_template}
    kept: Document = {"adapter_chat_template": False}  # an adapter was served with its base's template
    if uses_template:
        kept |= _OF_A_TEMPLATE
        document |= _OF_A_TEMPLATE
    defaults = kept | {"generation_params": _LENGTHS, "is_greedy": False}  # which keeps its repo's advice out
    internal.update(request=request | kept, asked=asked, defaults=defaults)


def _state_workload(document: Document, internal: Document) -> None:
    """Replies were judged whole, which any limit from their own length up would have left as they were."""
    tokens = max(_JUDGED_TOKENS, document["generation_params"]["max_output_tokens"])
    if document.get("family_friendly_score") is not None:
        document["family_friendly_reply_tokens"] = tokens
    for found in filter(None, [internal.get("results", {}).get("family_friendly"), internal.get("tally")]):
        found["reply_tokens"] = tokens
