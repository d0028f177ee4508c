"""The kernels of the C files beside this, compiled at start where there is a C compiler and the processor has AVX2."""

import ctypes
import logging
import math
import subprocess
from ctypes import POINTER, Structure, c_float, c_long, c_void_p
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from tiltyard.modeling.cpu_kernels.cache import SOURCES, cached

log = logging.getLogger(__name__)

LANES, PANEL = 8, 24  # as in native.c
_INT16_PANEL, _INT16_NORM = 16, 32_000  # of a row of 16-bit weights, which leaves the inputs about as many bits
_VNNI_LANES, _VNNI_PANEL, _VNNI_MOST_INPUTS = 16, 48, 65_000  # more could overflow a sum
_FLAGS = ["-O3", "-fno-math-errno", "-mavx2", "-mfma", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]


class CLinear(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("kernel", "weights", "scales", "biases")),
        *((name, c_long) for name in ("inputs", "outputs", "weight_bytes")),
        ("largest_norm", c_float),
    )


class CNorm(Structure):
    _fields_ = (("weight", c_void_p), ("epsilon", c_float), ("size", c_long))


@cache
def library() -> ctypes.CDLL | None:
    """It links to the OpenMP that torch has loaded, and so runs on torch's threads."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    try:
        with TemporaryDirectory(prefix="tiltyard-kernels-") as folder:
            (path := Path(folder, "native.so")).write_bytes(cached("native.so", partial(_compile, path)))
            compiled = ctypes.CDLL(str(path))
    except (OSError, subprocess.SubprocessError) as error:
        log.info("using torch's kernels, as ours could not be compiled: %s", error)
        return None
    for kernel in (compiled.int8_linear, compiled.int16_linear, compiled.vnni_linear):
        kernel.argtypes = [POINTER(CLinear), c_long, c_void_p, c_void_p]
    compiled.rms_norm.argtypes = [POINTER(CNorm), c_long, c_void_p, c_void_p]
    compiled.run_layers.argtypes = [c_void_p, c_void_p, c_long, c_void_p, c_long]
    compiled.attend.argtypes = [c_void_p, *[c_long] * 5, c_float, c_void_p, c_long, c_long, c_void_p, c_long, c_void_p]
    return compiled


def _compile(path: Path) -> bytes:
    units = [source for source in SOURCES if source.suffix == ".c"]
    widest = ["-mavx512f", "-mavx512dq"] if torch.backends.cpu.get_cpu_capability() == "AVX512" else []
    subprocess.run(["cc", *_FLAGS, *widest, "-o", path, *units, "-lm"], check=True, capture_output=True, timeout=120)
    return path.read_bytes()


def required() -> ctypes.CDLL:
    if (compiled := library()) is None:
        raise RuntimeError("the native kernels are not available")
    return compiled


class Int8Linear:
    """For a matrix whose rows are 8-bit integers times a scale. Nothing is rounded, so it is as exact as floats."""

    _stored_as = torch.int8

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, scale: torch.Tensor) -> None:
        self._outputs, self._inputs = weight.shape
        self._call, panels = self._packed((weight / scale[:, None]).round_().to(self._stored_as))
        padding = panels.numel() // self._inputs - self._outputs
        rows = (scale, torch.zeros_like(scale) if bias is None else bias)
        self._tensors = [panels, *(torch.nn.functional.pad(row, (0, padding)) for row in rows)]
        addresses = ctypes.cast(self._call, c_void_p), *(tensor.data_ptr() for tensor in self._tensors)
        self.struct = CLinear(*addresses, self._inputs, self._outputs, self._stored_as.itemsize)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        *shape, inputs = rows.shape
        assert inputs == self._inputs and rows.dtype is torch.float32
        rows, out = rows.contiguous(), torch.empty(*shape, self._outputs)
        self._call(self.struct, rows.numel() // inputs, rows.data_ptr(), out.data_ptr())
        return out

    def _packed(self, integers: torch.Tensor) -> tuple[Any, torch.Tensor]:
        padded = torch.nn.functional.pad(integers, (0, 0, 0, -self._outputs % PANEL))
        return required().int8_linear, padded.view(-1, PANEL, self._inputs).mT.contiguous()


class Int16Linear(Int8Linear):
    """The same matrix, multiplied in integers. Each input is rounded to 16 bits, or fewer if a sum could overflow."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, scale: torch.Tensor) -> None:
        super().__init__(weight, bias, scale)
        # A sum is at most the product of its two rows' norms. Rounding adds to each, and floats err a little.
        rounding = math.sqrt(self._inputs) / 2
        longest = float((weight.norm(dim=1) / scale).nan_to_num().abs().max()) + rounding
        self.struct.largest_norm = 0.99 * 2**31 / longest - rounding

    def _packed(self, integers: torch.Tensor) -> tuple[Any, torch.Tensor]:
        if self._inputs % LANES:
            raise ValueError(f"the matrix's inputs are not a multiple of {LANES}")
        padded = torch.nn.functional.pad(integers, (0, 0, 0, -self._outputs % _INT16_PANEL)).contiguous()
        pairs = padded.view(torch.int16 if integers.itemsize == 1 else torch.int32)
        panels = pairs.view(-1, _INT16_PANEL, self._inputs // 2).mT.contiguous()
        return required().int16_linear, panels.flatten().view(integers.dtype)


class Fixed16Linear(Int16Linear):
    """For any matrix, whose weights are then rounded to 16-bit integers too."""

    _stored_as = torch.int16

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__(weight, bias, weight.norm(dim=1).clamp(min=1e-20) / _INT16_NORM)


class VnniLinear(Int8Linear):
    """An 8-bit matrix, multiplied with AVX-512. Each input is rounded to a 32,512th of the largest in its row."""

    def _packed(self, integers: torch.Tensor) -> tuple[Any, torch.Tensor]:
        if not required().has_vnni() or self._inputs % _VNNI_LANES or self._inputs > _VNNI_MOST_INPUTS:
            raise ValueError("the processor lacks VNNI, or the matrix does not suit it")
        padded = torch.nn.functional.pad(integers, (0, 0, 0, -self._outputs % _VNNI_PANEL)).view(torch.uint8) ^ 128
        fours = padded.contiguous().view(torch.int32).view(-1, _VNNI_PANEL, self._inputs // 4)
        return required().vnni_linear, fours.mT.contiguous().view(torch.uint8)


class RmsNorm(torch.nn.Module):
    """One call in place of seven, each of which costs more to dispatch than to compute while decoding."""

    def __init__(self, weight: torch.nn.Parameter, epsilon: float) -> None:
        super().__init__()
        self.weight, self._call = weight, required().rms_norm
        self.struct = CNorm(weight.data_ptr(), epsilon, len(weight))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        size = self.struct.size
        assert rows.shape[-1] == size and rows.dtype is torch.float32
        out = torch.empty_like(rows := rows.contiguous())
        self._call(self.struct, rows.numel() // size, rows.data_ptr(), out.data_ptr())
        return out


def attend(query: torch.Tensor, cache: torch.Tensor, owners: torch.Tensor, filled: int, scale: float) -> torch.Tensor:
    """(1, heads, tokens, size) against (2, 1, key heads, slots, size) gives (1, tokens, heads, size)."""
    query = query if query.stride(3) == 1 else query.contiguous()
    (_, heads, tokens, size), (_, _, kv_heads, slots, _) = query.shape, cache.shape
    assert filled + tokens + LANES <= slots == len(owners) and size % LANES == 0 and query.dtype is torch.float32
    out = torch.empty(1, tokens, heads, size)
    required().attend(
        *(query.data_ptr(), query.stride(2), query.stride(1), tokens, heads, size, scale),
        *(cache.data_ptr(), kv_heads, slots, owners.data_ptr(), filled, out.data_ptr()),
    )
    return out
