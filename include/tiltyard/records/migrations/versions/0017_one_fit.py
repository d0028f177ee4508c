"""Keeps the latest fit in one row, and gives stored decisions and tuned variants their typed reasons."""

from datetime import datetime

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

# By how their sentences began.
_RULES = {
    "Confidently below": "below_floor",
    "Still unrated": "unrated_too_long",
    "Outside the best": "behind_at_cap",
    "its member": "member_retired",
}
_FATES = {"won": "won", "lost the final": "lost_final", "it failed": "failed", "its median latency": "too_slow"}


def upgrade() -> None:
    _join_fits(op.get_bind())
    _name_rules()
    _name_fates(op.get_bind())


def _join_fits(db: sa.Connection) -> None:
    """Without `inputs` the fit is out of date, so the next rating fills in the rest."""
    rows = db.execute(sa.table("fits", sa.column("kind"), sa.column("document", sa.JSON)).select())
    old = {row.kind: row.document for row in rows}
    op.drop_table("fits")
    fits = op.create_table(
        "fits",
        sa.Column("inputs", sa.Text, nullable=False),
        sa.Column("fitted_at", sa.DateTime(timezone=True)),
        sa.Column("judge_agreement", sa.Text),
        sa.Column("kind", sa.Text),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("pairs", "scale", "document")),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("human_ratings", "deciding_ratings")),
    )
    if old:
        pairs, human = old.pop("pairs", []), old.get("human", {})
        moment = human.get("fitted_at") and datetime.fromisoformat(human["fitted_at"])
        row = {
            "fitted_at": moment,
            "judge_agreement": human.get("judge_agreement"),
            "pairs": pairs,
            "scale": {kind: fit.get("ratings", {}) for kind, fit in old.items()},
        }
        db.execute(fits.insert().values(inputs="", document={}, human_ratings=b"", deciding_ratings=b"", **row))


def _name_rules() -> None:
    op.add_column("decisions", sa.Column("rule", sa.Text))
    decisions = sa.table("decisions", sa.column("action"), sa.column("reason", sa.Text), sa.column("rule"))
    rule = sa.case(
        (decisions.c.action == "teardown", "retention_over"),
        (decisions.c.action == "reprofile", "stale_profile"),
        *((decisions.c.reason.startswith(start), rule) for start, rule in _RULES.items()),
        else_="outranked",
    )
    op.execute(decisions.update().values(rule=rule))


def _name_fates(db: sa.Connection) -> None:
    studies = sa.table("studies", sa.column("id"), sa.column("kind"), sa.column("document", sa.JSON))
    for number, _, document in db.execute(studies.select().filter_by(kind="Tuning")).all():
        for variant in document["variants"]:
            fates = (fate for start, fate in _FATES.items() if variant["outcome"].startswith(start))
            variant["fate"] = next(fates, "worse_half")
        db.execute(studies.update().filter_by(id=number).values(document=document))
