"""Is this repo servable? Decided from its config and tensor headers, without torch and without its weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tiltyard.admission import quantized, rules
from tiltyard.admission.completeness import absence, completeness_problems
from tiltyard.admission.config import ModelConfig, read_config
from tiltyard.admission.folder import FolderRepo
from tiltyard.admission.hub import HubRepo
from tiltyard.admission.quantized import Engine
from tiltyard.admission.repo import Repo
from tiltyard.admission.tensors import Shapes, count_parameters
from tiltyard.admission.weights import read_weights, refuse_other_formats
from tiltyard.errors import InputError
from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.source import ModelFacts, RewardFacts, Source


class _Findings(BaseModel, frozen=True):
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems


class Verdict(_Findings, frozen=True):
    facts: ModelFacts | None = None  # given whenever the model could be sized, so only `ok` says that it passed


class RewardVerdict(_Findings, frozen=True):
    facts: RewardFacts | None = None


def check_model(
    repo: str,
    revision: str | None,
    *,
    context_tokens: int,
    engine: Engine = "transformers",
    pin: bool = True,
    hub_token: str | None = None,
    folder_roots: Sequence[Path] | None = None,
    s3_client: Callable[[], Any] | None = None,
) -> Verdict:
    """Raises TransientError when the hub is down. Without `hub_token`, the hub is asked anonymously.

    Without `pin`, a folder is hashed only to compare it with a given revision.
    """
    problems, found = _inspect(
        partial(_open_repo, repo, revision, hub_token, folder_roots, s3_client, pin),
        lambda config: rules.causal_problems(config, context_tokens, engine),
    )
    if found is None:
        return Verdict(problems=problems)
    config = found.config
    if not (config.num_hidden_layers and config.hidden_size and config.num_attention_heads and config.kv_heads):
        return Verdict(problems=problems)
    quantization = config.quantization_config
    passes_through = quantization and not any(quantized.engine_problems(quantization, engine))
    facts = ModelFacts(
        source=found.source,
        architecture=config.architecture or config.model_type,
        num_parameters=found.num_parameters,
        context_length=config.max_position_embeddings,
        num_layers=config.num_hidden_layers,
        attention_heads=config.num_attention_heads,
        kv_heads=config.kv_heads,
        head_size=config.head_dim or config.hidden_size // config.num_attention_heads,
        quantized_with=quantization.method if quantization and passes_through else None,
    )
    return Verdict(problems=problems, facts=facts)


def check_reward(
    repo: str,
    *,
    pin: bool = True,
    hub_token: str | None = None,
    folder_roots: Sequence[Path] | None = None,
    s3_client: Callable[[], Any] | None = None,
) -> RewardVerdict:
    """Accepts any sequence classifier with one or two logits."""
    problems, found = _inspect(
        partial(_open_repo, repo, None, hub_token, folder_roots, s3_client, pin), rules.classifier_problems
    )
    facts = RewardFacts(source=found.source, num_parameters=found.num_parameters) if found else None
    return RewardVerdict(problems=problems, facts=facts)


@dataclass(frozen=True)
class _Sized:
    source: Source
    config: ModelConfig
    num_parameters: int


def _inspect(
    open_repo: Callable[[], Repo], role_problems: Callable[[ModelConfig], Iterable[str]]
) -> tuple[list[str], _Sized | None]:
    try:
        repo = open_repo()
        refuse_other_formats(repo)
    except InputError as error:
        return [str(error)], None

    problems: list[str] = []
    config = weights = None
    with _noting(problems):
        config = read_config(repo)
        problems += role_problems(config)
    with _noting(problems):
        weights = read_weights(repo)
    with _noting(problems):
        problems += rules.tokenizer_problems(repo)
    if config is None or weights is None:
        return list(dict.fromkeys(problems)), None  # a gated repo refuses every file in the same words

    quantization = config.quantization_config
    shapes = quantized.logical_shapes(weights.shapes, quantization) if quantization else weights.shapes
    problems += _tensor_problems(config, weights.shapes, shapes)
    other_files = sorted(rules.ENGINE_FILES & repo.files)
    pinned = ""
    if not problems:  # hashing a folder reads all of it
        with _noting(problems):
            pinned = repo.pin(weights.files + other_files)
    source = Source(
        kind=repo.kind,
        location=repo.location,
        revision=pinned,
        weight_files=weights.files,
        other_files=other_files,
        weight_bytes=weights.size,
    )
    return problems, _Sized(source, config, count_parameters(shapes, tied_head=config.tie_word_embeddings))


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


def _open_repo(
    location: str,
    revision: str | None,
    hub_token: str | None,
    roots: Sequence[Path] | None,
    s3_client: Callable[[], Any] | None,
    pin: bool,
) -> Repo:
    if is_hub_repo(location):
        return HubRepo(location, revision, hub_token)
    if location.startswith("s3://"):
        from tiltyard.admission.bucket import BucketRepo  # boto3 is slow to import

        return BucketRepo(location, revision, s3_client() if s3_client else None)
    return FolderRepo(location, revision, roots, hashed=pin)


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    """One unreadable part must not hide the problems of the others."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))
