"""A checkpoint in a store: its files, and a manifest of their checksums that is written last."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tiltyard.artifacts.store import Store, checked_key
from tiltyard.errors import TiltyardError

MANIFEST = "tiltyard-manifest.json"
FORMAT_VERSION = 1
PARALLEL_FILES = 4


class ManifestFile(BaseModel, frozen=True):
    name: str
    size: int
    sha256: str


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    files: list[ManifestFile]
    details: dict[str, Any] = {}  # how the checkpoint was made

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def names(self) -> list[str]:
        """In the order to copy them in: its own is last, so that a partial copy has no manifest."""
        return [*(file.name for file in self.files), MANIFEST]


def read_manifest(store: Store, artifact: str) -> Manifest | None:
    """None until the artifact is whole."""
    content = store.read(f"{artifact}/{MANIFEST}")
    manifest = None if content is None else Manifest.model_validate_json(content)
    if manifest and manifest.format_version > FORMAT_VERSION:
        raise TiltyardError(f"artifact {artifact} comes from a newer Tiltyard; upgrade this one")
    return manifest


def add_file(store: Store, artifact: str, path: Path, name: str) -> ManifestFile:
    store.upload(path, f"{artifact}/{name}")
    return ManifestFile(name=name, size=path.stat().st_size, sha256=sha256(path))


def seal(store: Store, artifact: str, files: Iterable[ManifestFile], details: dict[str, Any]) -> Manifest:
    """Publish the artifact. No server accepts it before this."""
    manifest = Manifest(files=sorted(files, key=lambda file: file.name), details=details)
    store.write(f"{artifact}/{MANIFEST}", manifest.model_dump_json(indent=1).encode())
    return manifest


def fetch(store: Store, artifact: str, scratch: Path) -> Path:
    """A folder that holds the verified checkpoint: in place when the store is a folder, else below `scratch`."""
    manifest = read_manifest(store, artifact)
    if manifest is None:
        raise TiltyardError(f"artifact {artifact} is missing or incomplete: it has no manifest")
    in_place = store.local_folder(artifact)
    folder = in_place or scratch / artifact

    def fetch_file(file: ManifestFile) -> None:
        path = folder / checked_key(file.name)
        if _matches(path, file):
            return
        if in_place is None:
            store.download(f"{artifact}/{file.name}", path)
            if _matches(path, file):
                return
        raise TiltyardError(f"artifact {artifact} is damaged: {file.name} is missing or fails its checksum")

    with ThreadPoolExecutor(PARALLEL_FILES) as pool:
        list(pool.map(fetch_file, manifest.files))
    return folder


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _matches(path: Path, file: ManifestFile) -> bool:
    return path.is_file() and path.stat().st_size == file.size and sha256(path) == file.sha256
