"""Makes a judge's classifier quicker on a CPU."""

from functools import partial
from typing import Any

import torch
from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention

from tiltyard.modeling.hardware import has_bf16

_LEAST_HALVED = 10_000_000  # parameters. A smaller model gains nothing from bfloat16


def tune_for_cpu(model: torch.nn.Module) -> None:
    skip_unused_distances(model)
    if has_bf16() and sum(weight.numel() for weight in model.parameters()) > _LEAST_HALVED:
        model.bfloat16()


def skip_unused_distances(model: torch.nn.Module) -> None:
    """DeBERTa scores each token against 512 distances, of which a short text uses few. No result changes."""
    for layer in model.modules():
        if isinstance(layer, DisentangledSelfAttention) and layer.relative_attention:
            layer.register_forward_pre_hook(partial(_narrow, layer.pos_ebd_size), with_kwargs=True)


def _narrow(widest: int, layer: Any, arguments: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    span = layer.pos_ebd_size = min(widest, int(named["relative_pos"].max()) + 1)
    return arguments, named | {"rel_embeddings": named["rel_embeddings"][widest - span : widest + span]}
