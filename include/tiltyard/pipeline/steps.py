"""The three steps that run outside the worker: what each is told, and what is done with its result."""

import logging
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pydantic import BaseModel

from tiltyard.artifacts.steps import LOG_MARK, read_outcome, write_spec
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.waiting import give_up
from tiltyard.quantizer.choice import choose, fidelity_of
from tiltyard.quantizer.spec import Build, QuantizeSpec
from tiltyard.records import claims, history, submissions
from tiltyard.records.claims import Kind
from tiltyard.runtime.deploy import DeployResult, DeploySpec
from tiltyard.runtime.kubernetes.target import Component
from tiltyard.server.spec import ServerSpec, Tuning
from tiltyard.settings import Settings
from tiltyard.submission.names import profiler_name, server_name
from tiltyard.submission.plan import Option, Plan
from tiltyard.submission.record import Record

log = logging.getLogger(__name__)


class Step(ABC):
    name: ClassVar[str]
    module: ClassVar[str]
    opening: ClassVar[str]
    component: ClassVar[Component]

    def __init__(self, job: Job) -> None:
        self.job = job
        self.prefix = f"steps/{job.run.key}/{self.name}"

    @staticmethod
    @abstractmethod
    def time_limit(settings: Settings) -> float: ...

    @abstractmethod
    def _spec(self, record: Record, plan: Plan) -> BaseModel | None:
        """None when there is nothing for the program to do."""

    @abstractmethod
    def _accept(self, result: dict[str, Any]) -> None: ...

    @property
    def arguments(self) -> list[str]:
        return [self.job.platform.store.url, self.prefix]

    def secrets(self) -> dict[str, str]:
        """Variables that a subprocess needs and that must not be stored. A pod gets them from Secrets."""
        return self.job.platform.store_environment()

    def prepare(self) -> bool:
        """Store the spec, and say whether the program has to run. For a blend it never has to."""
        record = self.job.wanted()
        if record.books.plan is None:
            log.info("Not needed, as a blend uses its members' artifacts and servers")
            return False
        self.job.platform.store.prepare()
        if (spec := self._spec(record, record.books.plan)) is None:
            self._accept({})
            return False
        write_spec(self.job.platform.store, self.prefix, spec)
        return True

    def relay(self, line: str) -> bool:
        """Copy a line of the program's output to the submission's log, if it is meant for it."""
        if is_ours := line.startswith(LOG_MARK):
            log.info("%s", line.removeprefix(LOG_MARK))
        return is_ours

    def relay_pod_log(self, pod: str, lines: list[str]) -> None:
        """Given a pod's whole output so far, copy the lines that are new. Any process can take over from another."""
        heading = f"Started pod {pod}"
        with self.job.platform.db.write() as db:
            items = history.log_of(db, self.job.submission_id, run_id=self.job.run.run_id, stage=self.name)
            logged = [item.entry for item in items]
            entries = [heading, *(line.removeprefix(LOG_MARK) for line in lines if line.startswith(LOG_MARK))]
            for entry in entries[len(logged) - logged.index(heading) if heading in logged else 0 :]:
                history.add_log(db, self.job.submission_id, "INFO", entry, stage=self.name, run=self.job.run)

    def finish(self, if_silent: TiltyardError) -> None:
        """Act on the program's outcome. `if_silent` is the cause to give when it left none."""
        self.job.wanted()
        outcome = read_outcome(self.job.platform.store, self.prefix)
        if outcome is None:
            raise if_silent
        if outcome.error is not None:
            raise (TransientError if outcome.retry else TiltyardError)(outcome.error)
        self._accept(outcome.result)
        self.job.platform.store.delete(self.prefix)


