"""Hands the decoder layers of a model of Llama's shape to native_layers.c, whose structs these repeat."""

import math
from collections.abc import Sequence
from ctypes import POINTER, Array, Structure, byref, c_float, c_long, c_void_p, pointer
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from tiltyard.modeling.cpu_kernels import native
from tiltyard.modeling.cpu_kernels.linear import TunedLinear
from tiltyard.modeling.lora import Adapter

# Add a family only together with its case in test_native_layers.py.
_FAMILIES = frozenset({"llama", "mistral", "qwen2", "qwen3"})
_PROJECTIONS = (
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
)
_VECTOR = 16  # floats in the widest. torch aligns a tensor to as many
_NORMS = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")


class _Layer(Structure):
    _fields_ = (
        ("projections", POINTER(native.CLinear) * len(_PROJECTIONS)),
        ("norms", POINTER(native.CNorm) * len(_NORMS)),
    )


class _Lora(Structure):
    _fields_ = (("down", c_void_p), ("up", c_void_p), ("rank", c_long))


class _Request(Structure):
    _fields_ = (
        ("caches", POINTER(c_void_p)),
        ("owners", c_void_p),
        ("loras", POINTER(_Lora)),
        *((name, c_long) for name in ("first_row", "tokens", "filled", "capacity")),
    )


class _Pass(Structure):
    _fields_ = (
        ("layers", POINTER(_Layer)),
        ("requests", POINTER(_Request)),
        *((name, c_void_p) for name in ("cos", "sin")),
        *((name, c_long) for name in ("layer_count", "request_count", "rows", "head_size")),
        ("scale", c_float),
    )


class Request(NamedTuple):
    """Its rows in a forward pass, with its cache as `native.attend` takes it."""

    tokens: int
    caches: Sequence[torch.Tensor]  # one for each layer
    owners: torch.Tensor
    filled: int
    adapter: Adapter | None


def fits(model: torch.nn.Module) -> bool:
    config = model.config
    if config.model_type not in _FAMILIES or config.hidden_act != "silu":
        return False
    widths = (config.intermediate_size, model.base_model.layers[0].self_attn.head_dim)
    return not any(width % native.LANES for width in widths) and all(
        _is_native(module)
        for path, module in model.base_model.layers.named_modules()
        if path.endswith((*_PROJECTIONS, *_NORMS))
    )


def _is_native(module: torch.nn.Module) -> bool:
    return isinstance(module, native.RmsNorm) or (isinstance(module, TunedLinear) and module.native is not None)


class NativeLayers:
    def __init__(self, model: torch.nn.Module) -> None:
        self._base, layers = model.base_model, model.base_model.layers
        self._projections: dict[str, native.CLinear] = {
            (path := f"{model.base_model_prefix}.layers.{number}.{name}"): model.get_submodule(path).native.struct
            for number in range(len(layers))
            for name in _PROJECTIONS
        }
        self._layers = (_Layer * len(layers))(*map(_layer, layers))
        self._head_size, self._scale = layers[0].self_attn.head_dim, layers[0].self_attn.scaling
        self._widest = math.ceil(max(each.outputs for each in self._projections.values()) / _VECTOR) * _VECTOR
        self._loras: WeakKeyDictionary[Adapter, Array[_Lora]] = WeakKeyDictionary()
        self.count = len(layers)
        self.no_keys = torch.empty(1, model.config.num_key_value_heads, 0, self._head_size)

    def __call__(
        self, ids: torch.Tensor, positions: torch.Tensor, requests: Sequence[Request], keep: int
    ) -> torch.Tensor:
        """The last `keep` hidden states, before the last norm. The requests' caches gain their keys and values."""
        hidden = self._base.embed_tokens(ids)
        cos, sin = (each.contiguous() for each in self._base.rotary_emb(hidden, positions))
        *firsts, rows = accumulate((request.tokens for request in requests), initial=0)
        assert cos.shape == (*ids.shape, self._head_size) and ids.numel() == rows and hidden.dtype is torch.float32
        assert keep == rows or (0 < keep < rows and len(requests) == 1)
        structs = (_Request * len(requests))(*map(self._request, requests, firsts))
        sizes = self.count, len(requests), rows, self._head_size
        whole = _Pass(self._layers, structs, cos.data_ptr(), sin.data_ptr(), *sizes, self._scale)
        scratch = torch.empty(3, rows, self._widest)
        native.required().run_layers(byref(whole), hidden.data_ptr(), keep, scratch.data_ptr(), self._widest)
        return hidden[:, -keep:]

    def _request(self, request: Request, first_row: int) -> _Request:
        tokens, caches, owners, filled, adapter = request
        assert filled + tokens + native.LANES <= len(owners) == caches[0].shape[3] and len(caches) == self.count
        if adapter and adapter not in self._loras:
            self._loras[adapter] = (_Lora * len(self._projections))(
                *(self._lora(adapter, p) for p in self._projections)
            )
        addresses = (c_void_p * self.count)(*(cache.data_ptr() for cache in caches))
        loras = self._loras[adapter] if adapter else None
        return _Request(addresses, owners.data_ptr(), loras, first_row, tokens, filled, len(owners))

    def _lora(self, adapter: Adapter, path: str) -> _Lora:
        if path not in adapter.layers:
            return _Lora()
        (down, up), linear = adapter.layers[path], self._projections[path]
        assert down.shape == (linear.inputs, len(up)) and up.shape[1] == linear.outputs
        return _Lora(down.data_ptr(), up.data_ptr(), len(up))


def _layer(layer: torch.nn.Module) -> _Layer:
    modules = dict(layer.named_modules())
    return _Layer(
        tuple(pointer(modules[name].native.struct) for name in _PROJECTIONS),
        tuple(pointer(modules[name].struct) for name in _NORMS if name in modules),
    )
