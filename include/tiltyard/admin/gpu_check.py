"""Proves the pools: a small model goes through each scheme on each, in the pods and programs that submissions use.

It makes no record, so its model never meets a user or a battle. Its pods and files carry an installation id of their
own, which keeps reconcile from removing them under it and lets it find what a killed check left.
"""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import fmean, median
from typing import get_args

from filelock import FileLock
from pydantic import BaseModel

from tiltyard.admin.lone_step import run_step_alone
from tiltyard.artifacts.checkpoint import Manifest, read_manifest
from tiltyard.artifacts.location import open_store
from tiltyard.artifacts.store import Store
from tiltyard.errors import InputError, TiltyardError
from tiltyard.measurement.client import ServerClient
from tiltyard.measurement.prompts import fresh_prompt
from tiltyard.pipeline.deployments.deploy import Deploy, deploy_spec
from tiltyard.pipeline.deployments.specs import new_deployment, server_spec
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rollout.admit import inspect
from tiltyard.pipeline.rollout.quantize import Quantize, reward_builds
from tiltyard.quantizer.choice import fidelity_of
from tiltyard.quantizer.spec import Build, Probe, QuantizeSpec
from tiltyard.records import ledger
from tiltyard.runtime.deploy import DeployResult
from tiltyard.runtime.placement import MEMORY_POOL, capacity, real_gpus
from tiltyard.runtime.schemes import all_fits
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.plan import Plan, Scheme
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import SYSTEM_USER
from tiltyard.submission.scores.measurements import Workload
from tiltyard.submission.source import ModelFacts, RewardFacts
from tiltyard.validation import unknown_name

_NAME = "doctor"
_PROBES = 64
# A share of 64 probes has a standard error of up to 0.06. A wrong kernel gives next to no agreement.
_AGREEMENT_TOLERANCE = 0.2
_WORKLOAD = Workload(input_tokens=128, output_tokens=16, best_of=8)
_PARAMS = GenerationParams(best_of=_WORKLOAD.best_of, max_input_tokens=512, max_output_tokens=64)
_REQUEST = {"formatter": "pygmalion", "generation_params": _PARAMS.model_dump()}
_TIMED_REQUESTS = 3
_REQUEST_SECONDS = 600


class Trial(BaseModel):
    """One scheme on one pool. What was not reached is null."""

    pool: str
    scheme: Scheme
    ok: bool = False
    loaded: bool = False
    detail: str = ""  # the hardware, or else why it was not tried or what went wrong
    kl_divergence: float | None = None  # of the artifact from its source
    agreement: float | None = None  # how often the running server's first choice is the source's
    expected_agreement: float | None = None  # the same for the artifact, by the fidelity check
    tokens_per_second: float | None = None  # generated, one request at a time
    predicted_host_mb: int | None = None
    used_host_mb: int | None = None
    predicted_gpu_mb: int | None = None
    used_gpu_mb: int | None = None


def check_pools(
    platform: Platform, repo: str, pools: Sequence[str], schemes: Sequence[str], on_progress: Callable[[str], object]
) -> list[Trial]:
    """Empty lists mean all."""
    known_pools = list(platform.settings.gpu_pools) if platform.on_kubernetes else [MEMORY_POOL]
    for kind, given, known in (("pool", pools, known_pools), ("scheme", schemes, get_args(Scheme))):
        for name in set(given) - set(known):
            raise InputError(unknown_name(kind, name, known))
    found = inspect(platform, parse_request({"model_repo": repo, **_REQUEST}), SYSTEM_USER, defaults={})
    if found.problems or found.model is None:
        raise InputError("; ".join(found.problems))
    chosen = [scheme for scheme in get_args(Scheme) if scheme in schemes or not schemes]
    trials = []
    with FileLock(platform.settings.home / f"{_NAME}.lock"):
        check = _PoolCheck(platform, _apart_from(platform), found.model, found.reward)
        check.clean_up()
        for pool, scheme in product(pools or known_pools, chosen):
            on_progress(f"Trying {scheme} on pool {pool}")
            trials.append(check.run(pool, scheme))
    return trials


def _apart_from(real: Platform) -> Platform:
    # Under another home, local servers and scratch files are apart too.
    settings = real.settings.model_copy(
        update={"home": real.settings.home / _NAME, "artifact_store": real.settings.store_url}
    )
    platform = Platform(settings, real.credentials)
    platform.installation = f"{real.installation}-{_NAME}"
    return platform