class Quantize(Step):
    name, module, opening = "quantize", "tiltyard.quantizer", "Preparing the artifact"
    component = "quantizer"

    @staticmethod
    def time_limit(settings: Settings) -> float:
        return settings.quantize_timeout_seconds

    def secrets(self) -> dict[str, str]:
        credentials, plan = self.job.platform.credentials, planned(self.job.record())
        reads_s3 = any(facts and facts.source.kind == "s3" for facts in (plan.model, plan.reward))
        s3 = credentials.s3_environment() if reads_s3 else super().secrets()
        return s3 | {"HF_TOKEN": credentials.hub_token() or ""}

    def _spec(self, record: Record, plan: Plan) -> QuantizeSpec | None:
        builds = [self._model_build(plan)]
        if plan.reward and plan.reward_artifact:
            builds.append(
                Build(source=plan.reward.source, scheme="none", artifact=plan.reward_artifact, is_causal=False)
            )
        missing = [build for build in builds if choose(self.job.platform.store, build).manifest is None]
        if builds[0] not in missing:
            log.info("Reusing the stored artifact")
        return QuantizeSpec(builds=missing) if missing else None

    def _model_build(self, plan: Plan) -> Build:
        settings, (*earlier, last) = self.job.platform.settings, plan.options
        build = Build(source=plan.model.source, max_kl=settings.fidelity_kl_limit, **dict(last))
        limit = min(settings.auto_kl_limit, settings.fidelity_kl_limit)
        for option in reversed(earlier):
            build = Build(source=plan.model.source, max_kl=limit, fallback=build, **dict(option))
        return build

    def _accept(self, result: dict[str, Any]) -> None:
        job, plan = self.job, planned(self.job.record())
        choice = choose(job.platform.store, self._model_build(plan))
        chosen = Option(scheme=choice.build.scheme, artifact=choice.build.artifact)
        if (manifest := choice.manifest) is None:
            raise TransientError(f"the quantizer finished, but {chosen.artifact} has no manifest")
        # The schemes before the chosen one keep their claims, which keep their figures for a resubmission.
        unused = {option.artifact for option in plan.options[plan.options.index(chosen) + 1 :]}
        with job.platform.db.write() as db:
            record = job.wanted(submissions.get(db, job.submission_id))
            held = claims.find(db, submission_id=job.submission_id, kind=Kind.ARTIFACT)
            claims.release(db, [claim for claim in held if claim.name in unused])
            notes = [*record.quantization_notes, *choice.passed_over, manifest.details.get("note")]
            record = record.with_books(plan=plan.model_copy(update=dict(chosen, fallbacks=[]))).but(
                artifact=chosen.artifact,
                artifact_bytes=manifest.size,
                quantization_scheme=manifest.details.get("scheme"),
                quantization_group_size=manifest.details.get("group_size"),
                quantization_notes=list(dict.fromkeys(filter(None, notes))),
                fidelity=fidelity_of(manifest),
            )
            submissions.save(db, record)
        give_up(job, Kind.BUILD)


class Deploy(Step):
    name, module, opening = "deploy", "tiltyard.runtime.deploy", "Deploying the server"
    component = "deployer"

    @staticmethod
    def time_limit(settings: Settings) -> float:
        # The program keeps the real limit itself, because it can say what the server was doing.
        return settings.deploy_timeout_seconds + pod_start_allowance(settings) + 120

    @property
    def server(self) -> str:
        return server_name(self.job.submission_id, self.job.run.key)

    def _spec(self, record: Record, plan: Plan) -> DeploySpec:
        platform = self.job.platform
        return DeploySpec(
            name=self.server,
            server=server_spec(platform, record),
            placement=plan.placement,
            target=platform.server_target,
            timeout_seconds=platform.settings.deploy_timeout_seconds + pod_start_allowance(platform.settings),
        )

    def _accept(self, result: dict[str, Any]) -> None:
        endpoint = DeployResult.model_validate(result).endpoint
        self.job.update(lambda record: record.but(endpoint=endpoint).with_books(server=self.server, server_deaths=[]))


class DeployProfiler(Deploy):
    name, opening = "deploy_profiler", "Deploying a profiler beside the live server"

    @property
    def server(self) -> str:
        return profiler_name(self.job.submission_id, self.job.run.key)

    def _accept(self, result: dict[str, Any]) -> None:
        """The record never points at a profiler, so that no chat can reach it."""


STEPS: dict[str, type[Step]] = {step.name: step for step in (Quantize, Deploy, DeployProfiler)}


def pod_start_allowance(settings: Settings) -> int:
    """A pool may have to grow a node, and the node to pull an image, before a program starts at all."""
    if settings.runtime != "kubernetes":
        return 0
    return settings.schedule_timeout_seconds + settings.image_pull_timeout_seconds


def planned(record: Record) -> Plan:
    if record.books.plan is None:
        raise TiltyardError(f"{record.submission_id} has no server of its own")
    return record.books.plan


def server_spec(platform: Platform, record: Record) -> ServerSpec:
    plan = planned(record)
    return ServerSpec(
        name=record.submission_id,
        store=platform.store.url,
        artifact=plan.artifact,
        reward_artifact=plan.reward_artifact,
        engine=platform.settings.engine,
        vllm_command=platform.settings.vllm_command,
        vllm_arguments=platform.settings.vllm_arguments,
        gpus=plan.placement.gpus,
        tuning=Tuning(
            kernels=platform.settings.server_kernels,
            queue=platform.settings.server_queue,
            batch_requests=platform.settings.server_batch,
            prefix_cache_mb=platform.settings.prefix_cache_mb,
        ),
        generation_params=record.generation_params,
        formatter=record.formatter,
        reward_formatter=record.reward_formatter,
    )
