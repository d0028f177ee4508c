"""Chooses a CPU's linear kernels by trying them at start, for decoding and for prefill apart.

Decoding reads every weight for a handful of rows, so it is bound by memory. Prefill is bound by arithmetic.
"""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch

from tiltyard.modeling.cpu_kernels.cache import cached
from tiltyard.modeling.cpu_kernels.native import Fixed16Linear, Int8Linear, Int16Linear, RmsNorm, VnniLinear, library
from tiltyard.modeling.hardware import has_bf16
from tiltyard.submission.names import digest

log = logging.getLogger(__name__)

MIN_WEIGHTS = 100_000  # a smaller layer stays in the processor's cache, and gains nothing
TRIAL_WEIGHTS = 10_000_000  # as floats, more than that cache holds
DECODE_ROWS, PREFILL_ROWS = 8, 192
MAX_ERROR = 1e-3  # relative to the output
# These round their inputs. One layer's error says little of what that does, so the whole model is checked afterwards.
ROUNDING = frozenset({"int16", "vnni", "fixed16", "bf16"})
_MAX_ROUNDING_ERROR = 1e-2
# A larger form must win by more than the noise of a short trial. A second form for prefill costs memory as well.
DECODE_MARGIN, PREFILL_MARGIN = 1.3, 1.6

Kernel = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Matrix:
    weight: torch.Tensor
    bias: torch.Tensor | None
    scale: torch.Tensor | None  # of each row, if the weights are 8-bit integers times it


def _integer(kind: type[Int8Linear], matrix: Matrix) -> Kernel:
    if matrix.scale is None:
        raise ValueError("the weights are not 8-bit integers")
    return kind(matrix.weight, matrix.bias, matrix.scale)


def _bf16(matrix: Matrix) -> Kernel:
    """oneDNN's, with the weights in its own order."""
    if not has_bf16():
        raise ValueError("the processor would only emulate bfloat16")
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix.weight.bfloat16().contiguous(), DECODE_ROWS)
    bias = None if matrix.bias is None else matrix.bias.bfloat16()
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows.bfloat16(), packed, bias, "none", [], "").float()


def _fp16(matrix: Matrix) -> Kernel:
    """fbgemm keeps 16 bits and computes in 32. The operator is deprecated, and exists for x86 only."""
    if max(map(abs, torch.aminmax(matrix.weight))) >= torch.finfo(torch.float16).max:
        raise ValueError("a weight is too large for 16 bits")
    packed = torch.ops.quantized.linear_prepack_fp16(matrix.weight.contiguous(), matrix.bias)
    return lambda rows: torch.ops.quantized.linear_dynamic_fp16(rows, packed)


def _plain(matrix: Matrix) -> Kernel:
    return partial(torch.nn.functional.linear, weight=matrix.weight, bias=matrix.bias)


KERNELS: dict[str, Callable[[Matrix], Kernel]] = {
    "int8": partial(_integer, Int8Linear),
    "int16": partial(_integer, Int16Linear),
    "vnni": partial(_integer, VnniLinear),
    "fixed16": lambda matrix: Fixed16Linear(matrix.weight, matrix.bias),
    "fp16": _fp16,
    "bf16": _bf16,
    "plain": _plain,
}
# How many times each must beat int8 by the margin: for its size, and bf16 once more for its error.
_HANDICAPS = {"int8": 0, "int16": 0, "vnni": 0, "fixed16": 1, "fp16": 1, "bf16": 2, "plain": 2}
_UNFIT = (AttributeError, RuntimeError, ValueError)


class TunedLinear(torch.nn.Module):
    def __init__(self, matrix: Matrix, seconds: dict[str, tuple[float, float]]) -> None:
        super().__init__()
        for name in _ranked(seconds):
            with suppress(*_UNFIT):
                self._decode = self._prefill = KERNELS[name](matrix)
                self.kernels = name, name
                break
        if seconds[name][1] > PREFILL_MARGIN * seconds[other := min(seconds, key=lambda each: seconds[each][1])][1]:
            with suppress(*_UNFIT):
                self._prefill, self.kernels = KERNELS[other](matrix), (name, other)
        self.weight = matrix.weight.new_empty(0)  # some models ask a layer's weight for its type or device

    @property
    def native(self) -> Int8Linear | None:
        """Its kernel, if that is one of ours and serves both phases."""
        return self._decode if isinstance(self._decode, Int8Linear) and self._prefill is self._decode else None

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        is_prefill = self._prefill is not self._decode and rows.numel() >= PREFILL_ROWS * rows.shape[-1]
        return self._prefill(rows) if is_prefill else self._decode(rows)