@dataclass(frozen=True)
class _PoolCheck:
    real: Platform
    platform: Platform
    model: ModelFacts
    reward: RewardFacts | None

    def run(self, pool: str, scheme: Scheme) -> Trial:
        trial = Trial(pool=pool, scheme=scheme)
        try:
            plan = self._plan(pool, scheme)
        except InputError as refusal:  # as a submission's would be, so no fault of the pool
            return trial.model_copy(update={"ok": True, "detail": f"refused at admission: {refusal}"})
        try:
            self._require_room(plan)
            manifest = self._quantize(plan)
            endpoint = self._deploy(plan)
            trial.loaded = True
            self._measure(trial, plan, manifest, endpoint)
        except TiltyardError as error:
            trial.ok, trial.detail = False, str(error)
        finally:
            self.clean_up()
        return trial

    def clean_up(self) -> None:
        platform = self.platform
        if platform.step_pods:
            platform.step_pods.remove(_NAME)
        platform.servers.remove(_NAME)
        self._whole_store.delete(platform.installation)
        shutil.rmtree(platform.settings.home, ignore_errors=True)

    @cached_property
    def _whole_store(self) -> Store:
        return open_store(self.real.settings.store_url, self.real.credentials.s3_client)

    def _plan(self, pool: str, scheme: Scheme) -> Plan:
        named_pool = pool if self.platform.on_kubernetes else None
        request = parse_request({"model_repo": _NAME, "quantization": scheme, "gpu_pool": named_pool, **_REQUEST})
        return Plan(
            model=self.model,
            scheme=scheme,
            artifact=f"models/{scheme}",
            reward=self.reward,
            reward_artifact=self.reward and "rewards/none",
            placement=all_fits(self.platform.settings, request, self.model, self.reward)[0].placement,
        )

    def _require_room(self, plan: Plan) -> None:
        pool = plan.placement.pool
        with self.real.db.read() as db:
            if ledger.room_beside_servers(db, pool, capacity(self.real.settings, pool)) < plan.placement.amount:
                raise TiltyardError("not tried, as live servers fill the pool")

    def _quantize(self, plan: Plan) -> Manifest:
        gpus = plan.placement.gpus
        builds = [
            Build(
                source=plan.model.source,
                merged=plan.model.merged,
                scheme=plan.scheme,
                artifact=plan.artifact,
                gpus=gpus or 1,
                probes=_PROBES,
            ),
            *reward_builds(plan),
        ]
        needs_cuda = real_gpus(self.platform.settings, plan.placement) > 0
        run_step_alone(self.platform, Quantize, QuantizeSpec(builds=builds, needs_cuda=needs_cuda), plan, _NAME)
        if (manifest := read_manifest(self.platform.store, plan.artifact)) is None:
            raise TiltyardError("quantize: it left no artifact")
        return manifest

    def _deploy(self, plan: Plan) -> str:
        deployment = new_deployment(self.platform.settings, _NAME, plan, _PARAMS, dedicated=True)
        server = server_spec(self.platform, deployment).model_copy(update={"variants": None})
        spec = deploy_spec(self.platform, deployment, server, _NAME)
        return DeployResult.model_validate(run_step_alone(self.platform, Deploy, spec, plan, _NAME)).endpoint

    def _measure(self, trial: Trial, plan: Plan, manifest: Manifest, endpoint: str) -> None:
        room = plan.placement
        with ServerClient(endpoint, _REQUEST_SECONDS) as client:
            trial.detail = str(client.hardware())
            trial.tokens_per_second = _tokens_per_second(client)
            if fidelity := fidelity_of(manifest):
                probes = [Probe(**probe) for probe in manifest.details["probes"]]
                trial.agreement = fmean(client.next_token(probe.prompt) == probe.text for probe in probes)
                trial.kl_divergence, trial.expected_agreement = fidelity.kl_divergence, fidelity.top_token_agreement
            used = client.memory()
        trial.predicted_host_mb, trial.used_host_mb = room.server_memory_mb or room.amount, used.host_mb
        trial.predicted_gpu_mb, trial.used_gpu_mb = room.gpu_memory_mb or None, used.gpu_mb
        if (trial.agreement or 0) < (trial.expected_agreement or 0) - _AGREEMENT_TOLERANCE:
            raise TiltyardError("the server's choices are not its artifact's: the engine computes it wrongly here")
        trial.ok = True


def _tokens_per_second(client: ServerClient) -> float:
    def seconds() -> float:
        started = time.perf_counter()
        client.profile(fresh_prompt(_WORKLOAD.input_tokens), _WORKLOAD)
        return time.perf_counter() - started

    seconds()  # the first may compile kernels
    return _WORKLOAD.best_of * _WORKLOAD.output_tokens / median(seconds() for _ in range(_TIMED_REQUESTS))
