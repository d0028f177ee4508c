"""Tries a repo's tokenizer and its chat template."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiltyard.admission.rules import VOCABULARIES, files_to_load
from tiltyard.admission.weights import name_some
from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling import template_worker
from tiltyard.modeling.chat_template import ChatTemplate, template_arguments
from tiltyard.modeling.template_prompt import TemplatePrompt
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.modeling.worker import Document, within
from tiltyard.validation import one_line

SENTENCE = "the quick brown fox jumps over the lazy dog"
_SAVE_AGAIN = "Save the model's own tokenizer beside it with tokenizer.save_pretrained."


def tried_tokenizer(folder: Path) -> Any:
    loaded = files_to_load([path.name for path in folder.iterdir()])
    for path in (folder / name for name in sorted(loaded) if name.endswith(".json")):
        try:
            json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:  # transformers would not say which file
            raise InputError(f"{path.name} is not valid JSON ({error}). {_SAVE_AGAIN}") from None
    try:
        tokenizer = load_tokenizer(folder)
        Vocabulary(tokenizer)
    except Exception as error:  # each format's reader raises its own kind
        files = next(names for names in VOCABULARIES if all((folder / name).exists() for name in names))
        cause = one_line(error).replace(f"{folder}/", "")
        raise InputError(f"The tokenizer in {name_some(files)} cannot be loaded: {cause}. {_SAVE_AGAIN}") from None
    return tokenizer


def tokenizer_problems(tokenizer: Any, rows: int) -> Iterator[str]:
    vocabulary = Vocabulary(tokenizer)
    ids = vocabulary.encode(SENTENCE).ids
    if (read := vocabulary.without_special_tokens(vocabulary.decode(ids)).strip()).lower() != SENTENCE:
        yield f"The tokenizer turns {SENTENCE!r} into {read[:200]!r}. {_SAVE_AGAIN}"
    # Gemma 3's text models name a token that stands for an image, and have no row for it.
    placeholders = {token for role, token in tokenizer.special_tokens_map.items() if "image" in role}
    numbers = tokenizer.get_vocab()
    added = tokenizer.backend_tokenizer.encode("")  # the ids of start and end tokens are written down a second time
    if moved := [token for token, number in zip(added.tokens, added.ids, strict=True) if numbers.get(token) != number]:
        yield f"The tokenizer adds {name_some(moved)} under another id than its vocabulary's. {_SAVE_AGAIN}"
    if rowless := {token for token, number in numbers.items() if number >= rows} - placeholders:
        yield (
            f"The tokenizer has {name_some(rowless)}, past the embedding's {rows} rows. Call "
            "resize_token_embeddings and train the new rows, or use the tokenizer that the model was trained with."
        )


def template_problem(tokenizer: Any) -> str | None:
    try:
        TemplatePrompt(ChatTemplate(template_arguments(tokenizer), "the model", _render), Vocabulary(tokenizer))
    except TiltyardError as error:
        return str(error)
    return None


def _render(question: Document) -> Document:
    try:
        return within(template_worker.SECONDS, template_worker.render, question)
    except Exception as error:
        return {"error": one_line(error)}
