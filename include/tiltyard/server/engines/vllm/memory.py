"""Which GPUs vLLM gets, and how much of their memory."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import PretrainedConfig

from tiltyard.errors import TiltyardError
from tiltyard.modeling.hardware import require_gpus
from tiltyard.server.engines.vllm import budget
from tiltyard.server.engines.vllm.budget import GIB
from tiltyard.submission.generation import GenerationParams

SHARED_GPU_REQUESTS = 16


def choose_gpus(reserved: int) -> list[torch.device]:
    """vLLM takes the first GPUs that are visible, one for each rank."""
    require_gpus(reserved, "the server")
    return [torch.device("cuda", index) for index in range(reserved or int(torch.cuda.is_available()))]


def memory_share(gpus: Sequence[torch.device], wanted_bytes: float = math.inf) -> float:
    """--gpu-memory-utilization: one share of each GPU's total memory, which must be free on all of them."""
    shares = []
    for gpu in gpus:
        free, total = torch.cuda.mem_get_info(gpu)
        if (allowance := budget.engine_allowance(free, total)) < GIB:
            raise TiltyardError(
                f"GPU {gpu.index} has {free / GIB:.1f} of {total / GIB:.1f} GiB free: too little for vLLM"
            )
        shares.append(min(allowance, wanted_bytes) / total)
    return math.floor(min(shares) * 1000) / 1000


def modest_bytes(folder: Path, config: PretrainedConfig, params: GenerationParams) -> int:
    """What to take of a GPU that is not reserved, where other servers and the quantizer need room too."""
    weight_bytes = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    cache = budget.cache_bytes(kv_values_per_token(config), params, SHARED_GPU_REQUESTS)
    return math.ceil(budget.engine_need(weight_bytes, cache))


def kv_values_per_token(config: PretrainedConfig) -> int:
    heads = config.num_attention_heads
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return 2 * config.num_hidden_layers * (getattr(config, "num_key_value_heads", None) or heads) * head_size
