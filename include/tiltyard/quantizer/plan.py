"""Which layers are quantized, and in what groups. Decided from tensor names and shapes."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from tiltyard.admission.quantized import TRANSFORMERS_FORMATS
from tiltyard.admission.tensors import Shapes
from tiltyard.server.weights import CONV1D_FAMILIES
from tiltyard.submission.plan import Scheme

GROUP_SIZES = (128, 64, 32)  # those of vLLM's Marlin kernel

# A checkpoint does not say which of its matrices are linear layers, so only known projections inside a numbered block
# are quantized. Embeddings, heads, routers and anything unfamiliar keep their floats.
_IN_BLOCK = re.compile(r"\.\d+\.")
_PROJECTION = re.compile(
    r"(q|k|v|o|qkv|out|gate|up|down|gate_up|c)_proj|c_attn|c_fc|w[123]|fc[12]|fc_in|fc_out"
    r"|query|key|value|query_key_value|dense|dense_h_to_4h|dense_4h_to_h"
)


@dataclass(frozen=True)
class Plan:
    scheme: Scheme = "none"
    tensors: frozenset[str] = frozenset()
    ignore: list[str] = field(default_factory=list)  # module patterns that tell an engine what kept its floats
    group_size: int | None = None  # None is one scale for each output channel
    transposed: bool = False  # the source's matrices are (inputs, outputs)
    is_checkable: bool = True
    note: str | None = None  # where the result is not quite what was asked for


def make_plan(scheme: Scheme, config: dict[str, Any], shapes: Shapes) -> Plan:
    if quantization := config.get("quantization_config"):
        note = f"the source is already quantized with {(method := quantization.get('quant_method'))}"
        if method == "compressed-tensors" and quantization.get("format") in TRANSFORMERS_FORMATS:
            return Plan(note=note)
        return Plan(is_checkable=False, note=f"{note}, in a format that the fidelity check cannot read")
    if scheme == "none":
        return Plan()
    if any(len(shape) == 3 and re.search("expert|moe", name) for name, shape in shapes.items()):
        return Plan(note="its experts are saved as stacked tensors, which engines do not load once quantized")

    matrices = {name for name, shape in shapes.items() if len(shape) == 2 and name.endswith(".weight")}
    chosen = frozenset(name for name in matrices if _is_projection(name))
    if not chosen:
        return Plan(note="none of its layers is a known linear projection")
    # A tied head is absent from the checkpoint, yet it is a linear layer to the engine.
    ignore = sorted({"lm_head", *(_module_pattern(name) for name in matrices - chosen)})
    plan = Plan(scheme, chosen, ignore, transposed=config["model_type"] in CONV1D_FAMILIES)
    has_experts = any(".experts." in name for name in chosen)
    if scheme == "w8a8" and has_experts:
        return replace(plan, scheme="w8a16", note="transformers cannot load experts in w8a8")
    if scheme in ("w8a8", "fp8") and plan.transposed:
        return replace(plan, scheme="w8a16", note=f"its Conv1D layers have no {scheme} form that both engines load")
    if scheme == "w4a16_gptq" and has_experts:
        plan = replace(plan, note="experts see too little of the calibration text, and are rounded to nearest")
    if not scheme.startswith("w4a16"):
        return plan
    widths = {shapes[name][0 if plan.transposed else 1] for name in chosen}
    return replace(plan, group_size=next((size for size in GROUP_SIZES if all(w % size == 0 for w in widths)), None))


def _is_projection(tensor: str) -> bool:
    return bool(_IN_BLOCK.search(tensor) and _PROJECTION.fullmatch(tensor.split(".")[-2]))


def _module_pattern(tensor: str) -> str:
    """Engines add prefixes and rename the parts of a block, so match the end of the name."""
    module = tensor.removesuffix(".weight")
    ending = module.rpartition(".")[2] if _IN_BLOCK.search(tensor) else module
    return rf"re:(.*\.)?{re.escape(ending)}$"
