"""The sampling values that a repo's generation config recommends."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from tiltyard.admission.sources.repo import Repo, read_json
from tiltyard.submission.generation import GenerationParams
from tiltyard.validation import explain

_FILE = "generation_config.json"
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")
_OUR_NAMES = {name: name for name in _SAMPLING} | {"stop_strings": "stopping_words"}


def recommended_sampling(repos: Sequence[Repo]) -> tuple[dict[str, Any], list[str]]:
    """The values, and a warning for each that cannot be used. A later repo's win, as an adapter's do."""
    sampling: dict[str, Any] = {}
    warnings = []
    for config in (read_json(repo, _FILE) for repo in repos if _FILE in repo.files):
        for key, name in _OUR_NAMES.items():
            if (value := config.get(key)) is None:
                continue
            try:
                given = {name: [value] if key == "stop_strings" and isinstance(value, str) else value}
                sampling[name] = getattr(GenerationParams.model_validate(given), name)
            except ValidationError as error:
                warnings.append(f"{_FILE} recommends a value that is not used ({explain(error)})")
        if config.get("do_sample") is False:
            sampling["temperature"] = 0.0
    return sampling, warnings
