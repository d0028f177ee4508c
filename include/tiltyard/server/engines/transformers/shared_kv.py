"""Decodes many requests in one forward pass, each against one copy of its prompt's keys and values.

All running candidates are the query tokens of a batch of one, so the linear layers read their weights once a step. Only
attention goes request by request. There a candidate's keys follow the prompt's in the same buffer, and a mask shows
each only the prompt and its own.
"""

from collections import OrderedDict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PretrainedConfig, PreTrainedModel

from tiltyard.modeling import cpu_kernels
from tiltyard.modeling.lora import Adapter, LoraHooks

ATTENTION = "tiltyard_shared_kv"
# Add a family only together with its case in the test of equality with stock transformers.
FAMILIES = frozenset({"gemma", "gpt2", "llama", "mistral", "mixtral", "phi", "qwen2", "qwen3", "qwen3_moe"})
PROMPT = -1  # the owner of the slots that every candidate sees
ROOM_STEP = 512  # slots by which a cache grows, since most replies end long before their limit
MIN_PREFIX_TOKENS = 16  # copying fewer saves nothing
MAX_PREFIXES = 256  # each lookup reads them all


def can_share(config: PretrainedConfig) -> bool:
    # These two kinds of rotary embedding change with the longest position in a batch.
    is_steady = (getattr(config, "rope_parameters", None) or {}).get("rope_type") not in ("dynamic", "longrope")
    return config.model_type in FAMILIES and getattr(config, "sliding_window", None) is None and is_steady


class Cache:
    """One request's keys and values. The prompt's never change, so later requests may copy from them."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.owners = torch.full((capacity + cpu_kernels.LANES,), PROMPT, device=device)
        self.layers: dict[int, torch.Tensor] = {}  # keys and values, stacked
        self.filled = 0
        self.position = 0
        self.adapter: Adapter | None = None

    @property
    def nbytes(self) -> int:
        return sum(layer.nbytes for layer in self.layers.values())

    def make_room(self, tokens: int) -> None:
        """In new buffers, so that the prefix cache keeps those that it counted."""
        if self.filled + tokens + cpu_kernels.LANES > len(self.owners):
            smaller = copy(self)
            self.layers = {}
            added = max(ROOM_STEP, self.filled // 4)
            self.owners = torch.nn.functional.pad(self.owners, (0, added), value=PROMPT)
            self.copy_start(smaller, smaller.filled)

    def copy_start(self, other: "Cache", tokens: int) -> None:
        for layer, stored in other.layers.items():
            self._buffer(layer, stored[0])[..., :tokens, :] = stored[..., :tokens, :]
        self.filled = tokens

    def append(self, layer: int, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Returns the layer's whole buffer."""
        stored = self._buffer(layer, key)
        stored.narrow(3, self.filled, key.shape[2]).copy_(torch.stack((key, value)))
        return stored

    def buffers(self, layers: int, like: torch.Tensor) -> list[torch.Tensor]:
        return [self._buffer(layer, like) for layer in range(layers)]

    def _buffer(self, layer: int, like: torch.Tensor) -> torch.Tensor:
        if layer not in self.layers:
            self.layers[layer] = like.new_empty(2, 1, like.shape[1], len(self.owners), like.shape[-1])
        return self.layers[layer]


