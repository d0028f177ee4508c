"""Is this repo servable? Decided from its config and tensor headers, without torch and without its weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from tiltyard.admission import rules
from tiltyard.admission.config import ModelConfig, read_config
from tiltyard.admission.folder import FolderRepo
from tiltyard.admission.hub import HubRepo
from tiltyard.admission.repo import Repo
from tiltyard.admission.tensors import count_parameters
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
    facts: ModelFacts | None = None  # None when there are problems


class RewardVerdict(_Findings, frozen=True):
    facts: RewardFacts | None = None


def check_model(
    repo: str,
    revision: str | None,
    *,
    context_tokens: int,
    engine: Literal["transformers", "vllm"] = "transformers",
    pin: bool = True,
    hub_token: str | None = None,
    folder_roots: Sequence[Path] | None = None,
    s3_client: Callable[[], Any] | None = None,
) -> Verdict:
    """Raises TransientError when the hub is down. Without `hub_token`, the hub is asked anonymously."""
    found = _inspect(
        partial(_open_repo, repo, revision, hub_token, folder_roots, s3_client, pin),
        lambda config: rules.causal_problems(config, context_tokens),
    )
    if isinstance(found, list):
        return Verdict(problems=found)
    config = found.config
    assert config.architecture and config.num_hidden_layers and config.hidden_size  # the rules saw to these
    assert config.num_attention_heads and config.kv_heads
    facts = ModelFacts(
        source=found.source,
        architecture=config.architecture,
        num_parameters=found.num_parameters,
        context_length=config.max_position_embeddings,
        num_layers=config.num_hidden_layers,
        attention_heads=config.num_attention_heads,
        kv_heads=config.kv_heads,
        head_size=config.head_dim or config.hidden_size // config.num_attention_heads,
    )
    return Verdict(problems=[], facts=facts)


def check_reward(
    repo: str,
    *,
    pin: bool = True,
    hub_token: str | None = None,
    folder_roots: Sequence[Path] | None = None,
    s3_client: Callable[[], Any] | None = None,
) -> RewardVerdict:
    """Accepts any sequence classifier with one or two logits."""
    found = _inspect(
        partial(_open_repo, repo, None, hub_token, folder_roots, s3_client, pin), rules.classifier_problems
    )
    if isinstance(found, list):
        return RewardVerdict(problems=found)
    return RewardVerdict(problems=[], facts=RewardFacts(source=found.source, num_parameters=found.num_parameters))


@dataclass(frozen=True)
class _Admitted:
    source: Source
    config: ModelConfig
    num_parameters: int


def _inspect(
    open_repo: Callable[[], Repo], role_problems: Callable[[ModelConfig], Iterable[str]]
) -> _Admitted | list[str]:
    try:
        repo = open_repo()
        refuse_other_formats(repo)
    except InputError as error:
        return [str(error)]

    problems: list[str] = []
    config = weights = None
    with _noting(problems):
        config = read_config(repo)
        problems += [*role_problems(config), *rules.config_problems(config)]
    with _noting(problems):
        weights = read_weights(repo)
    with _noting(problems):
        problems += rules.tokenizer_problems(repo)
    if config and weights:
        problems += rules.vocabulary_problems(config, weights.shapes)
    if problems or config is None or weights is None:
        return list(dict.fromkeys(problems))  # a gated repo refuses every file in the same words

    other_files = sorted(rules.ENGINE_FILES & repo.files)
    try:
        pinned = repo.pin(weights.files + other_files)
    except InputError as error:
        return [str(error)]
    source = Source(
        kind=repo.kind,
        location=repo.location,
        revision=pinned,
        weight_files=weights.files,
        other_files=other_files,
        weight_bytes=weights.size,
    )
    return _Admitted(source, config, count_parameters(weights.shapes, tied_head=config.tie_word_embeddings))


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
