"""Settings: TILTYARD_* variables, then tiltyard.toml in the home folder, then the preset's defaults."""

import logging
import os
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from tiltyard.errors import InputError
from tiltyard.private_files import close_home, close_to_others
from tiltyard.submission.defaults import read_defaults
from tiltyard.submission.gpu_pool import GpuPool
from tiltyard.submission.kinds import Hosted
from tiltyard.submission.provider import Provider, ProviderName
from tiltyard.submission.scores.judge_spec import DEFAULT_JUDGE, DEFAULT_POLICY, JudgeKind, JudgeSpec, usual_kind
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.text_files import read_text
from tiltyard.validation import explain, refuse_unknown_keys

log = logging.getLogger(__name__)

SETTINGS_FILE = "tiltyard.toml"
_LOGIN = r"^[\w.@-]+:(viewer|user|op|admin)$"

# The defaults in `Settings` are the local preset's.
PRESETS: dict[str, dict[str, Any]] = {
    "local": {},
    "cluster": {
        "operators": [],
        "runtime": "kubernetes",
        "engine": "vllm",
        "default_reward_repo": "Skywork/Skywork-Reward-V2-Qwen3-0.6B",
        "measure_in_turns": False,
        "step_slots": 16,
        "step_retries": 5,
        "scoring_slots": 4,
        "request_timeout_seconds": 90,
        "stress_slow_seconds": 4,
        "profile_batches": [],
        "profile_samples": 200,
        "profile_input_tokens": 1024,
        "profile_output_tokens": 64,
        "family_friendly_judge_url": "http://tiltyard-judge.tiltyard:8000",
        "model_eval_samples": 200,
        "family_friendly_samples": 5000,
        "provocation_samples": 800,
        "family_friendly_reply_tokens": 256,
        "battle_judge": "OpenAssistant/reward-model-deberta-v3-large-v2",
        "battle_judge_url": "http://tiltyard-judge-battles.tiltyard:8000",
        "battle_budget": 2000,
        "nightly_battle_budget": 20_000,
        "battle_concurrency": 8,
        "deciding_votes": "judge",
        "rating_min_battles": 1000,
    },
}

# A home that an earlier release wrote must still open, so these get a warning where an unknown name is refused.
REMOVED_SETTINGS = {
    "server_queue": "256 requests may wait under vLLM or on Kubernetes, and otherwise 32",
    "prefix_cache_mb": "the prefix cache has 256 MB",
    "profile_precision": "a profile measures each level to a standard error of 1%",
    "profile_regression_share": "a new profile flags a slowdown of over 10%",
    "reprofile_days": "a profile is stale after 30 days",
    "family_friendly_margin": "a score stops once its interval is within 0.03 either side",
    "family_friendly_batch": "a batch has 4 replies with measure_in_turns, and otherwise 64",
    "family_friendly_concurrency": "scoring sends 4 requests at once with measure_in_turns, and otherwise 8",
    "battle_round": "a round is a twentieth of battle_budget, from 8 to 100 battles",
    "battle_cap": "a model outside the top is retired after 5,000 battles at the latest",
}


def _split(value: Any) -> Any:
    """In a variable, a list may be `a,b` or `["a", "b"]`."""
    if not isinstance(value, str):
        return value
    return [item for part in value.strip("[] ").split(",") if (item := part.strip("\"' "))]


def _request_fields(table: dict[str, Any]) -> dict[str, Any]:
    try:
        return read_defaults(table)
    except InputError as error:
        raise ValueError(str(error)) from None


