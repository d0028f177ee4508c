"""Which layers a scheme quantizes, and in what groups. Admission and the quantizer both decide it here, from shapes."""

import math
import re
from typing import Literal

from tiltyard.admission.tensors import Shapes
from tiltyard.submission.plan import Scheme
from tiltyard.submission.source import CONV1D_FAMILIES, Projections

GROUP_SIZES = (128, 64, 32)  # those of vLLM's Marlin kernel

# A checkpoint does not say which of its matrices are linear layers, so only known projections inside a numbered block
# are quantized. Embeddings, heads, routers and anything unfamiliar keep their floats.
IN_BLOCK = re.compile(r"\.\d+\.")
# Tensor parallelism divides the outputs of the first kind among the GPUs, and the inputs of the second.
_COLUMN_PARALLEL = re.compile(
    r"(q|k|v|qkv|gate|up|gate_up)_proj|c_attn|c_fc|w[13]|fc1|fc_in|query|key|value|query_key_value|dense_h_to_4h"
)
_ROW_PARALLEL = re.compile(r"(o|out|down|c)_proj|w2|fc2|fc_out|dense|dense_4h_to_h")
# For each format's scales, the axis that runs along the layer's input.
_GROUP_AXIS = {"scales": 0, "weight_scale": 1, "weight_scale_inv": 1}


def matrices(shapes: Shapes) -> set[str]:
    return {name for name, shape in shapes.items() if len(shape) == 2 and name.endswith(".weight")}


def projection_names(shapes: Shapes) -> frozenset[str]:
    return frozenset(name for name in matrices(shapes) if _is(_COLUMN_PARALLEL, name) or _is(_ROW_PARALLEL, name))


def find_projections(model_type: str, shapes: Shapes) -> Projections:
    names, transposed = projection_names(shapes), model_type in CONV1D_FAMILIES
    sides = {name: shapes[name][::-1] if transposed else shapes[name] for name in names}  # outputs, inputs
    experts: Literal["none", "separate", "stacked"] = "none"
    if any(len(shape) == 3 and re.search("expert|moe", name) for name, shape in shapes.items()):
        experts = "stacked"
    elif any(".experts." in name for name in names):
        experts = "separate"
    return Projections(
        parameters=sum(map(math.prod, sides.values())),
        whole_inputs=sorted({side[1] for name, side in sides.items() if _is(_COLUMN_PARALLEL, name)}),
        split_inputs=sorted({side[1] for name, side in sides.items() if _is(_ROW_PARALLEL, name)}),
        outputs=sorted({side[0] for side in sides.values()}),
        transposed=transposed,
        experts=experts,
    )


def quantized_projections(stored: Shapes) -> Projections:
    """Of a source that is already quantized. Nothing is left to round, but its groups limit how it can be split."""
    groups = {
        shape[axis]
        for name, shape in stored.items()
        if len(shape) == 2
        and _is(_ROW_PARALLEL, name)
        and (axis := _GROUP_AXIS.get(name.rpartition(".")[2])) is not None
    }
    return Projections(stored_groups=sorted(groups - {1}))


def applied_scheme(asked: Scheme, projections: Projections) -> tuple[Scheme, str | None]:
    """The scheme that this model gets, and a note if that is not quite what was asked for."""
    if asked == "none":
        return asked, None
    if projections.experts == "stacked":
        return "none", "its experts are saved as stacked tensors, which engines do not load once quantized"
    if not projections.parameters:
        return "none", "none of its layers is a known linear projection"
    if asked == "w8a8" and projections.experts == "separate":
        return "w8a16", "transformers cannot load experts in w8a8"
    if asked in ("w8a8", "fp8") and projections.transposed:
        return "w8a16", f"its Conv1D layers have no {asked} form that both engines load"
    if asked == "w4a16_gptq" and projections.experts == "separate":
        return asked, "experts see too little of the calibration text, and are rounded to nearest"
    return asked, None


def group_size(scheme: Scheme, projections: Projections, gpus: int) -> int | None:
    """The largest that suits this many GPUs. None is one scale for each output channel."""
    if not scheme.startswith("w4a16"):
        return None
    return next((size for size in GROUP_SIZES if divides_each_share(size, projections, gpus)), None)


def divides_each_share(group: int, projections: Projections, gpus: int) -> bool:
    """vLLM refuses a group that would lie on two GPUs."""
    return all(width % group == 0 for width in projections.whole_inputs) and all(
        width % (group * max(1, gpus)) == 0 for width in projections.split_inputs
    )


def _is(kind: re.Pattern[str], tensor: str) -> bool:
    return bool(IN_BLOCK.search(tensor) and kind.fullmatch(tensor.split(".")[-2]))
