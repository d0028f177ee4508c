"""A store below an S3 prefix. It needs no right outside that prefix."""

import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import boto3
from botocore import exceptions as aws
from botocore.config import Config
from s3transfer.exceptions import RetriesExceededError
from s3transfer.manager import TransferConfig, TransferManager

from tiltyard.artifacts.store import StoredFile, checked_key
from tiltyard.errors import InputError, TiltyardError, TransientError

log = logging.getLogger(__name__)

PART_BYTES = 16 * 2**20
TRANSFER = TransferConfig(multipart_threshold=PART_BYTES, multipart_chunksize=PART_BYTES, max_request_concurrency=8)
# The pool has room for the parts of four files at once.
CLIENT_CONFIG = Config(max_pool_connections=32, connect_timeout=10, retries={"mode": "standard", "max_attempts": 4})

_PARALLEL_DELETES = 8
_URL = re.compile(r"s3://(?P<bucket>[\w.-]{3,255})(?P<root>(/(?!\.\.?(/|$))[^/]+)*)/?", re.ASCII)
# An answer to HEAD has no body, so its code is the bare status.
_ABSENT = {"NoSuchKey", "NoSuchBucket", "NoSuchUpload", "404"}
_DENIED = {"AccessDenied", "403"}
_PASSING = {"InternalError", "ServiceUnavailable", "SlowDown", "RequestTimeout", "OperationAborted", "ExpiredToken"}
_OUTAGES = (
    aws.ConnectionError,
    aws.HTTPClientError,
    aws.IncompleteReadError,
    aws.FlexibleChecksumError,
    aws.CredentialRetrievalError,
    RetriesExceededError,
)


class Absent(TiltyardError):
    pass


class Denied(TiltyardError):
    pass


def client_from_environment() -> Any:
    try:
        return boto3.Session().client("s3", config=CLIENT_CONFIG)
    except (ValueError, aws.BotoCoreError) as error:
        raise InputError(f"the AWS_* variables do not make an S3 client: {error}") from None


class S3Prefix:
    """What a store and a model's source share: the address, downloads, and errors in plain words."""

    def __init__(self, url: str, client: Any) -> None:
        if not (parts := _URL.fullmatch(url)):
            raise InputError(f"{url!r} is not of the form s3://BUCKET/PREFIX")
        self.url = url.rstrip("/")
        self._client = client
        self._bucket = parts["bucket"]
        self._root = f"{parts['root']}/".removeprefix("/")

    def download(self, key: str, path: Path) -> None:
        name = self._name(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._needing("GetObject", name), TransferManager(self._client, TRANSFER) as transfers:
            transfers.download(self._bucket, name, str(path)).result()

    def _name(self, key: str) -> str:
        return self._root + checked_key(key)

    @contextmanager
    def _needing(self, permission: str, name: str) -> Iterator[None]:
        try:
            yield
        except aws.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            raise self._error(permission, name, error.response.get("Error", {}), status) from None
        except _OUTAGES as error:
            raise TransientError(f"S3 did not complete a request for s3://{self._bucket}/{name}: {error}") from None
        except aws.NoCredentialsError:
            raise TiltyardError(f"no credentials for {self.url}: give it keys or a workload identity") from None
        except aws.BotoCoreError as error:
            raise TiltyardError(f"cannot use {self.url}: {error}") from None

    def _error(self, permission: str, name: str, answer: dict[str, str], status: int) -> TiltyardError:
        code, where = answer.get("Code"), f"s3://{self._bucket}/{name}"
        cause = f"{code}: {answer.get('Message')}"
        if code in _ABSENT:
            return Absent(f"{where} is missing ({cause})")
        if code in _DENIED:
            return Denied(f"access to {where} was denied: it needs the permission s3:{permission} ({cause})")
        if code in _PASSING or status == 429 or status >= 500:
            return TransientError(f"S3 failed at {where} ({cause})")
        return TiltyardError(f"S3 refused {permission} at {where} ({cause})")


class S3Store(S3Prefix):
    def prepare(self) -> None:
        # HeadBucket would need the right to list the whole bucket.
        with suppress(Absent):
            self._first_name(self._root)
            return
        region = self._client.meta.region_name
        # S3 refuses its default region by name.
        named = region not in (None, "us-east-1", "aws-global")
        place = {"CreateBucketConfiguration": {"LocationConstraint": region}} if named else {}
        with self._needing("CreateBucket", ""), suppress(self._client.exceptions.BucketAlreadyOwnedByYou):
            self._client.create_bucket(Bucket=self._bucket, **place)

    def read(self, key: str) -> bytes | None:
        name = self._name(key)
        try:
            with self._needing("GetObject", name):
                return self._client.get_object(Bucket=self._bucket, Key=name)["Body"].read()
        except Absent:
            return None
        except Denied:
            # S3 may answer "denied" for an absent key when the role cannot list the whole bucket.
            if self._first_name(name) == name:
                raise
            return None

    def write(self, key: str, content: bytes) -> None:
        name = self._name(key)
        with self._needing("PutObject", name):
            self._client.put_object(Bucket=self._bucket, Key=name, Body=content)

    def upload(self, path: Path, key: str) -> None:
        name = self._name(key)
        with self._needing("PutObject", name), TransferManager(self._client, TRANSFER) as transfers:
            transfers.upload(str(path), self._bucket, name).result()

    def files(self, prefix: str) -> Iterator[StoredFile]:
        for page in self._pages(f"{self._name(prefix)}/"):
            for item in page:
                if not item["Key"].endswith("/"):  # a console's marker for a folder
                    yield StoredFile(item["Key"].removeprefix(self._root), item["Size"], item["LastModified"])

    def delete(self, prefix: str) -> None:
        folder = f"{self._name(prefix)}/"
        self._abort_uploads(folder)
        # One request a key. For a batch, some services want a Content-MD5 that boto3 no longer sends, and others a
        # right to the whole bucket.
        with ThreadPoolExecutor(_PARALLEL_DELETES) as pool:
            for page in self._pages(folder):
                list(pool.map(self._delete_one, [item["Key"] for item in page]))

    def local_folder(self, prefix: str) -> None:
        return None

    def _first_name(self, start: str) -> str | None:
        with self._needing("ListBucket", start):
            found = self._client.list_objects_v2(Bucket=self._bucket, Prefix=start, MaxKeys=1)
        return next((item["Key"] for item in found.get("Contents", [])), None)

    def _pages(self, folder: str) -> Iterator[list[dict[str, Any]]]:
        with suppress(Absent), self._needing("ListBucket", folder):
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=folder):
                if page.get("Contents"):
                    yield page["Contents"]

    def _delete_one(self, name: str) -> None:
        with suppress(Absent), self._needing("DeleteObject", name):
            self._client.delete_object(Bucket=self._bucket, Key=name)

    def _abort_uploads(self, folder: str) -> None:
        """The parts that a killed upload leaves are billed, but no listing of keys shows them."""
        pages = self._client.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket, Prefix=folder)
        try:
            with suppress(Absent), self._needing("ListBucketMultipartUploads", folder):
                for upload in filter(None, pages.search("Uploads")):
                    name = upload["Key"]
                    with suppress(Absent), self._needing("AbortMultipartUpload", name):
                        self._client.abort_multipart_upload(Bucket=self._bucket, Key=name, UploadId=upload["UploadId"])
        except Denied as error:
            # The right to list uploads covers the whole bucket, so a role may well lack it.
            log.debug("Leaving unfinished uploads to the bucket's lifecycle rule: %s", error)
