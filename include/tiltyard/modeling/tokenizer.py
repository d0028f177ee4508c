"""The one way to load a tokenizer."""

import inspect
import json
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, TokenizersBackend
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES, tokenizer_class_from_name

LOCAL_ONLY = {"local_files_only": True, "trust_remote_code": False}


def load_tokenizer(folder: Path, **options: Any) -> Any:
    settings = _read(folder / "tokenizer_config.json")
    if (folder / "tokenizer.json").exists():
        tokenizer = _as_written(folder, settings, options)
    else:
        tokenizer = AutoTokenizer.from_pretrained(folder, **options, **LOCAL_ONLY)
    # transformers 5 ignores this key beside a tokenizer.json, and no longer takes it to be true for SentencePiece.
    is_sentencepiece = (folder / "tokenizer.model").exists() and not (folder / "tokenizer.json").exists()
    if settings.get("add_bos_token", is_sentencepiece) and tokenizer.encode("a")[:1] != [tokenizer.bos_token_id]:
        tokenizer.add_bos_token = True
    if (folder / "tekken.json").exists() and not tokenizer.encode(""):
        _add_start_token(tokenizer, _read(folder / "config.json").get("bos_token_id"))
    # A model with a vision tower may keep its template with its processor.
    tokenizer.chat_template = tokenizer.chat_template or _read(folder / "chat_template.json").get("chat_template")
    return tokenizer


def _as_written(folder: Path, settings: dict[str, Any], options: dict[str, Any]) -> Any:
    """A family's class would keep the vocabulary and replace the rest, which garbles one of another kind."""
    tokenizer = TokenizersBackend.from_pretrained(folder, **options, **LOCAL_ONLY)
    model_type = _read(folder / "config.json").get("model_type")
    name = settings.get("tokenizer_class") or TOKENIZER_MAPPING_NAMES.get(model_type)
    if not (name and (family := tokenizer_class_from_name(name.removesuffix("Fast")))):
        return tokenizer
    # Older repos leave the special tokens and the model's inputs to that class.
    if "model_input_names" not in settings:
        tokenizer.model_input_names = getattr(family, "model_input_names", tokenizer.model_input_names)
    for role, parameter in inspect.signature(family.__init__).parameters.items():
        is_unset = role in tokenizer.SPECIAL_TOKENS_ATTRIBUTES and not (role in settings or getattr(tokenizer, role))
        default = parameter.default
        if is_unset and isinstance(default, str) and tokenizer.backend_tokenizer.token_to_id(default) is not None:
            tokenizer.add_special_tokens({role: default})
    return tokenizer


def _add_start_token(tokenizer: Any, token_id: int | None) -> None:
    """Mistral's models all expect one, and transformers' reader of their tokenizer adds none."""
    if token_id is not None:
        tokenizer.bos_token = tokenizer.convert_ids_to_tokens(token_id)
        tokenizer.add_bos_token = True


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}