@dataclass(frozen=True)
class Part:
    """One request's tokens in a forward pass. Each sees the prompt's and its candidate's slots, up to its own."""

    cache: Cache
    tokens: Sequence[int]
    positions: Sequence[int]
    is_native: bool

    def attend(
        self, layer: int, scale: float, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        cache, stored = self.cache, self.cache.append(layer, key, value)
        if self.is_native and query.shape[-1] % cpu_kernels.LANES == 0:
            return cpu_kernels.attend(query, stored, cache.owners, cache.filled, scale)
        keys, values = stored.narrow(3, 0, cache.filled + len(self.tokens))
        if cache.filled == 0:
            output = scaled_dot_product_attention(query, keys, values, is_causal=True, scale=scale, enable_gqa=True)
        else:
            # Heads that share keys become more queries of one head, so the keys are read once and never copied.
            folded = query.reshape(1, key.shape[1], -1, query.shape[-1])
            mask = self._visible.to(query.device).repeat(query.shape[1] // key.shape[1], 1)
            output = scaled_dot_product_attention(folded, keys, values, attn_mask=mask, scale=scale).reshape(
                query.shape
            )
        return output.transpose(1, 2).contiguous()

    def as_request(self, layers: cpu_kernels.NativeLayers) -> cpu_kernels.Request:
        cache, buffers = self.cache, self.cache.buffers(layers.count, layers.no_keys)
        return cpu_kernels.Request(len(self.tokens), buffers, cache.owners, cache.filled, cache.adapter)

    @cached_property
    def _visible(self) -> torch.Tensor:
        owners = self.cache.owners[: self.cache.filled + len(self.tokens)]
        return ((owners == PROMPT) | (owners == owners[self.cache.filled :, None])).tril(self.cache.filled)


class SharedDecoder:
    def __init__(self, model: PreTrainedModel, prefix_cache_bytes: int, tuned: bool) -> None:
        self.model, self._device = model, model.device
        self._is_native = tuned and self._device.type == "cpu" and cpu_kernels.library() is not None
        self._layers = cpu_kernels.NativeLayers(model) if self._is_native and cpu_kernels.fits(model) else None
        self.lora = LoraHooks(model)
        self.prefixes = PrefixCache(prefix_cache_bytes)

    def prefill(
        self, prompt_ids: Sequence[int], room: int, adapter: Adapter | None = None
    ) -> tuple[Cache, torch.Tensor, int]:
        cache = Cache(len(prompt_ids) + min(room, ROOM_STEP), self._device)
        cache.adapter, owner = adapter, adapter.name if adapter else ""
        earlier, known = self.prefixes.longest(prompt_ids[:-1], owner)  # the last token must run, for its logits
        if earlier:
            cache.copy_start(earlier, known)
        logits = self._forward(
            [Part(cache, prompt_ids[known:], range(known, len(prompt_ids)), self._is_native)], keep=1
        )
        cache.position = len(prompt_ids)
        self.prefixes.add(prompt_ids, copy(cache), cache.nbytes, owner)
        return cache, logits, known

    def step(self, requests: Sequence[tuple[Cache, list[int], list[int]]]) -> Sequence[torch.Tensor]:
        parts = []
        for cache, candidates, tokens in requests:
            cache.make_room(len(tokens))
            cache.owners[cache.filled : cache.filled + len(tokens)] = torch.tensor(candidates)
            parts.append(Part(cache, tokens, [cache.position] * len(tokens), self._is_native))
            cache.position += 1
        sizes = [len(part.tokens) for part in parts]
        return self._forward(parts, keep=sum(sizes)).split(sizes)

    def _forward(self, parts: list[Part], keep: int) -> torch.Tensor:
        ids = torch.tensor([[token for part in parts for token in part.tokens]], device=self._device)
        positions = torch.tensor([[at for part in parts for at in part.positions]], device=self._device)
        spans = starmap(slice, pairwise(accumulate((len(part.tokens) for part in parts), initial=0)))
        with self.lora.applying([(part.cache.adapter, span) for part, span in zip(parts, spans, strict=True)]):
            if self._layers:
                hidden = self._layers(ids, positions, [part.as_request(self._layers) for part in parts], keep)
                logits = self.model.lm_head(self.model.base_model.norm(hidden))
            else:
                logits = self.model(
                    ids, position_ids=positions, use_cache=False, logits_to_keep=keep, parts=parts
                ).logits
        for part in parts:
            part.cache.filled += len(part.tokens)
        return logits[0]


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    parts: list[Part],
    scaling: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    scale = scaling or query.shape[-1] ** -0.5
    if len(parts) == 1:
        return parts[0].attend(module.layer_idx, scale, query, key, value), None
    sizes = [len(part.tokens) for part in parts]
    pieces = zip(parts, query.split(sizes, 2), key.split(sizes, 2), value.split(sizes, 2), strict=True)
    outputs = [part.attend(module.layer_idx, scale, *tensors) for part, *tensors in pieces]
    return torch.cat(outputs, 1), None


AttentionInterface.register(ATTENTION, _attention)


class PrefixCache:
    """Recent prompts' keys and values, so that the next turn of a conversation computes only what is new."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # By adapter and prompt, the least recently used first. Another adapter's keys and values would be wrong.
        self._entries: OrderedDict[tuple[str, tuple[int, ...]], tuple[Cache, int]] = OrderedDict()

    @property
    def nbytes(self) -> int:
        return sum(size for _, size in self._entries.values())

    def longest(self, ids: Sequence[int], adapter: str = "") -> tuple[Cache | None, int]:
        """The entry that shares the longest start with these ids, and that length."""
        shared, prompt = max(((_shared_length(ids, each), each) for each in self._prompts(adapter)), default=(0, ()))
        if shared < MIN_PREFIX_TOKENS:
            return None, 0
        self._entries.move_to_end((adapter, prompt))
        return self._entries[adapter, prompt][0], shared

    def add(self, ids: Sequence[int], cache: Cache, nbytes: int, adapter: str = "") -> None:
        if len(ids) < MIN_PREFIX_TOKENS or nbytes > self._max_bytes:
            return
        prompt = tuple(ids)
        for earlier_turn in (other for other in self._prompts(adapter) if prompt[: len(other)] == other):
            del self._entries[adapter, earlier_turn]
        self._entries[adapter, prompt] = cache, nbytes
        while self.nbytes > self._max_bytes or len(self._entries) > MAX_PREFIXES:
            self._entries.popitem(last=False)

    def _prompts(self, adapter: str) -> list[tuple[int, ...]]:
        return [prompt for owner, prompt in self._entries if owner == adapter]


def _shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
