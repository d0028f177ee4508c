"""What an adapter should compute: PEFT's own layers, made from the adapter's own config and tensors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch

from tiltyard.admission.adapters.config import MERGE, AdapterConfig
from tiltyard.admission.adapters.layers import Match
from tiltyard.errors import TiltyardError
from tiltyard.modeling.lora import find_layer
from tiltyard.quantizer.shards import Tensors
from tiltyard.quantizer.streamed_model import DEVICE

_SCALING_KEYS = {"r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern"}


class _Zero(torch.nn.Module):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.new_zeros(())


@contextmanager
def as_peft_would(config: AdapterConfig, match: Match, stored: Tensors, model: torch.nn.Module) -> Iterator[None]:
    """A streamed model finds its weights by their names, so PEFT's layers run beside the model's, not around them."""
    import peft  # late, as only an adapter needs it

    layers = {path: find_layer(model, path) for path in match.layers}
    settings = peft.LoraConfig(target_modules=list(layers), **config.model_dump(include=_SCALING_KEYS))
    peft.inject_adapter_in_model(settings, model, low_cpu_mem_usage=True)
    unused = set(layers)

    def add(
        path: str, update: torch.nn.Module, _: object, inputs: tuple[torch.Tensor], output: torch.Tensor
    ) -> torch.Tensor:
        unused.discard(path)
        return output + update(*inputs)

    for path, layer in layers.items():
        update, names = model.get_submodule(path), match.layers[path]
        model.set_submodule(path, layer)
        update.base_layer = _Zero()
        for matrix, name in ((update.lora_A.default, names.tensor_a), (update.lora_B.default, names.tensor_b)):
            matrix.weight = torch.nn.Parameter(stored[name].to(DEVICE, torch.float32), requires_grad=False)
        layer.register_forward_hook(partial(add, path, update))
    yield
    if unused:
        raise TiltyardError(f"The base never calls its layer {min(unused)!r}, so the adapter would be lost. {MERGE}")
