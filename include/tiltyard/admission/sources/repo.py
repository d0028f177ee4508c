"""What admission needs from a place where a model is kept, and how it reads the files there."""

import io
import json
from collections.abc import Callable, Collection, Sequence
from typing import Any, BinaryIO, Literal, Protocol

from tiltyard.errors import InputError

MAX_JSON_BYTES = 32 * 2**20
MODEL_CONFIGS = ("config.json", "adapter_config.json")
READ_AHEAD_BYTES = 128 * 2**10  # most tensor headers come in one request

ReadRange = Callable[[int, int], tuple[bytes, int]]  # from a start and a length to the bytes and the file's size


class Repo(Protocol):
    """Raises InputError for what the submitter can mend, and TransientError for an outage."""

    kind: Literal["hub", "folder", "s3"]
    location: str
    files: frozenset[str]  # the top level only, so no name in it can lead out of the repo

    @property
    def subfolders(self) -> Collection[str]:
        """Those that may hold a model."""

    def open(self, name: str) -> BinaryIO:
        """A seekable stream that fetches only what is read."""

    def pin(self, names: Sequence[str]) -> str:
        """The revision that names the present content of these files."""


def refuse_pointer(name: str, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs."):
        raise InputError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull`, or upload the file.")


def read_bytes(repo: Repo, name: str, limit: int) -> bytes:
    with repo.open(name) as stream:
        content = stream.read(limit + 1)
    if len(content) > limit:
        raise InputError(f"{name} is larger than {limit // 2**20} MiB. Save it again with save_pretrained.")
    refuse_pointer(name, content)
    return content


def read_json(repo: Repo, name: str) -> dict[str, Any]:
    return parse_json(name, read_bytes(repo, name, MAX_JSON_BYTES))


def parse_json(name: str, content: bytes) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON ({error}). Correct it, or save the model again.") from error
    if not isinstance(document, dict):
        raise InputError(f"{name} does not hold a JSON object. Correct it, or save the model again.")
    return document


def open_remote(read_range: ReadRange) -> BinaryIO:
    return io.BufferedReader(_RemoteFile(read_range), READ_AHEAD_BYTES)


class _RemoteFile(io.RawIOBase):
    def __init__(self, read_range: ReadRange) -> None:
        self._read_range, self._position = read_range, 0
        self._head, self._size = read_range(0, READ_AHEAD_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        content = self._head[self._position : self._position + len(buffer)]
        if not content:
            content, _ = self._read_range(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
