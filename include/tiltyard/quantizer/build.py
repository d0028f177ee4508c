"""The quantize step: each source becomes a checked and sealed artifact."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import torch

from tiltyard.admission.tensors import token_embedding
from tiltyard.admission.trial.loading import load_on_trial
from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.store import Store
from tiltyard.errors import TiltyardError
from tiltyard.modeling.hardware import require_gpus
from tiltyard.modeling.weights import Weights
from tiltyard.quantizer.adapter import build_adapter
from tiltyard.quantizer.chat_text import CALIBRATION
from tiltyard.quantizer.choice import choose, reject
from tiltyard.quantizer.draft import Draft, drafting, write_settings
from tiltyard.quantizer.fidelity import Reference
from tiltyard.quantizer.layer_plan import LayerPlan, make_plan
from tiltyard.quantizer.merge import merging
from tiltyard.quantizer.shards import Tensors
from tiltyard.quantizer.source_files import SourceFiles, source_files
from tiltyard.quantizer.spec import QUANTIZER_VERSION, Build, Probe, QuantizeSpec
from tiltyard.submission.scores.measurements import Fidelity

# These two are imported late, as llmcompressor takes seconds that an adapter has no use for.
if TYPE_CHECKING:
    from tiltyard.quantizer.rounding import Calibration, Rounder

log = logging.getLogger(__name__)


def work(spec: QuantizeSpec, store: Store) -> None:
    """Quantize models and store them as artifacts."""
    require_gpus(int(spec.needs_cuda), "the quantizer")
    for build in spec.builds:
        while (choice := choose(store, build)).manifest is None:
            if choice.passed_over:
                log.info("Stepping up to %s, as %s", choice.build.scheme, choice.passed_over[-1])
            try:
                _make(choice.build, store)
            except torch.OutOfMemoryError as error:  # unlike other surprises, it would recur
                raise TiltyardError(f"one block of the model does not fit the quantizer's GPU: {error}") from error
    if spec.adapter:
        build_adapter(spec.adapter, store)


def _make(build: Build, store: Store) -> None:
    source, started = build.source, time.monotonic()
    log.info("Preparing %s at %s as %s", source.location, source.revision[:12], build.scheme)
    store.delete(build.artifact)  # what a killed attempt left
    try:
        with (
            TemporaryDirectory(prefix="tiltyard-quantize-") as scratch,
            source_files(source, Path(scratch)) as stored,
            merging(stored.text_model(), build.merged, Path(scratch, "adapter")) as model,
            drafting(store, build.artifact, Path(scratch, "artifact")) as draft,
        ):
            files, warnings = (model, []) if build.is_base else _vet(model, Path(scratch, "trial"))
            plan = make_plan(build.scheme, files.config, files.shapes, build.gpus)
            if plan.note:
                log.info("Using %s: %s", plan.scheme, plan.note)
            is_checked = build.is_causal and plan.is_checkable
            conversion = _Conversion(files, plan, draft, Path(scratch))
            config = conversion.write()
            fidelity, probes = conversion.check(config, build.probes) if is_checked else (None, [])
            uploaded = draft.uploaded()
        if fidelity and not build.accepts(fidelity):
            reject(store, build, fidelity)
            return
        asked_for = {"probes": [probe.model_dump() for probe in probes]} if probes else {}
        details = _details(build, plan, fidelity) | asked_for | ({"warnings": warnings} if warnings else {})
        manifest = checkpoint.seal(store, build.artifact, uploaded, details)
    except BaseException:
        if checkpoint.read_manifest(store, build.artifact) is None:
            store.delete(build.artifact)
        raise
    seconds = time.monotonic() - started
    log.info("Stored %.1f MB from %.1f MB in %.0f s", manifest.size / 1e6, source.weight_bytes / 1e6, seconds)


@dataclass(frozen=True)
class _Conversion:
    files: SourceFiles
    plan: LayerPlan
    draft: Draft
    scratch: Path

    def write(self) -> dict[str, Any]:
        """Returns the artifact's config."""
        from tiltyard.quantizer.rounding import Rounder

        rounder = None if self.plan.scheme == "none" else Rounder(self.plan)
        config = self.files.config | ({"quantization_config": rounder.quantization_config()} if rounder else {})
        self.draft.add_settings(self.files, config)
        self.draft.add_weights(self.files, self._converter(rounder) if rounder else None)
        return config

    def check(self, config: dict[str, Any], probes: int) -> tuple[Fidelity, list[Probe]]:
        folder = self.draft.folder
        reference = Reference(folder, self.files.weights(exact=True), self.scratch)
        fidelity = reference.compare(folder, Weights.in_folder(config, folder))
        log.info("Fidelity: %s", fidelity)
        return fidelity, reference.probes(folder, probes) if probes else []

    def _converter(self, rounder: "Rounder") -> Callable[[Tensors], None]:
        from tiltyard.quantizer.rounding import Calibration

        calibration = Calibration(rounder, self.files.weights(), self.scratch)
        if self.plan.scheme == "w4a16_gptq":
            calibration.run(self.draft.folder, self.plan.tensors)
        return partial(self._quantize, rounder, calibration)

    def _quantize(self, rounder: "Rounder", calibration: "Calibration", shard: Tensors) -> None:
        """In place, and one matrix at a time, so that the device never holds a whole shard."""
        for name in sorted(self.plan.tensors & shard.keys()):
            weight = shard.pop(name)
            shard.update(calibration.packed(name) or rounder.nearest(name, weight))


def _details(build: Build, plan: LayerPlan, fidelity: Fidelity | None) -> dict[str, Any]:
    return {
        "source": build.source.location,
        "revision": build.source.revision,
        **({"adapter": build.merged.source.model_dump(include={"location", "revision"})} if build.merged else {}),
        **({"is_base": True} if build.is_base else {}),
        "requested_scheme": build.scheme,
        "scheme": plan.scheme,
        "group_size": plan.group_size,
        "quantized_layers": len(plan.tensors),
        "calibration_version": CALIBRATION.version if plan.scheme == "w4a16_gptq" else None,
        "fidelity": fidelity and fidelity.model_dump(),
        "note": plan.note,
        "quantizer_version": QUANTIZER_VERSION,
    }


def _vet(files: SourceFiles, folder: Path) -> tuple[SourceFiles, list[str]]:
    """The trial load, which an Airflow without torch could not make at admission.

    Returns the source without the tensors that its model has no use for, and the warnings.
    """
    folder.mkdir()
    write_settings(files, files.config, folder)
    trial = load_on_trial(folder, files.shapes)
    if trial.problems:
        raise TiltyardError(" ".join(trial.problems))
    kept = [name for name in files.shapes if name not in trial.spare_tensors]
    config = files.config | ({"tie_word_embeddings": False} if _has_head_of_its_own(files) else {})
    shapes, file_of = {name: files.shapes[name] for name in kept}, {name: files.file_of[name] for name in kept}
    return replace(files, config=config, shapes=shapes, file_of=file_of), trial.warnings


def _has_head_of_its_own(files: SourceFiles) -> bool:
    """Despite a config that ties it to the embedding. transformers would use that head, and vLLM would not."""
    embedding = token_embedding(files.shapes)
    if not (files.config.get("tie_word_embeddings", True) and embedding and "lm_head.weight" in files.shapes):
        return False
    return not torch.equal(files.read(embedding).float(), files.read("lm_head.weight").float())
