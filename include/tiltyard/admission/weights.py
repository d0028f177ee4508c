"""Which files hold the weights, and what is in them."""

import io
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath

from tiltyard.admission.repo import Repo, read_json
from tiltyard.admission.tensors import Shapes, read_shapes
from tiltyard.errors import InputError

# In the order that transformers prefers. Choosing by name leaves out training_args.bin and consolidated.safetensors.
ENTRY_POINTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
PARALLEL_HEADERS = 8


@dataclass(frozen=True)
class Weights:
    files: list[str]
    size: int
    shapes: Shapes


def refuse_other_formats(repo: Repo) -> None:
    """An adapter or a GGUF file lacks nearly everything, and one message serves better than a list."""
    if not repo.files.isdisjoint(ENTRY_POINTS):
        return
    if "adapter_config.json" in repo.files:
        base = read_json(repo, "adapter_config.json").get("base_model_name_or_path")
        named = f" {base[:200]!r}" if isinstance(base, str) else ""
        raise InputError(
            f"{repo.location} holds only an adapter. Merge it into its base model{named} "
            "(PEFT's merge_and_unload) and submit the result."
        )
    if any(name.lower().endswith(".gguf") for name in repo.files):
        raise InputError(
            f"{repo.location} holds only GGUF weights, the format of llama.cpp. "
            "Submit the source repo that they were converted from."
        )


def read_weights(repo: Repo) -> Weights:
    entry = next((name for name in ENTRY_POINTS if name in repo.files), None)
    if entry is None:
        raise InputError(
            f"{repo.location} has no weights: no model.safetensors, pytorch_model.bin or index of shards. "
            "Save the model there with save_pretrained."
        )
    index = _read_index(repo, entry) if entry.endswith(".json") else {}
    files = sorted(set(index.values())) or [entry]

    def read_header(name: str) -> tuple[Shapes, int]:
        with repo.open(name) as stream:
            return read_shapes(stream, name), stream.seek(0, io.SEEK_END)

    with ThreadPoolExecutor(PARALLEL_HEADERS) as pool:
        headers = list(pool.map(read_header, files))
    shapes = {name: shape for file_shapes, _ in headers for name, shape in file_shapes.items()}
    if not shapes:
        raise InputError(f"{entry} holds no tensors. Save the model again with save_pretrained.")
    if absent := index.keys() - shapes.keys():
        raise InputError(f"{entry} lists tensors that no shard holds: {name_some(absent)}. Save the model again.")
    return Weights(files, sum(size for _, size in headers), shapes)


def _read_index(repo: Repo, name: str) -> dict[str, str]:
    index = read_json(repo, name).get("weight_map")
    if not index or not isinstance(index, dict) or not all(isinstance(shard, str) for shard in index.values()):
        raise InputError(f"{name} has no weight_map of tensors to files. Save the model again with save_pretrained.")
    shards = set(index.values())
    suffix = PurePath(name.removesuffix(".index.json")).suffix
    if odd := {shard for shard in shards if "/" in shard or not shard.isprintable() or not shard.endswith(suffix)}:
        raise InputError(f"{name} may name only {suffix} files beside it, not {name_some(odd)}. Save the model again.")
    if absent := shards - repo.files:
        raise InputError(f"{name} lists shards that are absent: {name_some(absent)}. Upload them.")
    return index


def name_some(names: Collection[str], shown: int = 5) -> str:
    listed = ", ".join(repr(name[:120]) for name in sorted(names)[:shown])
    return listed if len(names) <= shown else f"{listed} and {len(names) - shown} more"
