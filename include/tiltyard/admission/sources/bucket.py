"""A model below an S3 prefix."""

import hashlib
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, BinaryIO, Literal

from tiltyard.admission.sources.repo import open_remote
from tiltyard.artifacts.s3 import Absent, Denied, S3Prefix, client_from_environment
from tiltyard.errors import InputError, TiltyardError

MAX_FILES = 10_000


class BucketRepo(S3Prefix):
    kind: Literal["hub", "folder", "s3"] = "s3"

    def __init__(self, location: str, revision: str | None = None, client: Any | None = None) -> None:
        super().__init__(location, client or client_from_environment())
        self.location, self._revision = self.url, revision
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=self._root, Delimiter="/", PaginationConfig={"MaxItems": MAX_FILES + 1}
        )
        with self._needing("ListBucket", self._root):
            items = [item for item in pages.search("Contents") if item and item["Key"] != self._root]
        if len(items) > MAX_FILES:
            raise InputError(f"{self.url} holds more than {MAX_FILES} files. Give the prefix of one model.")
        self._listing = {item["Key"].removeprefix(self._root): item for item in items}
        self.files = frozenset(self._listing)
        if not (self.files or self.subfolders):
            raise InputError(f"There are no files directly below {location}. Give the prefix that holds config.json.")

    @property
    def subfolders(self) -> Collection[str]:
        """The first thousand."""
        with self._needing("ListBucket", self._root):
            page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._root, Delimiter="/")
        return [item["Prefix"].removeprefix(self._root).rstrip("/") for item in page.get("CommonPrefixes", [])]

    def open(self, name: str) -> BinaryIO:
        return open_remote(partial(self._read_range, name))

    def pin(self, names: Sequence[str]) -> str:
        """A hash of the files' ETags, which change with their content, so that nothing has to be downloaded."""
        tags = (f"{name}\0{self._listing.get(name, {}).get('ETag')}\0" for name in sorted(names))
        revision = hashlib.sha256("".join(tags).encode()).hexdigest()
        if self._revision not in (None, revision):
            raise InputError(
                f"The revision of an S3 prefix is a hash of its content, and that of {self.location} is not "
                f"{self._revision}. Leave the revision out to use the files as they are now."
            )
        return revision

    def _read_range(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        key, size = self._name(name), self._listing[name]["Size"]
        if start >= size:
            return b"", size
        with self._needing("GetObject", key):
            answer = self._client.get_object(Bucket=self._bucket, Key=key, Range=f"bytes={start}-{start + length - 1}")
            return answer["Body"].read(), size

    def _error(self, permission: str, name: str, answer: dict[str, str], status: int) -> TiltyardError:
        if isinstance(error := super()._error(permission, name, answer, status), Absent | Denied):
            return InputError(f"{error}. Check the address, and that the platform's role may read it.")
        return error
