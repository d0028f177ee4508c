"""A source that is already quantized: whether an engine serves it, and which parameters its tensors stand for."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from tiltyard.admission.tensors import Shapes

Engine = Literal["transformers", "vllm"]

METHODS: dict[Engine, tuple[str, ...]] = {
    "transformers": ("compressed-tensors",),
    "vllm": ("compressed-tensors", "gptq", "awq", "fp8", "modelopt", "mxfp4"),
}
TRANSFORMERS_FORMATS = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")

_SCALE_OF_PACKED = {"weight_packed": "weight_scale", "qweight": "scales"}
_NO_PARAMETER = re.compile(r"[._](scales?|scale_inv|scale_2|zero_point|qzeros|g_idx|weight_shape)$")


class _Weights(BaseModel, frozen=True):
    num_bits: int = Field(8, ge=1, le=32)
    actorder: str | bool | None = None


class _Group(BaseModel, frozen=True):
    weights: _Weights | None = None


class Quantization(BaseModel, frozen=True):
    """The `quantization_config` of config.json."""

    quant_method: str = Field("an unnamed method", max_length=100)
    # compressed-tensors
    format: str | None = Field(None, max_length=100)
    config_groups: dict[str, _Group] | None = None
    sparsity_config: dict[str, Any] | None = None
    transform_config: dict[str, Any] | None = None
    kv_cache_scheme: Any = None
    # GPTQ and AWQ
    bits: float | None = Field(None, gt=0, le=32, validation_alias=AliasChoices("bits", "w_bit"))
    group_size: int | None = None
    sym: bool = True
    desc_act: bool = False
    version: Any = None

    @property
    def method(self) -> str:
        return self.quant_method.lower()

    @property
    def weight_schemes(self) -> list[_Weights]:
        return [group.weights for group in (self.config_groups or {}).values() if group.weights]


def engine_problems(quantization: Quantization, engine: Engine) -> Iterator[str]:
    if quantization.method not in METHODS[engine]:
        obstacles = [f"it takes only {', '.join(METHODS[engine])}"]
    else:
        found = _vllm_obstacles(quantization) if engine == "vllm" else _transformers_obstacles(quantization)
        obstacles = [f"it does not take {obstacle}" for obstacle in found]
    if obstacles:
        yield (
            f"The model is already quantized with {quantization.method}, and the {engine} engine cannot serve it: "
            f"{'; '.join(obstacles)}. Submit its unquantized source."
        )


def logical_shapes(shapes: Shapes, quantization: Quantization) -> Shapes:
    """One entry a parameter, under its unquantized name. A packed weight gets the right size, not the right sides."""
    # Headers do not say which scheme a tensor follows. Of several, the narrowest errs towards a larger model.
    bits = quantization.bits or min((scheme.num_bits for scheme in quantization.weight_schemes), default=4)
    logical: Shapes = {}
    for name, shape in shapes.items():
        if _NO_PARAMETER.search(name):
            continue
        module, _, leaf = name.rpartition(".")
        per_element = 1.0
        if leaf in _SCALE_OF_PACKED:
            in_bytes = f"{module}.weight_global_scale" in shapes or "fp4" in (quantization.format or "")
            name, per_element = f"{module}.weight", 2 if in_bytes else 32 / bits
        elif leaf.endswith("_blocks") or (leaf == "weight" and f"{name}_scale_2" in shapes):  # 4-bit floats in bytes
            per_element = 2
        logical[name] = (*shape[:-1], round(shape[-1] * per_element)) if shape else shape
    return logical


def absent_scales(shapes: Shapes) -> set[str]:
    parts = (name.rpartition(".") for name in shapes)
    return {f"{module}.{_SCALE_OF_PACKED[leaf]}" for module, _, leaf in parts if leaf in _SCALE_OF_PACKED} - set(shapes)


def _transformers_obstacles(quantization: Quantization) -> Iterator[str]:
    if quantization.format not in TRANSFORMERS_FORMATS:
        yield f"the format {quantization.format!r}"
    for key in ("sparsity_config", "transform_config", "kv_cache_scheme"):
        if getattr(quantization, key):
            yield f"a `{key}`"
    yield from _reordered_groups(quantization)


def _vllm_obstacles(quantization: Quantization) -> Iterator[str]:
    if quantization.method == "compressed-tensors":
        if (quantization.sparsity_config or {}).get("targets"):
            yield "a `sparsity_config`"
        yield from _reordered_groups(quantization)
    elif quantization.method == "gptq":
        if quantization.bits not in (4, 8) or not quantization.sym:
            yield "weights other than symmetric ones of 4 or 8 bits"
        if quantization.desc_act and quantization.group_size != -1:
            yield "`desc_act` with groups"
    elif quantization.method == "awq":
        if quantization.bits != 4:
            yield "weights of other than 4 bits"
        if str(quantization.version or "gemm").lower() != "gemm":
            yield "a `version` other than gemm"


def _reordered_groups(quantization: Quantization) -> Iterator[str]:
    if any(scheme.actorder in ("group", "dynamic", True) for scheme in quantization.weight_schemes):
        yield "`actorder` by group"
