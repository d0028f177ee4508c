"""Makes a backup, while the platform runs or not."""

import json
import os
import shutil
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tiltyard.admin import copying
from tiltyard.admin.backup_folder import BackupFolder, BackupIndex, artifacts_in_use, learned_judges
from tiltyard.artifacts.checkpoint import MANIFEST, fetch, read_manifest, sha256
from tiltyard.artifacts.folder import FolderStore
from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.records import tables
from tiltyard.records.claims import Kind, State
from tiltyard.records.database import Database
from tiltyard.records.gateway import erasure
from tiltyard.settings import SETTINGS_FILE
from tiltyard.submission.runs import now
from tiltyard.submission.votes.judge_names import learned_artifact
from tiltyard.text_files import read_text

_ATTEMPTS = 5
# The last three are free in form, so they may hold a key.
_SECRET_SETTINGS = {"database_url", "token", "notifier_arguments", "pod_overrides", "vllm_arguments"}


def back_up(platform: Platform, path: Path, *, with_artifacts: bool = True) -> BackupIndex:
    """The backup is written beside `path`, and takes that name only when it is whole."""
    _require_unused(path)
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    if platform.db.is_sqlite and not Path(platform.db.url.database or "").is_file():
        raise InputError(f"there are no records in {platform.db.url}")
    draft = BackupFolder(Path(tempfile.mkdtemp(prefix=".tiltyard-backup-", suffix=".part", dir=path.parent)))
    try:
        omitted = _copy_settings(platform.settings.home / SETTINGS_FILE, draft.path / SETTINGS_FILE)
        for _ in range(_ATTEMPTS):
            if index := _attempt(platform, draft, with_artifacts, omitted):
                break
        else:
            raise TransientError(f"models were torn down during each of {_ATTEMPTS} attempts; try again later")
        _flush(*draft.path.rglob("*"))
        # Last of all, and again if someone is forgotten while the file is rewritten.
        for _ in range(_ATTEMPTS):
            if not _repeat_erasures(platform.db, draft):
                break
            index = index.model_copy(update={"records_sha256": sha256(draft.records)})
        draft.index.write_text(index.model_dump_json(indent=1) + "\n")
        _flush(draft.index, draft.path)
        _require_unused(path)
        draft.path.rename(path)
        _flush(path.parent)
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
    return index


def _attempt(platform: Platform, draft: BackupFolder, with_artifacts: bool, omitted: list[str]) -> BackupIndex | None:
    """None when an artifact that the snapshot needs was torn down first. The next attempt reuses the copies."""
    draft.records.unlink(missing_ok=True)
    created_at = now()
    with copying.records_file(draft.records) as records:
        revision = copying.snapshot(platform.db, records)
        claimed, needed = (_claimed(records), artifacts_in_use(records)) if with_artifacts else (set(), set())
        # These are small, and cannot be made again once their votes' texts have expired.
        judges = set(map(learned_artifact, learned_judges(records)))
        claimed, needed = claimed | judges, needed | judges
        with records.read() as db:
            count = db.execute(sa.select(sa.func.count()).select_from(tables.submissions)).scalar_one()
    copied = {name for name in sorted(claimed) if _copy_if_sealed(platform, name, draft.store)}
    if (needed & claimed) - copied - judges - _claimed(platform.db):
        return None
    for folder in list(draft.store.root.glob("*/*")):
        if folder.relative_to(draft.store.root).as_posix() not in copied:
            shutil.rmtree(folder)
    return BackupIndex(
        tiltyard_version=version("tiltyard"),
        created_at=created_at,
        installation=platform.installation,
        schema_revision=revision,
        records_sha256=sha256(draft.records),
        submissions=count,
        artifacts=sorted(copied),
        missing_artifacts=sorted(needed - copied),
        omitted_settings=omitted,
    )


def _repeat_erasures(source: Database, draft: BackupFolder) -> bool:
    """Whoever was forgotten since the snapshot must not be in the backup. Returns whether anyone was."""
    with copying.records_file(draft.records) as records:
        if not records.is_migrated():
            return False
        with source.read() as live, records.append() as copy:
            missed = erasure.recent(live).items() - erasure.recent(copy).items()
            for known_as, erased in missed:
                erasure.erase(copy, known_as, erased)
        if missed:
            records.rewrite_file()
    return bool(missed)


def _claimed(records: Database) -> set[str]:
    with records.read() as db:
        return set(db.scalars(sa.select(tables.claims.c.name).filter_by(kind=Kind.ARTIFACT, state=State.HELD)))


def _copy_if_sealed(platform: Platform, artifact: str, target: FolderStore) -> bool:
    try:
        return target.read(f"{artifact}/{MANIFEST}") is not None or _copy(platform.store, artifact, target)
    except (TiltyardError, FileNotFoundError, ValueError) as error:
        target.delete(artifact)
        # Either it was torn down meanwhile, or it is a learned judge, which has no claim. --no-artifacts copies judges
        # too, so a damaged one would stop every backup: it is listed as missing instead.
        if artifact not in _claimed(platform.db):
            return False
        raise TiltyardError(f"cannot copy {artifact} ({error}); --no-artifacts saves the records alone") from None


def _copy(source: Store, artifact: str, target: FolderStore) -> bool:
    if (manifest := read_manifest(source, artifact)) is None:
        return False
    for name in manifest.names:
        source.download(f"{artifact}/{name}", target.local_folder(artifact) / name)
    fetch(target, artifact, target.root)  # verifies the copy
    return True


def _copy_settings(source: Path, target: Path) -> list[str]:
    """Returns the names left out. The file is written afresh, as a comment may hold an old password."""
    if not source.exists():
        return []
    values = tomllib.loads(read_text(source, limit_bytes=1_000_000))
    kept = {name: value for name, value in values.items() if not _may_be_secret(name, value)}
    target.write_text("".join(f"{name} = {_toml(value)}\n" for name, value in kept.items()), encoding="utf-8")
    return sorted(values.keys() - kept.keys())


def _may_be_secret(name: str, value: Any) -> bool:
    if name == "providers":  # one without its address would not load
        return any(_may_be_secret("base_url", each.get("base_url")) for each in value.values())
    is_url = isinstance(value, str) and "://" in value
    return name in _SECRET_SETTINGS or (is_url and ("@" in value or "?" in value))


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")


def _require_unused(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and a backup never overwrites")


def _flush(*paths: Path) -> None:
    """Without this, a power cut could leave the name in place and the files empty."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
