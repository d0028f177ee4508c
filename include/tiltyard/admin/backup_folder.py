"""What a backup holds: an index, the records as a SQLite file, a store of artifacts, and the settings."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field, ValidationError

from tiltyard.admin.copying import revision_of
from tiltyard.artifacts.checkpoint import sha256
from tiltyard.artifacts.folder import FolderStore
from tiltyard.errors import InputError
from tiltyard.records.database import Database
from tiltyard.records.tables import documents, judge_versions
from tiltyard.validation import explain


class BackupIndex(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    tiltyard_version: str
    created_at: datetime
    installation: str = Field(pattern=r"^\w+$")
    schema_revision: str
    records_sha256: str
    submissions: int
    artifacts: list[Annotated[str, Field(pattern=r"^\w+/[\w-]+$")]]
    missing_artifacts: list[str]  # in use by a record, but not in the store
    omitted_settings: list[str]


class BackupFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = path / "backup.json"
        self.records = path / "records.db"
        self.store = FolderStore(path / "artifacts")

    def verified_index(self) -> BackupIndex:
        if not self.index.is_file():
            raise InputError(f"{self.path} is not a backup: it has no {self.index.name}")
        try:
            index = BackupIndex.model_validate_json(self.index.read_bytes())
        except ValidationError as error:
            raise InputError(f"{self.index} is damaged or from a newer Tiltyard: {explain(error)}") from None
        if not self.records.is_file() or sha256(self.records) != index.records_sha256:
            raise InputError(f"the backup is damaged: {self.records} is missing or fails its checksum")
        return index


def learned_judges(records: Database) -> list[str]:
    """The accepted versions. Their artifacts have no claims, and are never removed."""
    names = sa.select(judge_versions.c.name).where(judge_versions.c.chosen_at.is_not(None))
    with records.read() as db:
        return list(db.scalars(names)) if str(revision_of(db)) >= "0022" else []


def artifacts_in_use(records: Database) -> set[str]:
    """Those that a record serves from, or would after a redeploy. The documents may be of an older revision."""
    model = documents.c.document["artifact"].as_string()
    with records.read() as db:
        column, path = (
            (documents.c.internal, ()) if str(revision_of(db)) >= "0008" else (documents.c.document, ("books",))
        )
        others = (column[(*path, "plan", key)].as_string() for key in ("reward_artifact", "adapter_artifact"))
        return {name for row in db.execute(sa.select(model, *others).where(model.is_not(None))) for name in row if name}
