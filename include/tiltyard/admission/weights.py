"""Which files hold the weights, and what is in them."""

import io
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath

from tiltyard.admission.sources.repo import Repo, read_json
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
class WeightFiles:
    files: list[str]
    size: int
    shapes: Shapes


def refuse_other_formats(repo: Repo) -> None:
    """An adapter or a GGUF file lacks nearly everything, and one message serves better than a list."""
    if not repo.files.isdisjoint(ENTRY_POINTS):
        return
    if "adapter_config.json" in repo.files:
        raise InputError(
            f"{repo.location} holds only an adapter, where a whole model is needed. Merge it into its base model "
            "(PEFT's merge_and_unload) and submit the result."
        )
    if any(name.lower().endswith(".gguf") for name in repo.files):
        raise InputError(
            f"{repo.location} holds only GGUF weights, the format of llama.cpp. "
            "Submit the source repo that they were converted from."
        )
    if subfolders := repo.subfolders:
        remedy = "Upload the files of one to the top level" if repo.kind == "hub" else "Submit one of those"
        raise InputError(f"{repo.location} has no weights at its top level, but has {name_some(subfolders)}. {remedy}.")


def read_weights(repo: Repo) -> WeightFiles:
    entry = next((name for name in ENTRY_POINTS if name in repo.files), None)
    if entry is None:
        raise InputError(
            f"{repo.location} has no weights: no model.safetensors, pytorch_model.bin or index of shards. "
            "Save the model there with save_pretrained."
        )
    _refuse_rival_weights(repo, entry)
    index = _read_index(repo, entry) if entry.endswith(".json") else {}
    files = sorted(set(index.values())) or [entry]

    def read_header(name: str) -> tuple[Shapes, int]:
        with repo.open(name) as stream:
            return read_shapes(stream, name), stream.seek(0, io.SEEK_END)

    with ThreadPoolExecutor(PARALLEL_HEADERS) as pool:
        headers = list(pool.map(read_header, files))
    shapes = {name: shape for file_shapes, _ in headers for name, shape in file_shapes.items()}
    counts = Counter(name for file_shapes, _ in headers for name in file_shapes)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"Several shards hold {name_some(repeated)}. Save the model again, in an empty folder.")
    if not shapes:
        raise InputError(f"{entry} holds no tensors. Save the model again with save_pretrained.")
    if absent := index.keys() - shapes.keys():
        raise InputError(f"{entry} lists tensors that no shard holds: {name_some(absent)}. Save the model again.")
    return WeightFiles(files, sum(size for _, size in headers), shapes)


def _refuse_rival_weights(repo: Repo, entry: str) -> None:
    """Saving over an earlier model leaves its file where the new one is split, or its shards where it is not."""
    if (index := f"{entry}.index.json") not in repo.files:
        return
    listed = read_json(repo, index).get("weight_map")
    # An index may name the single file, and one whose shards are gone is only a leftover.
    if isinstance(listed, dict) and repo.files & {str(shard) for shard in listed.values()} - {entry}:
        raise InputError(
            f"{repo.location} has both {entry} and the shards of {index}, which may be different models. "
            "Delete the older."
        )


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
