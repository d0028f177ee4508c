"""A model below an S3 prefix."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, Literal

from tiltyard.admission.sources.remote_file import open_remote
from tiltyard.artifacts.s3 import Absent, Denied, client_from_environment
from tiltyard.artifacts.s3_source import S3Source
from tiltyard.errors import InputError


class BucketRepo:
    kind: Literal["hub", "folder", "s3"] = "s3"

    def __init__(self, location: str, revision: str | None, client: Any | None) -> None:
        self._source, self._revision = S3Source(location, client or client_from_environment()), revision
        self.location = self._source.url
        with _as_refusal():
            self.files = frozenset(self._source.listing)
        if not (self.files or self.subfolders):
            raise InputError(f"There are no files directly below {location}. Give the prefix that holds config.json.")

    @property
    def subfolders(self) -> Collection[str]:
        with _as_refusal():
            return self._source.subfolders()

    def open(self, name: str) -> BinaryIO:
        return open_remote(partial(self._read_range, name))

    def pin(self, names: Sequence[str]) -> str:
        revision = self._source.revision(names)
        if self._revision not in (None, revision):
            raise InputError(
                f"The revision of an S3 prefix is a hash of its content, and that of {self.location} is not "
                f"{self._revision}. Leave the revision out to use the files as they are now."
            )
        return revision

    def _read_range(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        with _as_refusal():
            return self._source.read_range(name, start, length)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except (Absent, Denied) as error:
        raise InputError(f"{error}. Check the address, and that the platform's role may read it.") from None
