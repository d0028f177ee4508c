"""Reading and writing one file of weights."""

import pickle
import zipfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from tiltyard.admission.tensors import is_buffer
from tiltyard.errors import TiltyardError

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
    # Tied tensors share memory in a pickle, which safetensors does not allow.
    copy = scratch / f"{path.name}.safetensors"
    save_shard({name: tensor.detach().clone() for name, tensor in state.items()}, copy)
    return copy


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
