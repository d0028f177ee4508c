"""Reading a model that someone has put below an S3 prefix."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from tiltyard.artifacts.s3 import S3Store
from tiltyard.errors import InputError

MAX_FILES = 10_000


class S3Source(S3Store):
    @cached_property
    def listing(self) -> dict[str, dict[str, Any]]:
        """The files directly below the prefix, by name."""
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=self._root, Delimiter="/", PaginationConfig={"MaxItems": MAX_FILES + 1}
        )
        with self._needing("ListBucket", self._root):
            items = [item for item in pages.search("Contents") if item and item["Key"] != self._root]
        if len(items) > MAX_FILES:
            raise InputError(f"{self.url} holds more than {MAX_FILES} files. Give the prefix of one model.")
        return {item["Key"].removeprefix(self._root): item for item in items}

    def subfolders(self) -> list[str]:
        """The first thousand."""
        with self._needing("ListBucket", self._root):
            page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._root, Delimiter="/")
        return [item["Prefix"].removeprefix(self._root).rstrip("/") for item in page.get("CommonPrefixes", [])]

    def read_range(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        """The bytes, and the size of the whole file."""
        key, size = self._name(name), self.listing[name]["Size"]
        if start >= size:
            return b"", size
        with self._needing("GetObject", key):
            answer = self._client.get_object(Bucket=self._bucket, Key=key, Range=f"bytes={start}-{start + length - 1}")
            return answer["Body"].read(), size

    def revision(self, names: Iterable[str]) -> str:
        """A hash of the files' ETags, which change with their content, so that nothing has to be downloaded."""
        tags = (f"{name}\0{self.listing.get(name, {}).get('ETag')}\0" for name in sorted(names))
        return hashlib.sha256("".join(tags).encode()).hexdigest()