def tune_linear_layers(
    model: torch.nn.Module, scale_of: Callable[[str], torch.Tensor | None], may_round: bool = False
) -> None:
    """Replace the large layers in place. `scale_of` takes a layer's path."""
    from transformers.pytorch_utils import Conv1D

    paths = [
        path
        for path, layer in model.named_modules()
        if type(layer) in (torch.nn.Linear, Conv1D) and layer.weight.numel() >= MIN_WEIGHTS
    ]

    def matrix(path: str) -> Matrix:
        layer = model.get_submodule(path)
        return Matrix(layer.weight.T if isinstance(layer, Conv1D) else layer.weight, layer.bias, scale_of(path))

    sizes = accumulate((model.get_submodule(path).weight.numel() for path in paths), initial=0)
    if not paths:
        return
    timings = _kept_trial([matrix(path) for path, before in zip(paths, sizes, strict=False) if before < TRIAL_WEIGHTS])
    seconds = {name: each for name, each in timings.items() if may_round or name not in ROUNDING}
    for path in paths:
        model.set_submodule(path, TunedLinear(matrix(path), seconds))
    log.info("linear kernels: %s to decode and %s to prefill", *model.get_submodule(paths[0]).kernels)


def kernels_in(model: torch.nn.Module) -> set[str]:
    return {name for layer in model.modules() if isinstance(layer, TunedLinear) for name in layer.kernels}


def tune_norms(model: torch.nn.Module) -> None:
    """Families differ in what they call an RMSNorm, so one is replaced only if it is seen to compute the same."""
    for path, norm in list(model.named_modules()):
        if type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "variance_epsilon") and library():
            ours, rows = RmsNorm(norm.weight, norm.variance_epsilon), torch.randn(2, len(norm.weight))
            if torch.allclose(ours(rows), norm(rows), rtol=MAX_ERROR):
                model.set_submodule(path, ours)


def _ranked(seconds: dict[str, tuple[float, float]]) -> list[str]:
    return sorted(seconds, key=lambda name: seconds[name][0] * DECODE_MARGIN ** _HANDICAPS[name])


def _kept_trial(matrices: list[Matrix]) -> dict[str, tuple[float, float]]:
    shapes = [(*matrix.weight.shape, matrix.scale is None) for matrix in matrices]
    name = f"trial-{digest(str([shapes, torch.get_num_threads(), list(KERNELS), library() is None]))}.json"
    return json.loads(cached(name, lambda: json.dumps(trial(matrices)).encode()))


def trial(matrices: list[Matrix]) -> dict[str, tuple[float, float]]:
    """For each kernel that works here and is accurate, its seconds to decode and to prefill."""
    inputs = [torch.randn(PREFILL_ROWS, matrix.weight.shape[1]) for matrix in matrices]
    working = dict(_accurate_kernels(matrices, inputs))

    def timed(name: str, count: int) -> float:
        started = time.perf_counter()
        for kernel, rows in zip(working[name], inputs, strict=True):
            kernel(rows[:count])
        return time.perf_counter() - started

    def best(count: int, rounds: int) -> list[float]:
        """In turns, so that a busy moment harms every kernel alike."""
        return [
            min(times) for times in zip(*([timed(name, count) for name in working] for _ in range(rounds)), strict=True)
        ]

    return dict(zip(working, zip(best(DECODE_ROWS, 8), best(PREFILL_ROWS, 3), strict=True), strict=True))


def _accurate_kernels(matrices: list[Matrix], inputs: list[torch.Tensor]) -> Iterator[tuple[str, list[Kernel]]]:
    expected = [_plain(matrix)(rows[:DECODE_ROWS]) for matrix, rows in zip(matrices, inputs, strict=True)]
    for name, make in KERNELS.items():
        with suppress(*_UNFIT):
            kernels = [make(matrix) for matrix in matrices]
            pairs = zip(kernels, inputs, expected, strict=True)
            limit = _MAX_ROUNDING_ERROR if name in ROUNDING else MAX_ERROR
            if make is _plain or all((run(x[:DECODE_ROWS]) - y).norm() <= limit * y.norm() for run, x, y in pairs):
                yield name, kernels
