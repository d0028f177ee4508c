"""The files of a source, at the revision that admission pinned. They download in the background, in order."""

import codecs
import json
import logging
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from tiltyard.admission.adapters.base import Base
from tiltyard.admission.config import parse_config
from tiltyard.admission.layout import served_layout, trusted
from tiltyard.admission.quantized import logical_shapes
from tiltyard.admission.sources.folder import content_hash
from tiltyard.admission.sources.hub import HubCommit, plain_hub_errors, raise_if_rate_limited, waiting_out_rate_limits
from tiltyard.admission.sources.repo import open_remote
from tiltyard.admission.tensors import Shapes, read_shapes
from tiltyard.admission.weights import PARALLEL_HEADERS
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.modeling.weights import Edit, Weights, open_shard
from tiltyard.quantizer.shards import as_safetensors
from tiltyard.submission.source import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceFiles:
    source: Source
    config: dict[str, Any]
    shapes: Shapes
    file_of: dict[str, str]  # by tensor
    path: Callable[[str], Path]  # waits for the file. Weights come as safetensors, whatever they were.
    settings: Callable[[], dict[str, bytes]]  # the other files
    stored_as: dict[str, str] = field(default_factory=dict)  # by tensor, where its file has another name for it
    left_out: Collection[str] = ()
    edit: Edit | None = None  # may give more bits than the tensor is stored in

    def read(self, tensor: str) -> torch.Tensor:
        with open_shard(self.path(self.file_of[tensor])) as shard:
            return self._rounded(tensor, shard.get_tensor(self.stored_as.get(tensor, tensor)))

    def weights(self, *, exact: bool = False) -> Weights:
        return Weights(self.config, self.file_of, self.path, self.stored_as, self.edit if exact else self._rounded)

    def text_model(self) -> "SourceFiles":
        """As admission saw it."""
        layout = served_layout(self.config, self.shapes)
        shapes = {name: self.shapes[stored] for name, stored in layout.stored_as.items()}
        file_of = {name: self.file_of[stored] for name, stored in layout.stored_as.items()}
        return replace(self, shapes=shapes, file_of=file_of, **vars(layout))

    def as_base(self) -> Base:
        config = parse_config(self.config)
        quantization = config.quantization_config
        return Base(config, logical_shapes(self.shapes, quantization) if quantization else self.shapes, self.left_out)

    def _rounded(self, name: str, stored: torch.Tensor) -> torch.Tensor:
        return self.edit(name, stored).to(stored.dtype) if self.edit else stored


@dataclass(frozen=True)
class _Origin:
    download: Callable[[str], Path]
    open: Callable[[str], BinaryIO]  # fetches only what is read


@contextmanager
def source_files(source: Source, scratch: Path, config_file: str = "config.json") -> Iterator[SourceFiles]:
    """Leaving without an error means that all that was read was of the pinned revision."""
    with _origin(source, scratch) as origin:

        def fetch(name: str) -> Path:
            if name not in source.weight_files:
                return origin.download(name)
            if source.kind != "folder":
                log.info("Fetching shard %d of %d", source.weight_files.index(name) + 1, len(source.weight_files))
            return as_safetensors(origin.download(name), scratch)

        def header(name: str) -> Shapes:
            with origin.open(name) as stream:
                return read_shapes(stream, name)

        def settings() -> dict[str, bytes]:
            # transformers cannot read a text file that an editor gave a byte order mark.
            paths = {name: arrivals[name].result() for name in source.other_files}
            return {name: path.read_bytes().removeprefix(codecs.BOM_UTF8) for name, path in paths.items()}

        downloads = ThreadPoolExecutor(1, "download")
        try:
            arrivals = {name: downloads.submit(fetch, name) for name in source.other_files + source.weight_files}
            with ThreadPoolExecutor(PARALLEL_HEADERS) as pool:
                headers = dict(zip(source.weight_files, pool.map(header, source.weight_files), strict=True))
            config = json.loads(arrivals[config_file].result().read_bytes())
            yield SourceFiles(
                source,
                config=trusted(config),
                shapes={tensor: shape for shapes in headers.values() for tensor, shape in shapes.items()},
                file_of={tensor: name for name, shapes in headers.items() for tensor in shapes},
                path=lambda name: arrivals[name].result(),
                settings=settings,
            )
        finally:
            downloads.shutdown(cancel_futures=True)


def _origin(source: Source, scratch: Path) -> AbstractContextManager[_Origin]:
    if source.kind == "hub":
        token = os.environ.get("HF_TOKEN")
        repo = HubCommit(source.location, source.revision, token)
        return nullcontext(
            _Origin(
                lambda name: waiting_out_rate_limits(partial(_download, source, token, name)),
                lambda name: open_remote(lambda *span: waiting_out_rate_limits(partial(repo.read_range, name, *span))),
            )
        )
    return _unchanged_folder(source) if source.kind == "folder" else _unchanged_prefix(source, scratch)


def _download(source: Source, token: str | None, name: str) -> Path:
    try:
        with plain_hub_errors(source.location, source.revision):
            # A token of None would mean this machine's login.
            return Path(hf_hub_download(source.location, name, revision=source.revision, token=token or False))
    except LocalEntryNotFoundError as error:
        raise_if_rate_limited(error.__cause__, source.location)
        raise TransientError(f"The hub could not be reached for {name} of {source.location}.") from error


@contextmanager
def _unchanged_folder(source: Source) -> Iterator[_Origin]:
    folder, names = Path(source.location), source.weight_files + source.other_files
    changed = f"{folder} has changed since it was admitted. Submit it again once nothing writes to it."

    def stamps() -> list[tuple[int, int, int]]:
        return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in ((folder / name).stat() for name in names)]

    try:
        before = stamps()
        if content_hash(folder, names) != source.revision:
            raise TiltyardError(changed)
    except OSError as error:
        raise TiltyardError(f"{error.filename} cannot be read ({error.strerror}): {changed}") from error
    try:
        yield _Origin(folder.joinpath, lambda name: (folder / name).open("rb"))
    finally:  # a change also explains whatever else went wrong
        if not all((folder / name).exists() for name in names) or stamps() != before:
            raise TiltyardError(changed)


@contextmanager
def _unchanged_prefix(source: Source, scratch: Path) -> Iterator[_Origin]:
    from tiltyard.admission.sources.bucket import BucketRepo  # boto3 is slow to import

    def checked_prefix() -> BucketRepo:
        prefix = BucketRepo(source.location)
        if prefix.pin(source.weight_files + source.other_files) != source.revision:
            raise TiltyardError(f"{source.location} has changed since it was admitted. Submit it again.")
        return prefix

    prefix = checked_prefix()

    def download(name: str) -> Path:
        prefix.download(name, scratch / "source" / name)
        return scratch / "source" / name

    yield _Origin(download, prefix.open)
    checked_prefix()
