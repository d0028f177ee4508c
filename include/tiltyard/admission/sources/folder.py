"""A model in a folder on this machine."""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

from tiltyard.admission.sources.repo import MODEL_CONFIGS
from tiltyard.admission.sources.roots import Roots, is_allowed
from tiltyard.errors import InputError

# Pieces are hashed apart so that one large file can use every core. Changing the size changes every revision.
PIECE_BYTES = 16 * 2**20
MAX_THREADS = 8


class FolderRepo:
    kind: Literal["hub", "folder", "s3"] = "folder"

    def __init__(self, location: str, revision: str | None, roots: Roots, hashed: bool = True) -> None:
        self._revision, self._roots, self._hashed = revision, roots, hashed
        self._folder = Path(os.path.realpath(location))
        self.location = str(self._folder)
        with self._reading():
            if not self._folder.is_dir():
                raise InputError(
                    f"{location} is not a folder. Give the folder that holds config.json, or a hub repo as owner/name."
                )
            # A link that leaves the roots is listed whatever it points at, and refused when it is used.
            paths = [path for path in self._folder.iterdir() if not is_allowed(path, roots) or path.is_file()]
        self.files = frozenset(path.name for path in paths)

    @property
    def subfolders(self) -> Collection[str]:
        configs = (path for name in MODEL_CONFIGS for path in self._folder.glob(f"*/{name}"))
        return {path.parent.name for path in configs if is_allowed(path, self._roots)}

    def open(self, name: str) -> BinaryIO:
        self._refuse_stray_link(name)
        with self._reading():
            return (self._folder / name).open("rb")

    def pin(self, names: Sequence[str]) -> str:
        for name in names:
            self._refuse_stray_link(name)
        if not self._hashed and self._revision is None:
            return ""
        with self._reading():
            revision = content_hash(self._folder, names)
        if self._revision not in (None, revision):
            raise InputError(
                f"The revision of a folder is the hash of its content, and that of {self.location} is not "
                f"{self._revision}. Leave the revision out to use the folder as it is now."
            )
        return revision

    def _refuse_stray_link(self, name: str) -> None:
        if not is_allowed(self._folder / name, self._roots):
            raise InputError(f"{name} is a link that leads out of the accepted folders. Replace it with a copy.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"{error.filename or self.location} cannot be read ({error.strerror}). "
                "Check the path, and that the platform's user may read it."
            ) from error


def content_hash(folder: Path, names: Iterable[str]) -> str:
    """The revision of a folder: a hash of every byte of the files that are used."""
    total = hashlib.sha256()
    pieces: list[tuple[Path, int]] = []
    for name in sorted(names):
        size = (folder / name).stat().st_size
        total.update(f"{name}\0{size}\0".encode())
        pieces += [(folder / name, start) for start in range(0, size, PIECE_BYTES)]
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        for digest in pool.map(lambda piece: _hash_piece(*piece), pieces):
            total.update(digest)
    return total.hexdigest()


def _hash_piece(path: Path, start: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(start)
        return hashlib.sha256(stream.read(PIECE_BYTES)).digest()
