"""The quantize step: each source becomes a checked and sealed artifact."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.store import Store
from tiltyard.quantizer.chat_text import CALIBRATION
from tiltyard.quantizer.choice import choose, reject
from tiltyard.quantizer.draft import Draft, drafting
from tiltyard.quantizer.fidelity import Reference
from tiltyard.quantizer.gptq import Calibration
from tiltyard.quantizer.plan import Plan, make_plan
from tiltyard.quantizer.rounding import Rounder
from tiltyard.quantizer.shards import Tensors
from tiltyard.quantizer.source_files import SourceFiles, source_files
from tiltyard.quantizer.spec import QUANTIZER_VERSION, Build, QuantizeResult, QuantizeSpec
from tiltyard.server.weights import Weights
from tiltyard.submission.measurements import Fidelity

log = logging.getLogger(__name__)


def work(spec: QuantizeSpec, store: Store) -> QuantizeResult:
    """Quantize models and store them as artifacts."""
    for build in spec.builds:
        while (choice := choose(store, build)).manifest is None:
            if choice.passed_over:
                log.info("Stepping up to %s, as %s", choice.build.scheme, choice.passed_over[-1])
            _make(choice.build, store)
    return QuantizeResult()


def _make(build: Build, store: Store) -> None:
    source, started = build.source, time.monotonic()
    log.info("Preparing %s at %s as %s", source.location, source.revision[:12], build.scheme)
    store.delete(build.artifact)  # what a killed attempt left
    try:
        with (
            TemporaryDirectory(prefix="tiltyard-quantize-") as scratch,
            source_files(source, Path(scratch)) as files,
            drafting(store, build.artifact, Path(scratch, "artifact")) as draft,
        ):
            plan = make_plan(build.scheme, files.config, files.shapes)
            if plan.note:
                log.info("Using %s: %s", plan.scheme, plan.note)
            conversion = _Conversion(files, plan, draft, Path(scratch))
            config = conversion.write()
            fidelity = conversion.check(config) if build.is_causal and plan.is_checkable else None
            uploaded = draft.uploaded()
        if fidelity and not build.accepts(fidelity):
            reject(store, build, fidelity)
            return
        manifest = checkpoint.seal(store, build.artifact, uploaded, _details(build, plan, fidelity))
    except BaseException:
        if checkpoint.read_manifest(store, build.artifact) is None:
            store.delete(build.artifact)
        raise
    seconds = time.monotonic() - started
    log.info("Stored %.1f MB from %.1f MB in %.0f s", manifest.size / 1e6, source.weight_bytes / 1e6, seconds)


@dataclass(frozen=True)
class _Conversion:
    files: SourceFiles
    plan: Plan
    draft: Draft
    scratch: Path

    @property
    def source(self) -> Weights:
        return Weights(self.files.config, self.files.file_of, self.files.path)

    def write(self) -> dict[str, Any]:
        """Returns the artifact's config."""
        rounder = None if self.plan.scheme == "none" else Rounder(self.plan)
        config = self.files.config | ({"quantization_config": rounder.quantization_config()} if rounder else {})
        self.draft.add_settings(self.files, config)
        self.draft.add_weights(self.files, self._converter(rounder) if rounder else None)
        return config

    def check(self, config: dict[str, Any]) -> Fidelity:
        folder = self.draft.folder
        fidelity = Reference(folder, self.source, self.scratch).compare(folder, Weights.in_folder(config, folder))
        log.info("Fidelity: %s", fidelity)
        return fidelity

    def _converter(self, rounder: Rounder) -> Callable[[Tensors], None]:
        calibration = Calibration(rounder, self.source, self.scratch)
        if self.plan.scheme == "w4a16_gptq":
            calibration.run(self.draft.folder, self.plan.tensors)
        return partial(self._quantize, rounder, calibration)

    def _quantize(self, rounder: Rounder, calibration: Calibration, shard: Tensors) -> None:
        """In place, and one matrix at a time, so that the device never holds a whole shard."""
        for name in sorted(self.plan.tensors & shard.keys()):
            weight = shard.pop(name)
            shard.update(calibration.packed(name) or rounder.nearest(name, weight))


def _details(build: Build, plan: Plan, fidelity: Fidelity | None) -> dict[str, Any]:
    return {
        "source": build.source.location,
        "revision": build.source.revision,
        "requested_scheme": build.scheme,
        "scheme": plan.scheme,
        "group_size": plan.group_size,
        "quantized_layers": len(plan.tensors),
        "calibration_version": CALIBRATION.version if plan.scheme == "w4a16_gptq" else None,
        "fidelity": fidelity and fidelity.model_dump(),
        "note": plan.note,
        "quantizer_version": QUANTIZER_VERSION,
    }
