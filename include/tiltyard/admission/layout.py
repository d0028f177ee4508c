"""The text model in a checkpoint: without a trainer's wrappers, a vision tower, or keys that would fetch code."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from tiltyard.admission.architectures import causal_class, config_defaults
from tiltyard.errors import InputError

# Config keys by which a repo could make an engine fetch code or read other weights.
_UNTRUSTED_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "transformers_weights")

# torch.compile, FSDP and activation checkpointing wrap any module. DDP, PEFT and TRL wrap the whole.
_WRAPPER = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module|base_layer)\.")
_OUTER_WRAPPERS = re.compile(r"^(module\.|base_model\.model\.|pretrained_model\.)+")
_TEXT_PREFIXES = {
    "language_model.": "",
    "model.language_model.": "model.",
    "model.text_model.": "model.",
    "lm_head.": "lm_head.",
}
_STATED_OUTSIDE = ("dtype", "torch_dtype", "bos_token_id", "eos_token_id", "pad_token_id")


@dataclass(frozen=True)
class Layout:
    config: dict[str, Any]
    stored_as: dict[str, str]  # from a tensor's name as it is served
    left_out: set[str]  # whole parts, such as a vision tower


def served_layout(config: dict[str, Any], tensors: Collection[str]) -> Layout:
    names: dict[str, str | None] = {name: _OUTER_WRAPPERS.sub("", _WRAPPER.sub("", name)) for name in tensors}
    if has_text_model(config):
        names = {stored: _text_name(str(name)) for stored, name in names.items()}
        config = _text_config(config, has_head="lm_head.weight" in names.values())
    stored_as: dict[str, str] = {}
    for stored, name in names.items():
        if name and stored_as.setdefault(name, stored) != stored:
            raise InputError(
                f"The weights hold both {stored_as[name][:120]!r} and {stored[:120]!r}, which name one tensor. "
                "Save the model again with save_pretrained."
            )
    return Layout(trusted(config), stored_as, {part_of(stored) for stored, name in names.items() if not name})


def part_of(tensor: str) -> str:
    return tensor.removeprefix("model.").partition(".")[0]


def trusted(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not any(part in key for part in _UNTRUSTED_KEYS)}


def has_text_model(config: dict[str, Any]) -> bool:
    """As one part of several."""
    text = config.get("text_config")
    return isinstance(text, dict) and "vision_config" in config and bool(causal_class(str(text.get("model_type"))))


def _text_name(name: str) -> str | None:
    renamed = (new + name.removeprefix(old) for old, new in _TEXT_PREFIXES.items() if name.startswith(old))
    return next(renamed, None)


def _text_config(config: dict[str, Any], has_head: bool) -> dict[str, Any]:
    text = config["text_config"]
    if config.get("quantization_config") or text.get("quantization_config"):
        raise InputError("A text model cannot be taken out of a quantized checkpoint. Submit its unquantized source.")
    outside = {key: config[key] for key in _STATED_OUTSIDE if config.get(key) is not None}
    own = {"architectures": [causal_class(text["model_type"])], "tie_word_embeddings": not has_head}
    # A nested config is saved without the values that are its family's defaults.
    return config_defaults(text["model_type"]) | text | outside | own
