"""Reading and writing files of weights."""

import math
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import save_file

from tiltyard.admission.tensors import Shapes, is_buffer
from tiltyard.errors import TiltyardError
from tiltyard.submission.plan import SHARD_VALUES

Tensors = dict[str, torch.Tensor]


def as_safetensors(path: Path, scratch: Path) -> Path:
    """The file itself, or a copy of a pickle's tensors."""
    if path.suffix == ".safetensors":
        return path
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise TiltyardError(
            f"{path.name} is damaged, or holds more than tensors. Save the weights again with save_pretrained."
        ) from error
    # The tensors stay in the mapped file. Only tied ones are copied, as safetensors lets no two share memory.
    seen = set()
    for name, tensor in state.items():
        storage = tensor.untyped_storage().data_ptr()
        state[name] = tensor.detach().clone() if storage in seen else tensor.detach()
        seen.add(storage)
    copy = scratch / f"{path.name}.safetensors"
    save_shard(state, copy)
    return copy


def split_into_shards(file_of: Mapping[str, str], shapes: Shapes) -> list[list[str]]:
    """The tensors of each shard, in the order that their files arrive. A shard waits for one file only."""
    shards: list[list[str]] = []
    room = 0
    for name in sorted(file_of, key=lambda name: (file_of[name], name)):
        values = math.prod(shapes[name])
        if not shards or values > room or file_of[name] != file_of[shards[-1][0]]:
            shards.append([])
            room = SHARD_VALUES
        shards[-1].append(name)
        room -= values
    return shards


def save_shard(shard: Tensors, path: Path) -> None:
    save_file({name: tensor.contiguous() for name, tensor in shard.items()}, path, metadata={"format": "pt"})


def shard_name(number: int, count: int) -> str:
    return "model.safetensors" if count == 1 else f"model-{number:05}-of-{count:05}.safetensors"


def require_finite(tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        # An attention mask may rightly hold minus infinity.
        if not tensor.is_floating_point() or tensor.numel() == 0 or is_buffer(name):
            continue
        values = tensor.float() if tensor.element_size() == 1 else tensor  # 8-bit floats have no reductions
        if not all(extreme.isfinite() for extreme in torch.aminmax(values)):
            raise TiltyardError(
                f"The tensor {name[:200]!r} holds NaN or infinite values. Submit a checkpoint from before they arose."
            )
