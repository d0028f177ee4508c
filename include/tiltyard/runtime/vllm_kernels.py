"""What vLLM has no kernel for, known before any GPU is taken. tests/vllm holds these rules to vLLM's own choice."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tiltyard.admission.adapters.merging import LORA_ARCHITECTURES
from tiltyard.admission.projections import applied_scheme, group_size
from tiltyard.submission.plan import Scheme
from tiltyard.submission.source import ModelFacts, Projections

_TURING, _BLACKWELL = 7.5, 10.0
_CPU_TILE = 32
_MARLIN_EXPERT_TILE = 128


@dataclass(frozen=True)
class Device:
    capability: float | None  # None is a CPU
    lacks_avx512: bool = False


@cache
def local_device() -> Device:
    """Asked of the driver, as admission does not load torch."""
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
        if answer.returncode == 0:
            return Device(min(map(float, answer.stdout.split())))
    flags = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    return Device(None, lacks_avx512="avx2" in flags and "avx512f" not in flags)


def missing_kernel(asked: Scheme, model: ModelFacts, device: Device, gpus: int) -> str | None:
    """Why vLLM would refuse this model in this scheme, or None."""
    layers = model.projections
    scheme, _ = applied_scheme(asked, layers)
    if scheme == "none" and not model.quantized_with:
        return None
    if device.capability is None:
        return _missing_on_a_cpu(scheme, layers, device)
    if device.capability < _TURING:
        return f"vLLM's quantized kernels need compute capability {_TURING}, and this GPU has {device.capability}"
    if scheme == "w8a8" and device.capability >= _BLACKWELL:
        return "vLLM does not compute in 8-bit integers on Blackwell GPUs"
    by_channel = scheme.endswith(("a16", "gptq")) and group_size(scheme, layers, gpus) is None
    if by_channel and layers.experts == "separate" and any(w % _MARLIN_EXPERT_TILE for w in layers.whole_inputs):
        return f"vLLM runs experts in {scheme} only if the hidden size is a multiple of {_MARLIN_EXPERT_TILE}"
    return None


def missing_lora(asked: Scheme, model: ModelFacts, device: Device) -> str | None:
    """Why vLLM could not serve an adapter on this model in this scheme, or None."""
    if model.architecture not in LORA_ARCHITECTURES:
        return f"vLLM is not given adapters for a {model.architecture}"
    if asked == "w8a8" and device.capability is None:
        return "vLLM has no adapters for w8a8 on a CPU"
    return None


def _missing_on_a_cpu(scheme: Scheme, layers: Projections, device: Device) -> str | None:
    if scheme == "w8a16":
        return "vLLM has no w8a16 kernel for a CPU"
    if scheme.startswith("w4a16"):
        if device.lacks_avx512:
            return "vLLM's 4-bit kernel for a CPU needs AVX-512"
        if any(width % _CPU_TILE for width in (*layers.whole_inputs, *layers.split_inputs, *layers.outputs)):
            return f"vLLM's 4-bit kernel for a CPU needs layer widths that are multiples of {_CPU_TILE}"
    return None
