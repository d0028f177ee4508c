"""Puts a backup into an empty installation. The records go in last and at once, so a failed restore can be repeated."""

import shutil
import tempfile
from pathlib import Path

from pydantic import BaseModel

from tiltyard.admin import copying
from tiltyard.admin.backup_folder import BackupFolder, artifacts_in_use
from tiltyard.artifacts.checkpoint import fetch, read_manifest
from tiltyard.artifacts.location import open_store
from tiltyard.errors import InputError, TiltyardError
from tiltyard.pipeline.deployments.revive import mark_servers_stopped
from tiltyard.pipeline.platform import Platform


class Restored(BaseModel, frozen=True):
    installation: str
    submissions: int
    artifacts: list[str]
    missing_artifacts: list[str]  # in use by a record, but in neither the backup nor the store


def restore(platform: Platform, path: Path) -> Restored:
    """`platform` takes the backup's installation id, so it must not have opened its store yet."""
    backup = BackupFolder(path)
    index = backup.verified_index()
    platform.db.migrate()
    with platform.db.read() as db:
        copying.require_empty(db)
    keys = [f"{artifact}/{name}" for artifact in index.artifacts for name in _verified(backup, artifact)]
    store = open_store(f"{platform.settings.store_url}/{index.installation}", platform.credentials.s3_client)

    with tempfile.TemporaryDirectory() as scratch:
        working_copy = shutil.copyfile(backup.records, Path(scratch, backup.records.name))
        with copying.records_file(working_copy) as records:
            records.migrate()
            mark_servers_stopped(records)
            store.prepare()
            for key in keys:
                store.upload(backup.store.root / key, key)
            missing = sorted(name for name in artifacts_in_use(records) if read_manifest(store, name) is None)
            copying.load(records, platform.db)
    return Restored(
        installation=index.installation,
        submissions=index.submissions,
        artifacts=index.artifacts,
        missing_artifacts=missing,
    )


def _verified(backup: BackupFolder, artifact: str) -> list[str]:
    """The names of its files."""
    try:
        fetch(backup.store, artifact, backup.store.root)
    except TiltyardError as error:
        raise InputError(f"the backup is damaged: {error}") from None
    except ValueError:
        raise InputError(f"the backup is damaged: the manifest of {artifact} is not valid") from None
    return manifest.names if (manifest := read_manifest(backup.store, artifact)) else []