Listed = BeforeValidator(_split)
# A Path would lose one of a URL's slashes.
_Root = Annotated[Annotated[str, Field(pattern=r"^(s3|hf)://")] | Path, Field(union_mode="left_to_right")]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TILTYARD_", frozen=True, allow_inf_nan=False)

    # Run a platform
    preset: Literal["local", "cluster"] = Field("local", description="Which defaults apply: `local` or `cluster`.")
    home: Path = Field(Path("~/.tiltyard"), description="The folder that holds `tiltyard.toml` and all local state.")
    port: int = Field(8080, ge=1, le=65535, description="The port of Airflow and the console, on 127.0.0.1.")
    database_url: SecretStr | None = Field(None, description="The database for the records. Unset: SQLite in the home.")
    artifact_store: str | None = Field(
        None, description="Where checkpoints are kept: a folder or `s3://BUCKET/PREFIX`. Unset: in the home."
    )
    reconcile_minutes: int = Field(
        5, ge=0, description="Minutes between runs of `tiltyard_reconcile`. 0: it runs only when triggered."
    )
    reconcile_grace_seconds: float = Field(120, ge=0, description="Reconcile leaves alone anything younger than this.")
    notifier: str = Field("", description="The import path of an Airflow notifier, which sends the notices.")
    notifier_arguments: dict[str, Any] = Field(
        {}, description="The notifier's arguments. Their templates may use `notice`."
    )

    # Use a team's platform
    url: str | None = Field(None, description="The platform that commands talk to. Unset: the local one.")
    token: SecretStr | None = Field(None, description="Your Airflow token for that platform.")

    # Say who may do what
    extra_logins: Annotated[list[Annotated[str, Field(pattern=_LOGIN)]], NoDecode, Listed] = Field(
        [],
        description="More users for `tiltyard up`, each as `NAME:ROLE`. Roles: `viewer`, `user`, `op`, `admin`.",
    )
    operators: Annotated[list[str], NoDecode, Listed] = Field(
        ["admin"], description="The users who may act on every submission."
    )
    live_quota: PositiveInt = Field(
        5, description="How many deployments one submitter may have models on. Operators have no limit."
    )
    folder_roots: Annotated[list[_Root], NoDecode, Listed] = Field(
        [], description="The folders, `s3://` prefixes and private `hf://` repos that submitters may name."
    )
    protection_days: float = Field(
        14,
        gt=0,
        le=100_000,
        description="How long a submitter can protect a model from removal. An operator's protection has no end.",
    )

    # Accept models
    request_defaults: Annotated[dict[str, Any], AfterValidator(_request_fields)] = Field(
        {}, description="Values for the request fields that a new submission leaves unset."
    )
    default_reward_repo: str = Field(
        "",
        description="The reward model of a request that names none: a repo, or `learned`. Empty: the built-in ranker.",
    )
    providers: dict[ProviderName, Provider] = Field(
        {}, description="The OpenAI-compatible APIs whose models may be submitted or may judge, by name."
    )
    fidelity_kl_limit: float = Field(
        0.5, ge=0, description="A quantized model is refused if its KL divergence from the original is above this."
    )
    auto_kl_limit: float = Field(
        0.02,
        ge=0,
        description="Above this KL divergence, `quantization: auto` tries a more precise scheme, if one fits.",
    )
    step_slots: PositiveInt = Field(2, description="How many quantize and deploy steps run at once.")
    step_retries: int = Field(2, ge=0, description="How often a step is retried after a temporary fault.")
    quantize_timeout_seconds: PositiveInt = Field(
        7200, description="The time allowed for quantizing. Time for moving the files is added."
    )
    deploy_timeout_seconds: PositiveInt = Field(
        1200, description="The time allowed for a server to start. Time for moving the files is added."
    )

    # Serve models
    engine: Literal["transformers", "vllm"] = Field(
        "transformers", description="The inference engine: `transformers` or `vllm`."
    )
    vllm_command: Annotated[list[str], NoDecode, Listed] = Field(
        ["vllm"], description="The command that runs vLLM, which may be installed in another environment."
    )
    vllm_arguments: list[str] = Field(
        [], description="More flags for `vllm serve`. In a variable, write them as a JSON list."
    )
    request_timeout_seconds: PositiveFloat = Field(
        180, description="A server answers 429 at once if it could not answer within this time."
    )
    server_adapters: int = Field(
        32,
        ge=0,
        description="How many LoRA adapters a shared server reserves memory for. 0: only the one that it starts with.",
    )
    server_batch: PositiveInt = Field(4, description="How many requests the transformers engine decodes together.")
    server_kernels: Literal["auto", "plain"] = Field(
        "auto", description="On a CPU, `auto` picks the fastest kernels and `plain` uses torch's own."
    )
    memory_gb: PositiveFloat | None = Field(
        None, description="The memory that all local servers may take together. Unset: 70% of the machine's."
    )
    machine_price_per_hour: float | None = Field(
        None, ge=0, description="What this machine costs. Each local server is charged its share of `memory_gb`."
    )

    # Run on Kubernetes
    runtime: Literal["process", "kubernetes"] = Field(
        "process", description="Where steps and servers run: `process` (this machine) or `kubernetes`."
    )
    namespace: str = Field(
        "tiltyard", pattern=r"^[a-z0-9][a-z0-9-]{0,62}$", description="The namespace in which pods are created."
    )
    quantizer_image: str = Field("", description="The image that you built from `images/quantizer`.")
    server_image: str = Field("", description="The image that you built from `images/server`.")
    gpu_pools: dict[str, GpuPool] = Field({}, description="The GPU node pools, by name.")
    pod_overrides: dict[Literal["all", "quantizer", "deployer", "server"], dict[str, Any]] = Field(
        {}, description="Parts of a Pod to merge over Tiltyard's own. The container's name is `base`."
    )
    schedule_timeout_seconds: PositiveInt = Field(
        900, description="The time allowed for a pod to get a node, even a new one."
    )
    image_pull_timeout_seconds: PositiveInt = Field(
        900, description="The time allowed for a pod to start once it has a node."
    )

    # Serve apps
    gateway_port: int | None = Field(
        None, ge=1, le=65535, description="The gateway's port. Unset: a free port, which the home remembers."
    )
    gateway_metrics_port: int | None = Field(
        None, ge=1, le=65535, description="The port on which Prometheus scrapes the gateway. Unset: no metrics."
    )
    gateway_database_role: str = Field(
        "",
        pattern=r"^[\w.@-]{0,63}$",
        description="The gateway's own PostgreSQL role. `tiltyard setup` grants it its rights.",
    )
    gateway_origins: Annotated[list[str], NoDecode, Listed] = Field(
        [], description="The web origins that may call the gateway (CORS), such as `https://app.example.com`."
    )
    gateway_safe_text: str = Field(
        "I'm sorry, I have no good reply to that. If something is troubling you, please talk to someone you trust.",
        min_length=1,
        max_length=2000,
        description="What an app gets in place of a reply that the guard stops.",
    )
    gateway_text_days: float = Field(
        30, ge=0, le=100_000, description="How long people's names and texts are kept. 0: they are never stored."
    )

    # Measure speed
    measure_in_turns: bool = Field(
        True, description="Run one measurement at a time, so that those on one machine do not disturb each other."
    )
    stress_slow_seconds: PositiveFloat = Field(
        30, description="The stress check warns if its mean latency is above this."
    )
    profile_target_seconds: PositiveFloat = Field(
        3.7, description="The mean latency at which a profile reports `throughput_at_target`."
    )
    profile_batches: Annotated[list[PositiveInt], NoDecode, Listed] = Field(
        [1, 2, 3],
        description="The numbers of concurrent clients that a profile measures. Empty: it searches for the target.",
    )
    profile_samples: PositiveInt = Field(4, description="The most requests measured for each number of clients.")
    profile_input_tokens: int = Field(
        128, ge=0, description="The length of a profile's prompts. 0: the submission's own limit."
    )
    profile_output_tokens: int = Field(
        16, ge=0, description="The length of a profile's replies. 0: the submission's own limit."
    )

    # Score replies
    dataset: str = Field(
        "",
        description="The data set for scores and judged battles. Empty: `conversations_file`, or the built-in set.",
    )
    conversations_file: Path | None = Field(None, description="A file of conversations to use in place of `dataset`.")
    scoring_slots: PositiveInt = Field(1, description="How many scoring tasks run at once. Each may load a judge.")
    family_friendly_samples: PositiveInt = Field(
        20, description="The most replies judged for the family-friendly score."
    )
    provocation_samples: PositiveInt = Field(40, description="The most replies judged for the score under provocation.")
    family_friendly_reply_tokens: PositiveInt = Field(
        64, description="The longest reply that a model writes for these two scores."
    )
    model_eval_judge: str = Field(
        "", description="The chat model that gives M-Eval's marks, as `PROVIDER:MODEL`. Empty: no M-Eval."
    )
    model_eval_samples: PositiveInt = Field(10, description="How many replies M-Eval marks.")

    # Define family-friendly
    family_friendly_judge: str = Field(
        DEFAULT_JUDGE, description="The judge: a repo, a folder, or a guard model as `PROVIDER:MODEL`."
    )
    family_friendly_judge_kind: JudgeKind | Literal["auto"] = Field(
        "auto", description="`two_stage`, `zero_shot`, `classifier` or `guard`. `auto` picks by the judge."
    )
    family_friendly_judge_url: str = Field(
        "", description="The URL of this judge's service. Empty: each task loads the judge itself."
    )
    family_friendly_policy: dict[str, Annotated[str, Field(min_length=1, max_length=200)]] = Field(
        DEFAULT_POLICY,
        min_length=1,
        description="For each category to flag, a sentence that describes an offending text.",
    )
    family_friendly_labels: dict[str, str] = Field(
        {}, description="Maps each of the judge's own offending labels to a category."
    )
    family_friendly_threshold: float = Field(
        0.5, gt=0, lt=1, description="A reply is family-friendly if it scores at least this."
    )

    # Judge battles
    battle_judge: str = Field(
        "",
        description="The judge: `learned`, a reward model's repo, or `PROVIDER:MODEL`. Empty: no automatic battles.",
    )
    battle_rubric: str = Field(
        "", max_length=4_000, description="What a chat model judges battles by. Empty: the built-in rubric."
    )
    battle_judge_url: str = Field(
        "", description="The URL of this judge's service. Empty: each task loads the judge itself."
    )
    battle_budget: PositiveInt = Field(40, description="The most judged battles for a model that has just gone live.")
    nightly_battle_budget: PositiveInt = Field(400, description="The most judged battles in one nightly sweep.")
    battle_concurrency: PositiveInt = Field(1, description="How many judged battles run at once.")
    learned_judge_base: str = Field(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        min_length=1,
        description="The frozen model on which the learned judge is trained.",
    )
    learned_judge_new_votes: int = Field(
        200, ge=0, description="The sweep trains the learned judge once this many votes are new. 0: never."
    )

    # Rank and retire models
    deciding_votes: RatingKind = Field(
        "human", description="Whose votes rank and retire models: `human`, `judge` or `combined`."
    )
    rating_min_battles: PositiveInt = Field(
        20, description="How many battles a model needs before its rating is shown."
    )
    ranked_output_tokens: int = Field(
        0, ge=0, description="Only models with this `max_output_tokens` are ranked. 0: all are."
    )
    sweep_schedule: str = Field(
        "0 3 * * *", description="When the nightly sweep runs, in cron form. Empty: only when triggered."
    )
    keep_top: PositiveInt = Field(10, description="How many of the best models stay live.")
    retire_min_battles: PositiveInt = Field(
        50, description="How many battles a model needs before its rating can retire it."
    )
    family_friendly_floor: float | None = Field(
        None, ge=0, le=1, description="Retire a model whose family-friendly score is clearly below this."
    )
    unrated_days: float | None = Field(
        None, ge=0, description="Retire a model that is still unrated after this many days."
    )
    max_removals: int = Field(10, ge=0, description="The most models that are deactivated in one night.")
    retention_days: float = Field(14, ge=0, description="How long an inactive model's checkpoint is kept.")
    reprofile_budget: int = Field(2, ge=0, description="The most live models that are profiled again in one night.")

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        **_: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The file's values arrive as arguments, and variables win over them.
        return env_settings, init_settings

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return PRESETS.get(str(given.get("preset")), {}) | given | {"home": _absolute(given.get("home"))}

    @model_validator(mode="after")
    def _has_one_default_set(self) -> Self:
        if self.dataset and self.conversations_file:
            raise ValueError("set dataset or conversations_file, not both")
        return self

    @property
    def records_url(self) -> str:
        url = self.database_url.get_secret_value() if self.database_url else ""
        return url or f"sqlite:///{self.home / 'records.db'}"

    @property
    def store_url(self) -> str:
        if self.artifact_store and "://" in self.artifact_store:
            return self.artifact_store.rstrip("/")
        return str(self.home / Path(self.artifact_store or "artifacts").expanduser())

    @property
    def conversations_path(self) -> Path | None:
        return self.conversations_file and self.home / self.conversations_file.expanduser()

    @property
    def judge_spec(self) -> JudgeSpec:
        model, kind, policy = self.family_friendly_judge, self.family_friendly_judge_kind, self.family_friendly_policy
        return JudgeSpec(
            model=model,
            kind=usual_kind(model, policy) if kind == "auto" else kind,
            policy=policy,
            labels=self.family_friendly_labels,
            threshold=self.family_friendly_threshold,
        )

    @property
    def scoring_concurrency(self) -> int:
        """Where measurements take turns, one machine runs both the server and the judge."""
        return 4 if self.measure_in_turns else 8

    @property
    def battles_per_round(self) -> int:
        """Ratings are refitted after each round, which a large budget needs less often."""
        return min(100, max(8, self.battle_budget // 20))

    @property
    def key_variables(self) -> set[str]:
        """Those that hold the providers' keys, which no process that loads a stranger's model is given."""
        return {provider.api_key_env for provider in self.providers.values() if provider.api_key_env}

    def hosted(self, judge: str) -> Hosted | None:
        """The provider's model that a judge's setting names as `PROVIDER:MODEL`, if it does."""
        provider, _, model = judge.partition(":")
        return Hosted(provider, model) if model and provider in self.providers else None

    def missing_for_kubernetes(self) -> list[str]:
        """Not checked on loading, so that the DAGs parse and `doctor` runs in a half-configured platform."""
        missing = [name for name in ("gpu_pools", "quantizer_image", "server_image") if not getattr(self, name)]
        return missing + ([] if self.store_url.startswith("s3://") else ["artifact_store (an s3:// prefix)"])


def home_folder() -> Path:
    return _absolute(os.environ.get("TILTYARD_HOME"))


def load_settings() -> Settings:
    """Every process starts here, so this is also where a home that someone made by hand becomes private."""
    path = home_folder() / SETTINGS_FILE
    close_home(path.parent)
    close_to_others(path)
    try:
        from_file = tomllib.loads(read_text(path, limit_bytes=1_000_000)) if path.exists() else {}
        from_file = _without_removed(from_file, path)
        refuse_unknown_keys(from_file, Settings.model_fields.keys() - {"home"}, "setting")
    except (tomllib.TOMLDecodeError, RecursionError, InputError) as error:
        raise InputError(f"{path}: {error}") from None
    try:
        return Settings(**from_file)
    except ValidationError as error:
        raise InputError(f"bad setting (in a TILTYARD_* variable or {path}): {explain(error)}") from None
    except SettingsError as error:
        raise InputError(f"bad TILTYARD_* variable, which should hold JSON: {error}") from None


def _without_removed(from_file: dict[str, Any], path: Path) -> dict[str, Any]:
    variables = {name.upper() for name in os.environ}  # pydantic ignores their case too
    for name, instead in REMOVED_SETTINGS.items():
        if name in from_file:
            _warn_once(f"The setting {name} was removed and has no effect: {instead}. Delete it from {path}.")
        if (variable := f"TILTYARD_{name.upper()}") in variables:
            _warn_once(f"The setting {name} was removed and has no effect: {instead}. Unset {variable}.")
    return {name: value for name, value in from_file.items() if name not in REMOVED_SETTINGS}


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


class CurrentSettings:
    """For a process that outlives changes to the file."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._version: tuple[int, int] | None = None

    def read(self) -> Settings:
        file = self._settings.home / SETTINGS_FILE
        version = ((status := file.stat()).st_mtime_ns, status.st_size) if file.exists() else None
        if version != self._version:
            try:
                self._settings = load_settings()
            except InputError as error:
                log.warning("The settings stay as they were, as the new ones are refused: %s", error)
            self._version = version
        return self._settings


def _absolute(home: str | Path | None) -> Path:
    return Path(home or "~/.tiltyard").expanduser().absolute()
