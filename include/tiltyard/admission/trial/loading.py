"""The trial itself: the config, then the tensors, a forward pass and the tokenizer."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, GenerationConfig, PreTrainedModel

from tiltyard.admission.config import parse_config
from tiltyard.admission.tensors import Shapes
from tiltyard.admission.trial.result import TrialResult
from tiltyard.admission.trial.tensors import compare_tensors
from tiltyard.admission.trial.tokenizer import template_problem, tokenizer_problems, tried_tokenizer
from tiltyard.errors import InputError
from tiltyard.modeling.loading import plain_config
from tiltyard.validation import one_line

_TOKEN_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
# A step that depends on the values of a tensor, which the meta device does not have.
_NEEDS_VALUES = re.compile(r"\bmeta\b|data-dependent|same device", re.IGNORECASE)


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
