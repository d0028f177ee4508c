"""Which layers are quantized, and in what groups. Decided from tensor names and shapes."""

import re
from dataclasses import dataclass, field
from typing import Any

from tiltyard.admission import projections
from tiltyard.admission.quantized import TRANSFORMERS_FORMATS
from tiltyard.admission.tensors import Shapes
from tiltyard.submission.plan import Scheme


@dataclass(frozen=True)
class LayerPlan:
    scheme: Scheme = "none"
    tensors: frozenset[str] = frozenset()
    ignore: list[str] = field(default_factory=list)  # module patterns that tell an engine what kept its floats
    group_size: int | None = None  # None is one scale for each output channel
    transposed: bool = False  # the source's matrices are (inputs, outputs)
    is_checkable: bool = True
    note: str | None = None  # where the result is not quite what was asked for


def make_plan(scheme: Scheme, config: dict[str, Any], shapes: Shapes, gpus: int = 1) -> LayerPlan:
    if quantization := config.get("quantization_config"):
        already = f"the source is already quantized with {(method := quantization.get('quant_method'))}"
        if method == "compressed-tensors" and quantization.get("format") in TRANSFORMERS_FORMATS:
            return LayerPlan(note=already)
        return LayerPlan(is_checkable=False, note=f"{already}, in a format that the fidelity check cannot read")
    found = projections.find_projections(config["model_type"], shapes)
    scheme, note = projections.applied_scheme(scheme, found)
    if scheme == "none":
        return LayerPlan(note=note)
    chosen = projections.projection_names(shapes)
    # A tied head is absent from the checkpoint, yet it is a linear layer to the engine.
    ignore = sorted({"lm_head", *map(_module_pattern, projections.matrices(shapes) - chosen)})
    return LayerPlan(scheme, chosen, ignore, projections.group_size(scheme, found, gpus), found.transposed, note=note)


def _module_pattern(tensor: str) -> str:
    """Engines add prefixes and rename the parts of a block, so match the end of the name."""
    module = tensor.removesuffix(".weight")
    ending = module.rpartition(".")[2] if projections.IN_BLOCK.search(tensor) else module
    return rf"re:(.*\.)?{re.escape(ending)}$"
