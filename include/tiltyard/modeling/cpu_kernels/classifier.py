"""Makes a judge's classifier quicker on a CPU."""

from functools import partial
from typing import Any

import torch

from tiltyard.modeling.cpu_kernels import native
from tiltyard.modeling.hardware import has_bf16

_LEAST_ROUNDED = 10_000_000  # parameters. A smaller model gains nothing from fewer bits
_PACKED_FOR_ROWS = 512
_READ_AT_FIRST_TOKEN = {"BertForSequenceClassification", "DebertaV2ForSequenceClassification"}


def tune_classifier(model: torch.nn.Module) -> None:
    """By the processor's features and not by a timed trial, so that one machine always gives the same scores."""
    skip_unused_distances(model)
    skip_unread_tokens(model)
    if sum(weight.numel() for weight in model.parameters()) < _LEAST_ROUNDED:
        return
    if has_bf16():
        _pack(model.bfloat16())
    elif torch.backends.cpu.get_cpu_capability() == "AVX2" and native.library():  # AVX-512's floats are as quick
        multiply_in_integers(model)


def _pack(model: torch.nn.Module) -> None:
    """Keeps the weights in oneDNN's own order, into which it would otherwise copy them for each product."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.contiguous(), _PACKED_FOR_ROWS)
            layer.forward = partial(_multiply_packed, packed, layer.bias)
            layer.weight = torch.nn.Parameter(layer.weight.new_empty(0))


def _multiply_packed(packed: torch.Tensor, bias: torch.Tensor | None, rows: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def multiply_in_integers(model: torch.nn.Module) -> None:
    """In the blocks alone, where nearly all of the arithmetic is."""
    for path, layer in list(model.named_modules()):
        is_in_block = any(map(str.isdigit, path.split(".")))
        if is_in_block and type(layer) is torch.nn.Linear and layer.in_features % native.LANES == 0:
            model.set_submodule(path, _IntegerLinear(layer))


class _IntegerLinear(torch.nn.Module):
    @torch.no_grad()
    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.forward = native.Fixed16Linear(layer.weight, layer.bias)
        self.weight = layer.weight.new_empty(0)  # some models ask a layer's weight for its type or device


def skip_unread_tokens(model: Any) -> None:
    """The head reads only the first token, so the last layer need not finish the others. No result changes."""
    # DeBERTa may follow its first layer with a convolution, which needs every token.
    if type(model).__name__ in _READ_AT_FIRST_TOKEN and model.config.num_hidden_layers > 1:
        after_attention = model.base_model.encoder.layer[-1].attention.output
        after_attention.register_forward_pre_hook(lambda _, inputs: tuple(states[:, :1] for states in inputs))


def skip_unused_distances(model: torch.nn.Module) -> None:
    """DeBERTa projects 512 distances in each pass, of which a short text uses few. No result changes."""
    from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention

    for layer in model.modules():
        if isinstance(layer, DisentangledSelfAttention) and layer.relative_attention:
            layer.register_forward_pre_hook(partial(_narrow, layer.pos_ebd_size), with_kwargs=True)


def _narrow(widest: int, layer: Any, arguments: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    distances = named["rel_embeddings"]
    if layer.share_att_key:  # the first pass projects them all, and later ones look them up
        layer.pos_query_proj = partial(_look_up, layer.query_proj(distances))
        layer.pos_key_proj = partial(_look_up, layer.key_proj(distances))
        layer.share_att_key = False
    span = layer.pos_ebd_size = min(widest, int(named["relative_pos"].max()) + 1)
    return arguments, named | {"rel_embeddings": _nearest(distances, span)}


def _look_up(projected: torch.Tensor, distances: torch.Tensor) -> torch.Tensor:
    return _nearest(projected, distances.shape[1] // 2)[None]


def _nearest(distances: torch.Tensor, span: int) -> torch.Tensor:
    middle = len(distances) // 2
    return distances[middle - span : middle + span]
