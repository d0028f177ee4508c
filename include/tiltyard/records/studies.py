"""The results of `compare` and `tune`."""

from typing import Any, TypeVar

import sqlalchemy as sa

from tiltyard.records.tables import studies
from tiltyard.submission.runs import RunRef
from tiltyard.submission.votes.study import Comparison, TuneResult

StudyT = TypeVar("StudyT", Comparison, TuneResult)

_KINDS = {Comparison: "Comparison", TuneResult: "Tuning"}


def save(db: sa.Connection, run: RunRef, study: Comparison | TuneResult) -> None:
    subject = study.new if isinstance(study, Comparison) else study.start
    row = {"kind": _KINDS[type(study)], "submission_id": subject, "document": study.model_dump(mode="json")}
    db.execute(studies.delete().filter_by(run_key=run.key))
    db.execute(studies.insert().values(run_key=run.key, **row))


def find(db: sa.Connection, kind: type[StudyT], limit: int | None = None, **equal: Any) -> dict[str, StudyT]:
    """By their runs' keys, newest first."""
    query = studies.select().filter_by(kind=_KINDS[kind], **equal).order_by(studies.c.id.desc()).limit(limit)
    return {row.run_key: kind.model_validate(row.document) for row in db.execute(query)}


def latest(db: sa.Connection, limit: int, offset: int = 0, **equal: Any) -> dict[str, Comparison | TuneResult]:
    """Of both kinds."""
    query = studies.select().filter_by(**equal).order_by(studies.c.id.desc()).limit(limit).offset(offset)
    return {
        row.run_key: (Comparison if row.kind == _KINDS[Comparison] else TuneResult).model_validate(row.document)
        for row in db.execute(query)
    }
