"""The trial itself: the config, then the tensors, a forward pass and the tokenizer."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, GenerationConfig, PreTrainedModel

from tiltyard.admission.config import parse_config
from tiltyard.admission.rules import VOCABULARIES, files_to_load
from tiltyard.admission.tensors import Shapes
from tiltyard.admission.trial.runner import TrialResult
from tiltyard.admission.trial.tensors import compare_tensors
from tiltyard.admission.weights import name_some
from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling import template_worker
from tiltyard.modeling.chat_template import ChatTemplate, template_arguments
from tiltyard.modeling.loading import plain_config
from tiltyard.modeling.template_prompt import TemplatePrompt
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.modeling.worker import Document, within
from tiltyard.validation import one_line

_TOKEN_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
# A step that depends on the values of a tensor, which the meta device does not have.
_NEEDS_VALUES = re.compile(r"\bmeta\b|data-dependent|same device", re.IGNORECASE)
SENTENCE = "the quick brown fox jumps over the lazy dog"
_SAVE_AGAIN = "Save the model's own tokenizer beside it with tokenizer.save_pretrained."


def load_on_trial(folder: Path, shapes: Shapes, *, with_template: bool = False) -> TrialResult:
    """The folder holds all but the weights. Only a process under limits may try the template."""
    stated = parse_config(json.loads((folder / "config.json").read_bytes()))
    auto_class = AutoModelForSequenceClassification if stated.is_classifier else AutoModelForCausalLM

    def empty_model() -> PreTrainedModel:
        with torch.device("meta"):
            return auto_class.from_config(plain_config(folder), dtype=torch.bfloat16).eval()

    try:
        model = empty_model()
    except Exception as error:  # each family raises its own kinds
        refusal = f"transformers refuses config.json: {one_line(error)}. Correct it."
        return TrialResult(problems=[_pad_token_problem(folder) or refusal])
    rows = model.get_input_embeddings().weight.shape[0]
    problems = [*_forward_problems(model)]
    tensors = compare_tensors(model, shapes, stated.quantization_config)
    problems += tensors.problems
    template = None
    try:
        problems += _token_id_problems(model, folder, rows)
        tokenizer = tried_tokenizer(folder)
        problems += tokenizer_problems(tokenizer, rows)
        template = template_problem(tokenizer) if with_template and stated.is_causal else None
    except InputError as error:
        problems.append(str(error))
    return tensors.model_copy(update={"problems": problems, "template_problem": template})


@torch.no_grad()
def _forward_problems(model: PreTrainedModel) -> Iterator[str]:
    """Some configs build a model whose parts do not fit each other."""
    try:
        model(torch.zeros(1, 4, dtype=torch.long, device="meta"))
    except NotImplementedError:
        return
    except Exception as error:
        if not _NEEDS_VALUES.search(str(error)):
            yield f"The model that config.json describes cannot run: {one_line(error)}. Correct the config."


def _token_id_problems(model: PreTrainedModel, folder: Path, rows: int) -> Iterator[str]:
    configs = {"config.json": model.config}
    if (folder / "generation_config.json").exists():
        try:
            configs["generation_config.json"] = GenerationConfig.from_pretrained(folder)
        except Exception as error:
            raise InputError(f"transformers refuses generation_config.json: {one_line(error)}. Correct it.") from None
    for name, config in configs.items():
        for key in _TOKEN_KEYS:
            value = getattr(config, key, None)
            # A family's default is saved even where the author never chose it.
            if value is None or value == getattr(type(model.config), key, None):
                continue
            if not all(type(token) is int and token < rows for token in (value if type(value) is list else [value])):
                yield _stray_token(name, key, value, rows)


def _pad_token_problem(folder: Path) -> str | None:
    """torch refuses one that is beyond the embedding in words of its own. It may be the family's default."""
    with suppress(Exception):  # then the config has another fault, which is reported
        config = plain_config(folder)
        if not -config.vocab_size <= config.pad_token_id < config.vocab_size:
            return _stray_token("config.json", "pad_token_id", config.pad_token_id, config.vocab_size)
    return None


def _stray_token(file: str, key: str, value: object, rows: int) -> str:
    remove = ", or to null" if key == "pad_token_id" else ""
    return (
        f"{file} gives `{key}` as {value!r:.100}, but the embedding has {rows} rows. "
        f"Set `{key}` to that token's id in the tokenizer, which must be below {rows}{remove}."
    )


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
