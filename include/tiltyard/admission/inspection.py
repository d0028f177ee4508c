"""Reads one repo of a whole model: its config, its tensor headers and its tokenizer."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tiltyard.admission import quantized, rules
from tiltyard.admission.completeness import absence, completeness_problems
from tiltyard.admission.config import ModelConfig, parse_config, read_config_file
from tiltyard.admission.layout import served_layout
from tiltyard.admission.sources.repo import Repo
from tiltyard.admission.tensors import Shapes, count_parameters
from tiltyard.admission.trial.runner import TrialResult, files_to_try, run_trial
from tiltyard.admission.weights import name_some, read_weights, refuse_other_formats
from tiltyard.errors import InputError
from tiltyard.submission.source import MergedAdapter, Source

RoleProblems = Callable[[ModelConfig], Iterable[str]]


@dataclass(frozen=True)
class SizedModel:
    source: Source
    config: ModelConfig
    document: dict[str, Any]  # the whole config, as it is served
    num_parameters: int
    stored: Shapes
    logical: Shapes  # as they were before any quantization
    left_out: set[str]
    merged: MergedAdapter | None = None


@dataclass(frozen=True)
class Inspected:
    problems: list[str]
    model: SizedModel | None = None
    warnings: list[str] = field(default_factory=list)
    has_chat_template: bool = False
    template_problem: str | None = None


def inspect_repo(
    open_repo: Callable[[], Repo], role_problems: RoleProblems, cache: Path | None, *, with_trial: bool = True
) -> Inspected:
    try:
        repo = open_repo()
        refuse_other_formats(repo)
    except InputError as error:
        return Inspected([str(error)])

    config_problems: list[str] = []
    problems: list[str] = []
    config = weights = None
    has_chat_template = False
    with noting(problems):
        weights = read_weights(repo)
    with noting(config_problems):
        layout = served_layout(document := read_config_file(repo), weights.shapes if weights else ())
        config = parse_config(layout.config | {"auto_map": document.get("auto_map")})
        config_problems += role_problems(config)
    with noting(problems):
        problems += rules.tokenizer_problems(repo)
        has_chat_template = rules.has_chat_template(repo)
    problems = list(dict.fromkeys(config_problems + problems))  # a gated repo refuses every file in the same words
    if config is None or weights is None:
        return Inspected(problems)

    stored = {name: weights.shapes[stored_as] for name, stored_as in layout.stored_as.items()}
    quantization = config.quantization_config
    logical = quantized.logical_shapes(stored, quantization) if quantization else stored
    problems += _tensor_problems(config, stored, logical)
    source = Source(
        kind=repo.kind,
        location=repo.location,
        revision="",
        weight_files=weights.files,
        other_files=sorted(rules.ENGINE_FILES & repo.files),
        weight_bytes=weights.size,
    )
    trial = TrialResult()
    if not problems:  # hashing a folder reads all of it
        with noting(problems):
            source = source.model_copy(update={"revision": repo.pin(source.weight_files + source.other_files)})
            if with_trial:
                trial = run_trial(source, partial(files_to_try, repo), layout.config, stored, cache)
    kept = {name: shape for name, shape in logical.items() if name not in trial.spare_tensors}
    parameters = count_parameters(kept, tied_head=config.tie_word_embeddings)
    model = SizedModel(source, config, layout.config, parameters, stored, logical, layout.left_out)
    warnings = [f"only its text model is served, without {name_some(layout.left_out)}"] if layout.left_out else []
    return Inspected(
        problems + trial.problems, model, warnings + trial.warnings, has_chat_template, trial.template_problem
    )


def _tensor_problems(config: ModelConfig, stored: Shapes, logical: Shapes) -> Iterator[str]:
    yield from rules.vocabulary_problems(config, logical)
    yield from rules.shape_problems(config, logical)
    if quantization := config.quantization_config:
        if not any(quantization.method in methods for methods in quantized.METHODS.values()):
            return  # its tensors have names of its own
        if scales := quantized.absent_scales(stored):
            yield absence(scales)
    if config.is_causal or config.is_classifier:
        yield from completeness_problems(config, logical)


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """One unreadable part must not hide the problems of the others."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))
