"""Gives a language model the fastest kernels, and checks that its predictions survive those that round."""

import logging

import torch

from tiltyard.modeling.cpu_kernels.linear import ROUNDING, kernels_in, tune_linear_layers, tune_norms
from tiltyard.modeling.weights import Weights

log = logging.getLogger(__name__)

MAX_KERNEL_KL = 0.002
_PROBE_TOKENS = 32
# Families whose code only ever calls its linear layers. Others read some weights directly.
_PACKABLE = frozenset({"gemma", "gemma2", "gemma3_text", "gpt2", "llama", "mistral", "phi", "phi3", "qwen2", "qwen3"})


def tune_language_model(model: torch.nn.Module, weights: Weights, may_round: bool) -> bool:
    """In place. False if rounding has changed the model too much, which must then be loaded again."""
    if model.config.model_type not in _PACKABLE:
        return True
    # GPT-2's own checkpoint names its layers without the prefix.
    is_prefixed = any(name.startswith(model.base_model_prefix) for name in weights.names)
    prefix = "" if is_prefixed else f"{model.base_model_prefix}."
    exact = _predictions(model) if may_round else None
    tune_linear_layers(model, lambda path: weights.int8_scale(path.removeprefix(prefix)), may_round)
    tune_norms(model)
    if exact is not None and kernels_in(model) & ROUNDING:
        divergence = float((exact.exp() * (exact - _predictions(model))).sum(-1).mean())
        if not divergence <= MAX_KERNEL_KL:
            log.info("loading again with exact kernels, as those that round give a KL of %.2g", divergence)
            return False
    return True


@torch.inference_mode()
def _predictions(model: torch.nn.Module) -> torch.Tensor:
    """Log-probabilities along a fixed row of the commoner tokens."""
    config, generator = model.config, torch.Generator().manual_seed(0)
    length = min(_PROBE_TOKENS, getattr(config, "max_position_embeddings", _PROBE_TOKENS))
    ids = torch.randint(min(config.vocab_size, 5000), (1, length), generator=generator)
    served, config._attn_implementation = config._attn_implementation, "eager"  # the server's own needs its cache
    try:
        return model(ids, use_cache=False).logits[0].log_softmax(-1)
    finally:
        config._attn_implementation = served
