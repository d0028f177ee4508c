"""A store in a folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path

from tiltyard.artifacts.store import StoredFile, checked_key
from tiltyard.private_files import close_to_others
from tiltyard.whole_file import replacing


class FolderStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)

    def prepare(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        close_to_others(self.root)

    def read(self, key: str) -> bytes | None:
        try:
            return self._path(key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, content: bytes) -> None:
        with self._replacing(key) as draft:
            draft.write_bytes(content)

    def upload(self, path: Path, key: str) -> None:
        with self._replacing(key) as draft:
            shutil.copyfile(path, draft)

    def download(self, key: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self._path(key), path)

    def files(self, prefix: str) -> Iterator[StoredFile]:
        for folder, _, names in os.walk(self._path(prefix)):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    stat = path.stat()
                    modified = datetime.fromtimestamp(stat.st_mtime, UTC)
                    yield StoredFile(path.relative_to(self.root).as_posix(), stat.st_size, modified)

    def delete(self, prefix: str) -> None:
        folder = self._path(prefix)
        # A second remover may take files from under this one, so go on until the folder is gone.
        while folder.exists():
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)

    def local_folder(self, prefix: str) -> Path:
        return self._path(prefix)

    def _path(self, key: str) -> Path:
        return self.root / checked_key(key)

    def _replacing(self, key: str) -> AbstractContextManager[Path]:
        target = self._path(key)
        target.parent.mkdir(parents=True, exist_ok=True)
        return replacing(target)
