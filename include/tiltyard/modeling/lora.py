"""Adds LoRA adapters to a model's linear layers, each to its own rows of a batch.

An adapter's artifact is in PEFT's format, with one rank and with each layer's scale multiplied into its B matrix.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import torch

from tiltyard.errors import TiltyardError

WEIGHTS_FILE = "adapter_model.safetensors"
ALL_ROWS = slice(None)

_PREFIX, _SUFFIX_A = "base_model.model.", ".lora_A.weight"


def tensor_names(path: str) -> tuple[str, str]:
    return f"{_PREFIX}{path}{_SUFFIX_A}", f"{_PREFIX}{path}.lora_B.weight"


class Adapter:
    def __init__(self, name: str, layers: Mapping[str, tuple[torch.Tensor, torch.Tensor]]) -> None:
        self.name = name
        self.layers = layers  # by path: (inputs, rank) and (rank, outputs)


class LoraHooks:
    """A layer gets its hook with the first adapter that has it, so a model without adapters pays nothing."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._hooked: set[str] = set()
        self._rows: Sequence[tuple[Adapter, slice]] = ()

    def load(self, name: str, tensors: Mapping[str, torch.Tensor], device: str | None = None) -> Adapter:
        """Without a device, each matrix goes where its layer is."""
        layers = {}
        for path in (key.removeprefix(_PREFIX).removesuffix(_SUFFIX_A) for key in tensors if key.endswith(_SUFFIX_A)):
            layer = find_layer(self._model, path)
            down, up = (
                tensors[key].to(device or layer.weight.device, layer.weight.dtype) for key in tensor_names(path)
            )
            layers[path] = down.T.contiguous(), up.T.contiguous()
            if path not in self._hooked:
                layer.register_forward_hook(partial(self._add, path))
                self._hooked.add(path)
        return Adapter(name, layers)

    @contextmanager
    def applying(self, rows: Sequence[tuple[Adapter | None, slice]]) -> Iterator[None]:
        """Rows are the tokens of a forward pass, in order."""
        self._rows = [(adapter, span) for adapter, span in rows if adapter]
        try:
            yield
        finally:
            self._rows = ()

    def _add(self, path: str, _: torch.nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        for adapter, span in self._rows:
            if matrices := adapter.layers.get(path):
                output.view(-1, output.shape[-1])[span].addmm_(
                    inputs[0].flatten(0, -2)[span] @ matrices[0], matrices[1]
                )


def find_layer(model: torch.nn.Module, path: str) -> torch.nn.Module:
    try:
        return model.get_submodule(path)
    except AttributeError:
        raise TiltyardError(f"The adapter is for a layer {path[:200]!r}, which its base does not have.") from None
