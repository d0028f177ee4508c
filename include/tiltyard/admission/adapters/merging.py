"""Why an adapter cannot share its base's server, and the checkpoint that it is merged into instead.

Admission tries that checkpoint's config and tokenizer, and the quantizer writes the same ones.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tiltyard.admission.adapters.base import Base
from tiltyard.admission.adapters.config import AdapterConfig
from tiltyard.admission.adapters.layers import Match
from tiltyard.admission.quantized import Engine
from tiltyard.admission.rules import VOCABULARIES, has_tokenizer
from tiltyard.admission.sources.repo import parse_json
from tiltyard.admission.tensors import Shapes
from tiltyard.admission.weights import name_some
from tiltyard.modeling.saved_format import SavedFormat

LORA_RANKS = (16, 32, 64, 128, 256, 320, 512)  # those that vLLM takes, from the one that every server is ready for
# tests/vllm holds these to vLLM's classes. Dense models only: with experts, LoRA changes the kernels of every request.
LORA_HEAD_ARCHITECTURES = frozenset(
    f"{name}ForCausalLM" for name in ("Llama", "Phi3", "Qwen3", "Granite", "Exaone4", "Nemotron")
)
LORA_ARCHITECTURES = LORA_HEAD_ARCHITECTURES | {
    f"{name}ForCausalLM"
    for name in ("Mistral", "Qwen2", "Gemma", "Gemma2", "Gemma3", "Phi", "Cohere", "Cohere2", "Glm4")
}
# vLLM's classes for these use the embedding as the head, whatever the config says. With each is whether vLLM can run
# transformers' class instead.
ALWAYS_TIED = dict.fromkeys(("gemma2", "cohere", "cohere2"), True) | dict.fromkeys(
    ("lfm2", "lfm2_moe", "gemma3n_text", "zamba2", "cohere2_moe"), False
)

_TOKENIZER_CONFIG, _GENERATION_CONFIG = "tokenizer_config.json", "generation_config.json"
_TOKENIZER_FILES = {_TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json"}.union(*VOCABULARIES)
_TEMPLATE_FILES = {"chat_template.jinja", "chat_template.json"}


def reasons_to_merge(config: AdapterConfig, match: Match, base: Base, engine: Engine) -> Iterator[str]:
    if config.use_dora:
        yield "it is a DoRA adapter"
    if match.shapes != base.shapes:
        yield "it resizes the vocabulary"
    # PEFT often saves the head and the embedding too, untrained. The quantizer checks that they are the base's.
    elif replaced := match.trained | (match.copies.keys() - base.ends):
        yield f"it replaces {name_some(replaced, 3)}"
    if match.rows:
        yield "it trains the rows of some tokens"
    if match.biases:
        yield "it adds biases"
    if others := [layer.path for matrix, layer in match.layers.items() if matrix not in base.linear_layers]:
        yield f"the engines take no adapter for {name_some(others, 3)}"
    if match.rank > LORA_RANKS[-1]:
        yield f"its rank is above {LORA_RANKS[-1]}"
    if engine == "vllm" and (architecture := base.config.architecture) not in LORA_ARCHITECTURES:
        yield f"vLLM is not given adapters for a {architecture}"
    elif engine == "vllm" and base.head in match.layers and architecture not in LORA_HEAD_ARCHITECTURES:
        yield f"vLLM does not adapt the head of a {architecture}"


def unties(match: Match, base: Base) -> bool:
    """Whether it trains a tied embedding and head apart, as far as that shows without their values."""
    embedding_tokens, head_tokens = (match.rows.get(name, ("", []))[1] for name in base.ends)
    apart = base.twins.keys() & (match.trained | match.layers.keys())
    return bool(base.twins and (embedding_tokens != head_tokens or (apart and not match.stays_tied)))


def merged_model(document: dict[str, Any], match: Match, base: Base, *, untied: bool) -> tuple[dict[str, Any], Shapes]:
    """Its config and its tensors."""
    changes: dict[str, Any] = {"tie_word_embeddings": False} if untied else {}
    if match.shapes != base.shapes:
        changes["vocab_size"] = match.shapes[base.embedding][0]
    return document | changes, {name: match.shapes[name] for name in (match.shapes if untied else base.stored)}


def merged_files(base: Mapping[str, bytes], own: Mapping[str, bytes], *, with_format: bool) -> dict[str, bytes]:
    """All but the weights. The adapter's tokenizer wins, and `with_format` so do its template and end tokens."""
    base_format, own_format = SavedFormat.read(base), SavedFormat.read(own if with_format else {})
    tokenizer, template = own if has_tokenizer(own) else base, own if own_format.chat_template else base
    sources = dict.fromkeys(_TOKENIZER_FILES, tokenizer) | dict.fromkeys(_TEMPLATE_FILES, template)
    files = {name: source[name] for name in {*base, *sources} if name in (source := sources.get(name, base))}

    settings = _document(tokenizer, _TOKENIZER_CONFIG) | base_format.template_arguments | own_format.template_arguments
    settings["chat_template"] = _document(template, _TOKENIZER_CONFIG).get("chat_template")
    files[_TOKENIZER_CONFIG] = json.dumps(settings, indent=2).encode()
    # The older place for the special tokens, which would win.
    if "special_tokens_map.json" in files:
        tokens = _document(files, "special_tokens_map.json")
        chosen = {role: settings[role] for role in ("bos_token", "eos_token") if role in settings}
        files["special_tokens_map.json"] = json.dumps(tokens | chosen, indent=2).encode()
    if own_format.eos_token_id:
        ends = {"eos_token_id": sorted({*base_format.eos_token_id, *own_format.eos_token_id})}
        files[_GENERATION_CONFIG] = json.dumps(_document(base, _GENERATION_CONFIG) | ends, indent=2).encode()
    return files


def _document(files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    return parse_json(name, files.get(name, b"{}"))
