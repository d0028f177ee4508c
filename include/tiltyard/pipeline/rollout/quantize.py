"""The quantize step, as its task sees it."""

import logging
import math
from typing import Any

from pydantic import TypeAdapter

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rollout.planning import settle_on
from tiltyard.pipeline.step import SubmissionStep, planned
from tiltyard.pipeline.waiting import give_up
from tiltyard.quantizer.choice import choose, fidelity_of
from tiltyard.quantizer.spec import AdapterBuild, Build, QuantizeSpec
from tiltyard.records import deployments, submissions
from tiltyard.records.claims import Kind
from tiltyard.runtime.placement import real_gpus
from tiltyard.settings import Settings
from tiltyard.submission.plan import Placement, Plan
from tiltyard.submission.record import Record
from tiltyard.submission.scores.measurements import Fidelity

log = logging.getLogger(__name__)

_GIBBERISH_PERPLEXITY = 1000
_ADAPTER_ON_4_BITS = "vLLM's users report weak adapters on 4-bit bases, which the fidelity check would not show"


class Quantize(SubmissionStep):
    name, module, opening = "quantize", "tiltyard.quantizer", "Preparing the artifact"
    component = "quantizer"

    @staticmethod
    def time_limit(settings: Settings) -> float:
        return settings.quantize_timeout_seconds

    @staticmethod
    def environment_for(platform: Platform, plan: Plan) -> dict[str, str]:
        reads_s3 = any(facts and facts.source.kind == "s3" for facts in (plan.model, plan.reward, plan.any_adapter))
        s3 = platform.credentials.s3_environment() if reads_s3 else platform.store_environment()
        return s3 | {"HF_TOKEN": platform.credentials.hub_token() or ""}

    def begin(self, record: Record, plan: Plan) -> QuantizeSpec | None:
        builds = [self._model_build(plan), *reward_builds(plan)]
        missing = [build for build in builds if choose(self.job.platform.store, build).manifest is None]
        if builds[0] not in missing:
            log.info("Reusing the stored artifact")
        adapter = self.adapter_build(plan)
        if adapter and not missing and self._stored_fidelity(adapter) is not None:
            adapter = None
        needs_cuda = real_gpus(self.job.platform.settings, self.placement()) > 0
        return QuantizeSpec(builds=missing, adapter=adapter, needs_cuda=needs_cuda) if missing or adapter else None

    def placement(self) -> Placement:
        """A submission that joins a deployment has no GPU of its own, so its adapter is checked on a CPU."""
        with self.job.platform.db.read() as db:
            deployment = deployments.get(db, submissions.get(db, self.job.submission_id).deployment_id)
        room = super().placement()
        return room.model_copy(update={"gpus": 0}) if deployment and deployment.has_started else room

    def adapter_build(self, plan: Plan) -> AdapterBuild | None:
        if not (plan.adapter and plan.adapter_artifact):
            return None
        return AdapterBuild(source=plan.adapter.source, artifact=plan.adapter_artifact, base=self._model_build(plan))

    def _stored_fidelity(self, adapter: AdapterBuild) -> bytes | None:
        store = self.job.platform.store
        return store.read(adapter.fidelity_key(choose(store, adapter.base).build.artifact))

    def _adapter_fidelity(self, adapter: AdapterBuild) -> Fidelity | None:
        if (stored := self._stored_fidelity(adapter)) is None:
            raise TransientError(f"the quantizer finished, but {adapter.artifact} has not been checked")
        fidelity = TypeAdapter[Fidelity | None](Fidelity | None).validate_json(stored)
        if fidelity and fidelity.kl_divergence > (limit := self.job.platform.settings.fidelity_kl_limit):
            raise TiltyardError(
                f"the adapter on its base's artifact is past the KL limit of {limit:g} from PEFT on the source "
                f"({fidelity}). Submit it with a safer quantization, such as none."
            )
        return fidelity

    def _model_build(self, plan: Plan) -> Build:
        settings, (*earlier, last) = self.job.platform.settings, plan.options
        common: dict[str, Any] = {
            "source": plan.model.source,
            "merged": plan.model.merged,
            "gpus": max(1, plan.placement.gpus),
        }
        build = Build(max_kl=settings.fidelity_kl_limit, **common, **dict(last))
        limit = min(settings.auto_kl_limit, settings.fidelity_kl_limit)
        for option in reversed(earlier):
            build = Build(max_kl=limit, fallback=build, **common, **dict(option))
        return build

    def accept(self, result: dict[str, Any]) -> None:
        job, plan = self.job, planned(self.job.record())
        choice = choose(job.platform.store, self._model_build(plan))
        artifact = choice.build.artifact
        if (manifest := choice.manifest) is None:
            raise TransientError(f"the quantizer finished, but {artifact} has no manifest")
        adapter = self.adapter_build(plan)
        fidelity = self._adapter_fidelity(adapter) if adapter else fidelity_of(manifest)
        with job.platform.db.write() as db:
            record = job.require_active(submissions.get(db, job.submission_id))
            if adapter and job.platform.settings.engine == "vllm" and choice.build.scheme.startswith("w4"):
                record = record.with_warning(_ADAPTER_ON_4_BITS)
            for warning in [
                *([] if plan.any_adapter else manifest.details.get("warnings", [])),
                _gibberish(plan, fidelity),
            ]:
                record = record.with_warning(warning)
            notes = [*record.quantization_notes, *choice.passed_over, manifest.details.get("note")]
            deployment = deployments.get(db, record.deployment_id)
            record = settle_on(db, job.platform.settings, record, artifact, deployment).replace(
                artifact=artifact,
                artifact_bytes=manifest.size,
                quantization_scheme=manifest.details.get("scheme"),
                quantization_group_size=manifest.details.get("group_size"),
                quantization_notes=list(dict.fromkeys(filter(None, notes))),
                fidelity=fidelity,
            )
            submissions.save(db, record)
        give_up(job, Kind.BUILD)


def _gibberish(plan: Plan, fidelity: Fidelity | None) -> str | None:
    """Guessing at random gives a perplexity of about the vocabulary's size."""
    limit = min(_GIBBERISH_PERPLEXITY, (plan.model.vocabulary_size or math.inf) / 4)
    if fidelity is None or fidelity.source_perplexity < limit:
        return None
    return (
        f"it probably writes gibberish: its perplexity on ordinary chat is {fidelity.source_perplexity:,.0f} before "
        "quantization, where a trained model's is under 100. Check that the weights and the tokenizer belong together"
    )


def reward_builds(plan: Plan) -> list[Build]:
    if not (plan.reward and plan.reward_artifact):
        return []
    source, is_base = plan.reward.source, bool(plan.reward.learned)
    return [Build(source=source, scheme="none", artifact=plan.reward_artifact, is_causal=False, is_base=is_base)]
