"""Loads a checkpoint from a folder as plain torch layers: never from the hub, never with the repo's code."""

from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    GenerationConfig,
    PretrainedConfig,
    PreTrainedModel,
)
from transformers.utils.logging import get_verbosity, set_verbosity, set_verbosity_error

from tiltyard.errors import TiltyardError
from tiltyard.modeling import cpu_kernels
from tiltyard.modeling.heap import release_freed_memory
from tiltyard.modeling.tokenizer import LOCAL_ONLY
from tiltyard.modeling.weights import Weights


def load_config(folder: Path) -> PretrainedConfig:
    return AutoConfig.from_pretrained(folder, **LOCAL_ONLY)


def plain_config(folder: Path, attention: str | None = None) -> PretrainedConfig:
    """That of the model once its weights are expanded to floats."""
    config = load_config(folder)
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        attention = "eager"  # the fused kernels cannot soft-cap
    config._attn_implementation = attention  # a repo's own choice could name a kernel to download and run
    if hasattr(config, "quantization_config"):
        del config.quantization_config
    return config


def load_model(
    auto_class: Any, folder: Path, attention: str | None = None, gpus: int = 1, tuned: bool = True
) -> PreTrainedModel:
    """With the fastest kernels that leave a language model's predictions as they were."""
    if (
        tuned
        and auto_class is AutoModelForCausalLM
        and (model := _load(auto_class, folder, plain_config(folder, attention), gpus, tuned, may_round=True))
    ):
        return model
    return _load(auto_class, folder, plain_config(folder, attention), gpus, tuned, may_round=False)


def load_first_layers(folder: Path, layers: int) -> PreTrainedModel:
    """For its hidden states: a model without its head and its later layers."""
    config = plain_config(folder)
    text = config.get_text_config()
    text.num_hidden_layers, text.use_cache = layers, False
    if getattr(text, "layer_types", None):
        text.layer_types = text.layer_types[:layers]
    verbosity = get_verbosity()
    set_verbosity_error()  # it would list every tensor that was left out
    try:
        return _load(AutoModel, folder, config, gpus=1, tuned=False, may_round=False)
    finally:
        set_verbosity(verbosity)


def _load(
    auto_class: Any, folder: Path, config: PretrainedConfig, gpus: int, tuned: bool, may_round: bool
) -> PreTrainedModel | None:
    """None if the kernels that round have changed it too much."""
    on_cuda = torch.cuda.is_available()
    options = {
        "config": config,
        "dtype": _half_type(config) if on_cuda else torch.float32,
        "device_map": ("auto" if gpus > 1 else "cuda") if on_cuda else None,
        "output_loading_info": True,
    }
    weights = Weights.in_folder(stored := load_config(folder).to_dict(), folder)
    if stored.get("quantization_config"):
        # Left to transformers, each weight would be quantized and expanded again in every forward pass.
        state = {name: weights.deferred(name) for name in weights.names}
        model, report = auto_class._model_mapping[type(config)].from_pretrained(None, state_dict=state, **options)
        if (folder / "generation_config.json").exists():
            model.generation_config = GenerationConfig.from_pretrained(folder)
    else:
        model, report = auto_class.from_pretrained(folder, **options, **LOCAL_ONLY)
    # A bare encoder has a pooler, which many checkpoints lack and no hidden state passes through.
    if missing := sorted(name for name in report["missing_keys"] if not _is_unused(auto_class, name)):
        raise TiltyardError(f"the checkpoint lacks {len(missing)} of its tensors, such as {missing[0]}")
    model.eval().requires_grad_(False)
    if tuned and not on_cuda and not cpu_kernels.tune_language_model(model, weights, may_round):
        return None
    release_freed_memory()
    return model


def _is_unused(auto_class: Any, tensor: str) -> bool:
    return auto_class is AutoModel and tensor.startswith("pooler.")


def _half_type(config: PretrainedConfig) -> torch.dtype:
    if config.dtype in (torch.float16, torch.bfloat16):
        return config.dtype
    return torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
