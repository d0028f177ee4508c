"""An artifact in the making: written to a folder shard by shard, and uploaded while the next shard is quantized."""

import json
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.checkpoint import ManifestFile
from tiltyard.artifacts.store import Store
from tiltyard.modeling.heap import release_freed_memory
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.quantizer.shards import Tensors, require_finite, save_shard, shard_name, split_into_shards
from tiltyard.quantizer.source_files import SourceFiles

log = logging.getLogger(__name__)


class Draft:
    def __init__(self, folder: Path, upload: Callable[[Path], Future[ManifestFile]]) -> None:
        self.folder = folder
        self._upload = upload
        self._uploads: list[Future[ManifestFile]] = []

    def add_settings(self, files: SourceFiles, config: dict[str, Any]) -> None:
        write_settings(files, config, self.folder)
        if not (self.folder / "tokenizer.json").exists():  # so that no server needs another format's reader
            load_tokenizer(self.folder).backend_tokenizer.save(str(self.folder / "tokenizer.json"))
        for path in sorted(self.folder.iterdir()):
            self._add(path)

    def add_weights(self, files: SourceFiles, convert: Callable[[Tensors], None] | None) -> None:
        shards = split_into_shards(files.file_of, files.shapes)
        count = len(shards)
        weight_map: dict[str, str] = {}
        total_size = 0
        for number, names in enumerate(shards, start=1):
            shard = {name: files.read(name) for name in names}
            require_finite(shard)
            if convert:
                convert(shard)
            path = self.folder / shard_name(number, count)
            save_shard(shard, path)
            weight_map |= dict.fromkeys(shard, path.name)
            total_size += sum(tensor.nbytes for tensor in shard.values())
            del shard  # or two shards would be in memory while the next loads
            release_freed_memory()
            self._add(path)
            log.info("%s shard %d of %d", "Quantized" if convert else "Copied", number, count)
        if count > 1:
            index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
            self._add_json("model.safetensors.index.json", index)

    def uploaded(self) -> list[ManifestFile]:
        return [upload.result() for upload in self._uploads]

    def _add_json(self, name: str, document: dict[str, Any]) -> None:
        (self.folder / name).write_text(json.dumps(document, indent=2, sort_keys=True))
        self._add(self.folder / name)

    def _add(self, path: Path) -> None:
        for upload in self._uploads:
            if upload.done():
                upload.result()  # a failed upload stops the work now, and not at its end
        self._uploads.append(self._upload(path))


def write_settings(files: SourceFiles, config: dict[str, Any], folder: Path) -> None:
    """All but the weights."""
    for name, content in files.settings().items():
        (folder / name).write_bytes(content)
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True))


@contextmanager
def drafting(store: Store, artifact: str, folder: Path) -> Iterator[Draft]:
    """No upload is under way once this is left, so that the caller can remove what was stored."""
    folder.mkdir()
    uploads = ThreadPoolExecutor(1, "upload")
    try:
        yield Draft(folder, lambda path: uploads.submit(checkpoint.add_file, store, artifact, path, path.name))
    finally:
        uploads.shutdown(cancel_futures=True)
