"""The cache of a hybrid, such as Qwen3.5: some of its layers keep a recurrent state in place of keys and values."""

import math
from collections.abc import Mapping
from typing import Any

from tiltyard.submission.source import CacheShape

_RECURRENT_KINDS = ("linear_attention", "mamba", "conv", "hybrid", "M")
_ATTENTION_KINDS = ("full_attention", "sliding_attention", "attention", "hybrid", "*")
_BLOCK_TOKENS = 16  # vLLM's


def hybrid_cache(config: Mapping[str, Any], layers: int, layer_values_per_token: int) -> CacheShape | None:
    """None unless the model is one. Admission and the server both work it out here."""
    recurrent, attending = _layer_counts(config, layers)
    if not (recurrent and (state := _state_bytes(config))):
        return None
    # vLLM gives every layer pages of one size, which holds a state. So a sequence also takes a whole page of each
    # attention layer, however few tokens it has.
    block = 2 * layer_values_per_token * _BLOCK_TOKENS
    page = math.ceil(state / block) * block
    return CacheShape(
        values_per_token=attending * layer_values_per_token, bytes_per_sequence=(recurrent + attending) * page
    )


def _layer_counts(config: Mapping[str, Any], layers: int) -> tuple[int, int]:
    """Of those with a state, and those with attention. Where the config does not say, each layer has both."""
    kinds = config.get("layer_types") or config.get("layers_block_type") or config.get("hybrid_override_pattern")
    if isinstance(kinds, list | str):
        return sum(kind in _RECURRENT_KINDS for kind in kinds), sum(kind in _ATTENTION_KINDS for kind in kinds)
    if period := _size(config, "full_attention_interval", "attn_layer_period"):
        return layers - layers // period, math.ceil(layers / period)
    return layers, layers


def _state_bytes(config: Mapping[str, Any]) -> int:
    """Of one layer: a matrix for each head, in 32 bits at most, and the last inputs of a convolution, in 16."""
    hidden, heads = _size(config, "hidden_size"), _size(config, "linear_num_value_heads", "linear_num_heads")
    if heads:  # a delta rule, as in Qwen3.5 and Kimi Linear
        depth = _size(config, "linear_key_head_dim", "linear_head_dim")
        width = heads * _size(config, "linear_value_head_dim", "linear_head_dim")
    elif depth := _size(config, "mamba_d_state", "ssm_state_size"):
        by_heads = _size(config, "mamba_num_heads") * _size(config, "mamba_head_dim")
        width = _size(config, "mamba_d_ssm") or by_heads or _size(config, "mamba_expand") * hidden
    else:  # a convolution alone, as in LFM2, or no state
        width = hidden
    groups = _size(config, "linear_num_key_heads", "linear_num_heads", "mamba_n_groups", "mamba_ngroups", "n_groups")
    kernel = _size(config, "linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel", "conv_L_cache")
    return 4 * width * depth + 2 * (width + 2 * groups * depth) * max(0, kernel - 1)


def _size(config: Mapping[str, Any], *names: str) -> int:
    """Under the first of the families' names for it, or 0."""
    return next((size for name in names if isinstance(size := config.get(name), int) and size > 0), 0)
