"""A checkpoint's tensors as the unquantized model names them, read and expanded one at a time."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from tiltyard.submission.source import CONV1D_FAMILIES

Edit = Callable[[str, torch.Tensor], torch.Tensor]

_PACKED_PARTS = ("weight_packed", "weight_scale", "weight_zero_point", "weight_shape", "weight_g_idx")


def open_shard(path: Path) -> Any:
    # Not mapped: a map's pages count as this process's memory, and a file larger than the machine's cannot be mapped.
    return safe_open(path, "pt", backend="pread")


class Weights:
    def __init__(
        self,
        config: Mapping[str, Any],
        files: Mapping[str, str],
        locate: Callable[[str], Path],
        stored_as: Mapping[str, str] | None = None,
        edit: Edit | None = None,
    ) -> None:
        """`files` says which safetensors file holds each tensor, and `stored_as` under what name, if another.

        `locate` may wait for that file to arrive. `edit` changes each tensor as it is read.
        """
        self._files, self._locate, self._stored_as, self._edit = files, locate, stored_as or {}, edit
        self._open = lru_cache(maxsize=2)(open_shard)  # parsing a header takes longer than reading a small tensor
        self._is_conv1d = config["model_type"] in CONV1D_FAMILIES
        quantization = config.get("quantization_config")
        scaled = [name.removesuffix(".weight_scale") for name in files if name.endswith(".weight_scale")]
        self._schemes = _schemes(quantization, scaled) if quantization else {}
        parts = {f"{layer}.{part}" for layer in self._schemes for part in _PACKED_PARTS}
        self.names = sorted(files.keys() - parts | {f"{layer}.weight" for layer in self._schemes})

    @classmethod
    def in_folder(cls, config: Mapping[str, Any], folder: Path) -> "Weights":
        files: dict[str, str] = {}
        for path in folder.glob("*.safetensors"):
            with open_shard(path) as shard:
                files |= dict.fromkeys(shard.keys(), path.name)
        return cls(config, files, folder.joinpath)

    def __getitem__(self, name: str) -> torch.Tensor:
        layer, _, part = name.rpartition(".")
        return self._expanded(layer) if part == "weight" and layer in self._schemes else self._stored(name)

    def deferred(self, name: str) -> "_Deferred":
        return _Deferred(self, name)

    def input_quantization(self, name: str) -> Any:
        """How an engine with integer or 8-bit float kernels rounds the inputs of this matrix, if it does."""
        scheme = self._schemes.get(name.removesuffix(".weight"))
        return scheme and scheme.input_activations

    def int8_scale(self, layer: str) -> torch.Tensor | None:
        """Each output's scale, if the layer's weights are 8-bit integers times that."""
        scheme = self._schemes.get(layer)
        return self._stored(f"{layer}.weight_scale").float().flatten() if scheme and _is_int8_by_row(scheme) else None

    def _stored(self, name: str) -> torch.Tensor:
        tensor = self._open(self._locate(self._files[name])).get_tensor(self._stored_as.get(name, name))
        return self._edit(name, tensor) if self._edit else tensor

    def _expanded(self, layer: str) -> torch.Tensor:
        from compressed_tensors.compressors import BaseCompressor

        scheme = self._schemes[layer]
        parts = {
            part: self._stored(f"{layer}.{part}")
            for part in ("weight", *_PACKED_PARTS)
            if f"{layer}.{part}" in self._files
        }
        scale = parts["weight_scale"] = parts["weight_scale"].float()
        if "weight_packed" in parts and _is_int8_by_row(scheme):
            # Whole bytes, offset by 128. The library's unpacking of any width takes five times as long.
            weight = (
                parts["weight_packed"].view(torch.uint8)[:, : parts["weight_shape"][1]].float().sub_(128).mul_(scale)
            )
        else:
            weight = BaseCompressor.get_value_from_registry(scheme.format).decompress(parts, scheme)["weight"]
        return weight.T.contiguous() if self._is_conv1d and "weight_packed" in parts else weight


class _Deferred:
    """transformers takes a checkpoint's tensors by slicing them, and so holds only those that it is placing."""

    def __init__(self, weights: Weights, name: str) -> None:
        self._weights, self._name = weights, name

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self._weights[self._name][index]


def _is_int8_by_row(scheme: Any) -> bool:
    rounding = scheme.weights
    return (rounding.num_bits, rounding.type, rounding.strategy, rounding.symmetric) == (8, "int", "channel", True)


def _schemes(quantization: Mapping[str, Any], layers: list[str]) -> dict[str, Any]:
    from compressed_tensors.quantization import QuantizationConfig  # slow, and an unquantized model needs none of it
    from compressed_tensors.utils.match import match_name

    config = QuantizationConfig.model_validate(quantization)
    groups = [
        group.model_copy(update={"format": group.format or config.format}) for group in config.config_groups.values()
    ]

    def scheme_of(layer: str) -> Any:
        named = (group for group in groups if any(match_name(layer, target) for target in group.targets))
        return next(named, None) or next((group for group in groups if "Linear" in group.targets), groups[0])

    return {layer: scheme_of(layer) for layer in layers}
