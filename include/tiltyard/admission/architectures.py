"""The models that the pinned transformers implements, from a list, since a worker may not have the library."""

import json
from collections.abc import Iterator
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
