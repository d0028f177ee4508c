"""Puts a backup into an empty installation. The records go in last and at once, so a failed restore can be repeated."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from tiltyard.admin import copying
from tiltyard.admin.backup_folder import BackupFolder, artifacts_in_use, learned_judges
from tiltyard.artifacts.checkpoint import fetch, read_manifest
from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError, TiltyardError
from tiltyard.judges.learned.stored import LostJudge, read_head
from tiltyard.pipeline.deployments.revive import mark_servers_stopped
from tiltyard.pipeline.platform import Platform
from tiltyard.records import tables
from tiltyard.settings import SETTINGS_FILE, load_settings
from tiltyard.submission.votes.judge_names import learned_artifact
from tiltyard.text_files import read_text
from tiltyard.whole_file import write_whole


class Restored(BaseModel, frozen=True):
    installation: str
    original_installation: str
    submissions: int
    artifacts: list[str]
    missing_artifacts: list[str]  # in use by a record, but in neither the backup nor the store


@contextmanager
def with_its_settings(path: Path, platform: Platform) -> Iterator[Platform]:
    """A home without settings gets the backup's. Under the defaults, a sweep could remove what the original kept."""
    saved, own = path / SETTINGS_FILE, platform.settings.home / SETTINGS_FILE
    if own.exists() or not saved.exists():
        yield platform
        return
    own.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(own, read_text(saved, limit_bytes=1_000_000))
    try:
        yield Platform(load_settings())
    except BaseException:
        own.unlink()  # a restore that is refused must leave the home as it was
        raise


def restore(platform: Platform, path: Path, *, take_over: bool = False) -> Restored:
    """`platform` gets another installation id, so it must not have opened its store yet.

    An installation removes whatever has its id and no claim. So the copy's id is new, unless it is to `take_over`.
    """
    backup = BackupFolder(path)
    index = backup.verified_index()
    platform.db.migrate()
    with platform.db.read() as db:
        copying.require_empty(db)
    for artifact in index.artifacts:
        _verify(backup, artifact)
    installation = index.installation if take_over else _id_of_a_copy(index.installation, platform.db.installation_id())
    store, originals = platform.store_of(installation), platform.store_of(index.installation)

    with tempfile.TemporaryDirectory() as scratch:
        working_copy = shutil.copyfile(backup.records, Path(scratch, backup.records.name))
        with copying.records_file(working_copy) as records:
            records.migrate()
            mark_servers_stopped(records)
            with records.write() as db:
                db.execute(tables.installation.update().values(id=installation))
            store.prepare()
            for artifact in index.artifacts:
                _copy(artifact, backup.store, store)
            absent = sorted(name for name in artifacts_in_use(records) if read_manifest(store, name) is None)
            missing = [name for name in absent if not _copy(name, originals, store)]
            for judge in learned_judges(records):
                if (artifact := learned_artifact(judge)) not in index.artifacts and not _adopt(judge, originals, store):
                    missing.append(artifact)
            copying.load(records, platform.db)
    return Restored(
        installation=installation,
        original_installation=index.installation,
        submissions=index.submissions,
        artifacts=index.artifacts,
        missing_artifacts=missing,
    )


def _id_of_a_copy(original: str, of_the_empty_database: str) -> str:
    """The first part stays, as it salts the digests of an app's users. The second is the same on a second try."""
    return f"{original.partition('_')[0]}_{of_the_empty_database.rpartition('_')[2]}"


def _copy(artifact: str, source: Store, target: Store) -> bool:
    """False if the source lacks it."""
    if (manifest := read_manifest(source, artifact)) is None:
        return False
    in_place = source.local_folder(artifact)
    for name in manifest.names:
        with tempfile.TemporaryDirectory() as scratch:
            if in_place is None:
                source.download(f"{artifact}/{name}", Path(scratch, name))
            target.upload(Path(in_place or scratch, name), f"{artifact}/{name}")
    return True


def _adopt(judge: str, originals: Store, store: Store) -> bool:
    """The backup lacks it either because the store was out of reach, or because it is damaged there."""
    try:
        read_head(originals, judge)
    except LostJudge:
        return False
    return originals.url == store.url or _copy(learned_artifact(judge), originals, store)


def _verify(backup: BackupFolder, artifact: str) -> None:
    try:
        fetch(backup.store, artifact, backup.store.root)
    except TiltyardError as error:
        raise InputError(f"the backup is damaged: {error}") from None
    except ValueError:
        raise InputError(f"the backup is damaged: the manifest of {artifact} is not valid") from None
