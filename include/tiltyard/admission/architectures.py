"""The models that the pinned transformers implements, and the tensors of the well-known families.

They come from a list, since a worker may not have the library.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from tiltyard.admission.config import ModelConfig

LIST = Path(__file__).with_suffix(".json")  # written by tests/admission/list_architectures.py

Role = Literal["causal", "classifier"]


def architecture_problems(config: ModelConfig, role: Role) -> Iterator[str]:
    """An `auto_map` alone is no problem: repos keep theirs long after transformers has gained the family."""
    classes = _listed()[role]
    # Early repos spell their classes LLaMAForCausalLM or MPTForCausalLM.
    known_class = str(config.architecture).lower() in map(str.lower, classes.values())
    if known_class and config.model_type in classes:
        return
    named = f"{config.architecture} (`model_type` {config.model_type[:100]!r})"
    if config.auto_map:
        yield (
            f"{named} needs remote code (`auto_map` in config.json), which is never run. "
            "Convert it to an architecture that transformers includes."
        )
    else:
        yield (
            f"{named} is not implemented by the platform's version of transformers. "
            "Correct `architectures` and `model_type`, or convert the model to an architecture that it includes."
        )


def causal_class(model_type: str) -> str | None:
    return _listed()["causal"].get(model_type)


def config_defaults(model_type: str) -> dict[str, int]:
    """Of the model's shape, for the well-known families."""
    return _listed()["defaults"].get(model_type, {})


@cache
def _listed() -> dict[str, dict[str, Any]]:
    return json.loads(LIST.read_text())


@dataclass(frozen=True)
class Family:
    """Modules that each have a `weight`. Checkpoints differ in their prefix, so names are endings."""

    block: tuple[str, ...]
    dense_mlp: tuple[str, ...] = ()  # in each block that has no experts
    embedding: str = "embed_tokens"
    others: tuple[str, ...] = ("norm",)  # outside the blocks
    head: str = "lm_head"


_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_ATTENTION = (*_QKV, "self_attn.o_proj")
_NORMS = ("input_layernorm", "post_attention_layernorm")
_QK_NORMS = ("self_attn.q_norm", "self_attn.k_norm")
_MLP_NORMS = ("pre_feedforward_layernorm", "post_feedforward_layernorm")
_LLAMA = Family(_ATTENTION + _NORMS, ("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"))
_QWEN3 = replace(_LLAMA, block=_LLAMA.block + _QK_NORMS)
_DEEPSEEK = replace(_LLAMA, block=("self_attn.kv_a_proj_with_mqa", "self_attn.kv_b_proj", "self_attn.o_proj", *_NORMS))
_WIDE_MLP = ("mlp.dense_h_to_4h", "mlp.dense_4h_to_h")

FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "mixtral", "gemma", "granite", "qwen2", "qwen2_moe", "smollm3"), _LLAMA),
    **dict.fromkeys(("qwen3", "qwen3_moe", "olmoe"), _QWEN3),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), _DEEPSEEK),
    "gemma2": replace(_LLAMA, block=_LLAMA.block + _MLP_NORMS),
    "gemma3_text": replace(_LLAMA, block=_LLAMA.block + _MLP_NORMS + _QK_NORMS),
    "phi": Family((*_QKV, "self_attn.dense", "input_layernorm"), ("mlp.fc1", "mlp.fc2"), others=("final_layernorm",)),
    "phi3": Family(("self_attn.qkv_proj", "self_attn.o_proj", *_NORMS), ("mlp.gate_up_proj", "mlp.down_proj")),
    "gpt2": Family(("attn.c_attn", "attn.c_proj", "ln_1", "ln_2"), ("mlp.c_fc", "mlp.c_proj"), "wte", ("wpe", "ln_f")),
    "gpt_neox": Family(
        ("attention.query_key_value", "attention.dense", *_NORMS),
        _WIDE_MLP,
        "embed_in",
        ("final_layer_norm",),
        "embed_out",
    ),
    "falcon": Family(
        ("self_attention.query_key_value", "self_attention.dense"), _WIDE_MLP, "word_embeddings", ("ln_f",)
    ),
    "opt": Family((*_QKV, "self_attn.out_proj"), ("fc1", "fc2"), others=("embed_positions",)),  # its norms are optional
}
