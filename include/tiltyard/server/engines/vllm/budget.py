"""The one sum of a server's memory. Placement predicts with it, and the server sizes vLLM with it."""

from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.source import CacheShape

GIB = 2**30
# vLLM compares its share with what is free after it has made its CUDA context and NCCL's buffers.
HEADROOM = 2 * GIB
LARGEST_SHARE = 0.92  # vLLM's own default
WORKING_MEMORY = 3 * GIB  # activations, logits and CUDA graphs
CACHED_REQUESTS = 8  # the fewest whose keys and values a server has room for

_CUDA_CONTEXT = GIB // 2
_BYTES_PER_REWARD_WEIGHT = 2.5  # 16 bits, and the activations of one batch


def cache_bytes(shape: CacheShape, params: GenerationParams, requests: int = CACHED_REQUESTS) -> int:
    """Keys and values, in 16 bits, and recurrent states."""
    return requests * (2 * shape.values_per_token * params.cached_tokens + shape.bytes_per_sequence * params.candidates)


def engine_need(weight_bytes: float, cache: float) -> float:
    """Of one GPU, given its share of the weights and of the cache."""
    return weight_bytes + cache + WORKING_MEMORY


def engine_allowance(free: float, total: float) -> float:
    """What the engine is given of a GPU that has this much free once the reward model is loaded."""
    return min(LARGEST_SHARE * total, free - HEADROOM)


def taken_before_engine(reward_parameters: int) -> float:
    """By the server's own process, on the first GPU."""
    return _CUDA_CONTEXT + _BYTES_PER_REWARD_WEIGHT * reward_parameters
