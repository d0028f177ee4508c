"""Is this repo servable? Decided without its weights."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tiltyard.admission import quantized, rules
from tiltyard.admission.adapters import check as adapters
from tiltyard.admission.adapters.base import Base
from tiltyard.admission.adapters.config import CONFIG_FILE
from tiltyard.admission.hybrids import hybrid_cache
from tiltyard.admission.inspection import Inspected, SizedModel, inspect_repo, noting
from tiltyard.admission.projections import find_projections, quantized_projections
from tiltyard.admission.quantized import Engine
from tiltyard.admission.sources.folder import FolderRepo
from tiltyard.admission.sources.hub import HubRepo
from tiltyard.admission.sources.repo import Repo, read_json
from tiltyard.admission.sources.roots import Roots, require_allowed
from tiltyard.errors import InputError, TiltyardError
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.names import is_hub_repo, read_hub_address
from tiltyard.submission.source import AdapterFacts, ModelFacts, RewardFacts
from tiltyard.validation import explain

_ADAPTER_BESIDE_WEIGHTS = (
    "the repo holds both a whole model and an adapter, and the model is served without the adapter; "
    "submit the adapter from a repo of its own"
)
_GENERATION_FILE = "generation_config.json"
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty")
_OUR_NAMES = {name: name for name in _SAMPLING} | {"stop_strings": "stopping_words"}


class _Findings(BaseModel, frozen=True):
    problems: list[str]
    warnings: list[str] = []

    @property
    def ok(self) -> bool:
        return not self.problems


class ModelFindings(_Findings, frozen=True):
    facts: ModelFacts | None = None  # given whenever the model could be sized, so only `ok` says that it passed
    adapter: AdapterFacts | None = None  # one that can share its base's server. `facts` are then the base's
    has_chat_template: bool = False
    template_problem: str | None = None  # why `formatter: chat_template` would fail
    sampling: dict[str, Any] = {}  # what its generation config recommends


class RewardFindings(_Findings, frozen=True):
    facts: RewardFacts | None = None


def check_model(
    repo: str,
    revision: str | None,
    *,
    context_tokens: int,
    engine: Engine = "transformers",
    pin: bool = True,
    hub_token: str | None = None,
    folder_roots: Roots = None,
    s3_client: Callable[[], Any] | None = None,
    base_repo: str | None = None,
    base_revision: str | None = None,
    cache_folder: Path | None = None,
    adapter_chat_template: bool = True,
) -> ModelFindings:
    """Raises TransientError when the hub is down. Without `hub_token`, the hub is asked anonymously.

    Without `pin`, a folder is hashed only to compare it with a given revision. `cache_folder` keeps the results
    of trial loads.
    """
    open_repo = partial(_open_repo, hub_token=hub_token, roots=folder_roots, s3_client=s3_client, pin=pin)
    role_problems = partial(rules.causal_problems, context_tokens=context_tokens, engine=engine)
    inspect = partial(inspect_repo, role_problems=role_problems, cache=cache_folder)
    try:
        submitted = open_repo(repo, revision)
        if adapters.is_adapter(submitted):
            config = adapters.read_adapter_config(submitted)
            location, base_revision = adapters.locate_base(config, base_repo, base_revision)
            base = inspect(open_base := cache(partial(open_repo, location, base_revision)))
            problems = [*config.problems(), *(f"Its base, {location}: {problem}" for problem in base.problems)]
            base, adapter = replace(base, warnings=[f"its base: {warning}" for warning in base.warnings]), None
            if problems or not base.model:
                return _findings(base, engine, [], problems, base.warnings)
            with noting(problems):
                base, adapter = adapters.Adaptation(
                    submitted, config, open_base(), base.model, engine, adapter_chat_template, cache_folder
                ).check(base)
            return _findings(base, engine, [open_base(), submitted], problems, base.warnings, adapter)
    except InputError as error:
        return ModelFindings(problems=[str(error)])
    found = inspect(lambda: submitted)
    problems, warnings = list(found.problems), list(found.warnings)
    if base_repo or base_revision:
        problems.append(f"base_repo and base_revision are for an adapter, and {repo} is not one.")
    if CONFIG_FILE in submitted.files:
        warnings.append(_ADAPTER_BESIDE_WEIGHTS)
    return _findings(found, engine, [submitted], problems, warnings)


def _findings(
    found: Inspected,
    engine: Engine,
    repos: list[Repo],
    problems: list[str],
    warnings: list[str],
    adapter: AdapterFacts | None = None,
) -> ModelFindings:
    sampling: dict[str, Any] = {}
    with noting(problems):
        sampling, unused = _recommended_sampling([] if problems else repos)
        warnings = warnings + unused
    return ModelFindings(
        problems=problems,
        warnings=warnings,
        facts=_facts(found.model, engine),
        adapter=adapter,
        has_chat_template=found.has_chat_template,
        template_problem=found.template_problem,
        sampling=sampling,
    )


def named_base(
    repo: str, revision: str | None, hub_token: str | None, roots: Roots, s3_client: Callable[[], Any]
) -> str | None:
    """None unless the repo is an adapter that can be read. What is wrong with it is for `check_model` to say."""
    with suppress(TiltyardError):
        if adapters.is_adapter(found := _open_repo(repo, revision, hub_token, roots, s3_client, pin=False)):
            return adapters.locate_base(adapters.read_adapter_config(found), None, None)[0]
    return None


def check_reward(
    repo: str,
    *,
    pin: bool = True,
    hub_token: str | None = None,
    folder_roots: Roots = None,
    s3_client: Callable[[], Any] | None = None,
    cache_folder: Path | None = None,
) -> RewardFindings:
    """Accepts any sequence classifier with one or two logits."""
    open_repo = partial(_open_repo, repo, None, hub_token, folder_roots, s3_client, pin)
    return _reward_findings(inspect_repo(open_repo, rules.classifier_problems, cache_folder))


def check_learned_base(
    version: str, repo: str, revision: str | None, *, pin: bool = True, hub_token: str | None = None
) -> RewardFindings:
    """Only pins and sizes it. An operator chose it, and training has loaded it, so it may be any model anywhere."""
    open_repo = partial(_open_repo, repo, revision, hub_token, None, None, pin)
    return _reward_findings(inspect_repo(open_repo, lambda _: (), None, with_trial=False), version)


def _reward_findings(found: Inspected, learned: str | None = None) -> RewardFindings:
    model = found.model
    facts = model and RewardFacts(source=model.source, num_parameters=model.num_parameters, learned=learned)
    return RewardFindings(problems=found.problems, warnings=found.warnings, facts=facts)


def _facts(found: SizedModel | None, engine: Engine) -> ModelFacts | None:
    if found is None:
        return None
    config = found.config
    if not (config.num_hidden_layers and config.hidden_size and config.num_attention_heads and config.kv_heads):
        return None
    quantization = config.quantization_config
    passes_through = quantization and not any(quantized.engine_problems(quantization, engine))
    head_size = config.head_dim or config.hidden_size // config.num_attention_heads
    return ModelFacts(
        source=found.source,
        architecture=config.architecture or config.model_type,
        num_parameters=found.num_parameters,
        context_length=config.max_position_embeddings,
        num_layers=config.num_hidden_layers,
        attention_heads=config.num_attention_heads,
        kv_heads=config.kv_heads,
        head_size=head_size,
        quantized_with=quantization.method if quantization and passes_through else None,
        projections=(
            quantized_projections(found.stored) if quantization else find_projections(config.model_type, found.stored)
        ),
        vocabulary_size=config.vocab_size,
        largest_tensor=max(map(math.prod, found.stored.values())),
        adapter_values_per_rank=Base(config, found.logical).values_per_rank,
        merged=found.merged,
        hybrid_cache=hybrid_cache(found.document, config.num_hidden_layers, 2 * config.kv_heads * head_size),
    )


def _open_repo(
    location: str,
    revision: str | None,
    hub_token: str | None,
    roots: Roots,
    s3_client: Callable[[], Any] | None,
    pin: bool,
) -> Repo:
    location, revision = read_hub_address(location, revision)
    if is_hub_repo(location):
        return HubRepo(location, revision, hub_token, roots)
    require_allowed(location, roots)
    if location.startswith("s3://"):
        from tiltyard.admission.sources.bucket import BucketRepo  # boto3 is slow to import

        return BucketRepo(location, revision, s3_client() if s3_client else None)
    return FolderRepo(location, revision, roots, hashed=pin)


def _recommended_sampling(repos: Sequence[Repo]) -> tuple[dict[str, Any], list[str]]:
    """The values, and a warning for each that cannot be used. A later repo's win, as an adapter's do."""
    sampling: dict[str, Any] = {}
    warnings = []
    for config in (read_json(repo, _GENERATION_FILE) for repo in repos if _GENERATION_FILE in repo.files):
        for key, name in _OUR_NAMES.items():
            if (value := config.get(key)) is None:
                continue
            try:
                given = {name: [value] if key == "stop_strings" and isinstance(value, str) else value}
                sampling[name] = getattr(GenerationParams.model_validate(given), name)
            except ValidationError as error:
                warnings.append(f"{_GENERATION_FILE} recommends a value that is not used ({explain(error)})")
        if config.get("do_sample") is False:
            sampling["temperature"] = 0.0
    return sampling, warnings
