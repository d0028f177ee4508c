"""How much room a server needs, and where."""

import math
from dataclasses import dataclass

import psutil

from tiltyard.errors import InputError
from tiltyard.settings import Settings
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.gpu_pool import GpuPool
from tiltyard.submission.plan import Placement, Scheme
from tiltyard.submission.source import ModelFacts, RewardFacts
from tiltyard.validation import unknown_name

MEMORY_POOL = "memory"
_MB, _GIB = 1_000_000, 2**30
_PROCESS_MB = 600  # Python, torch and transformers before any weights

# Above the bits alone, for the scales and for the embeddings and head, which stay in 16 bits.
_BYTES_PER_WEIGHT: dict[Scheme, float] = {
    "none": 2,
    "w8a16": 1.15,
    "w8a8": 1.15,
    "fp8": 1.15,
    "w4a16": 0.75,
    "w4a16_gptq": 0.75,
}
_REQUESTS_IN_CACHE = 8
_USABLE_SHARE = 0.9
_GPU_OVERHEAD = 2 * _GIB  # CUDA's context, activations and captured graphs


@dataclass(frozen=True)
class Demand:
    model: ModelFacts
    scheme: Scheme
    params: GenerationParams
    reward: RewardFacts | None = None

    @property
    def reward_parameters(self) -> int:
        return self.reward.num_parameters if self.reward else 0

    @property
    def cached_values(self) -> int:
        """For one request, whose candidates share the prompt's."""
        tokens = self.params.max_input_tokens + self.params.candidates * self.params.max_output_tokens
        return tokens * self.model.kv_values_per_token

    @property
    def artifact_bytes(self) -> float:
        if self.model.quantized_with:
            return self.model.source.weight_bytes
        return self.model.num_parameters * _BYTES_PER_WEIGHT[self.scheme]


def capacity(settings: Settings, pool: str) -> int:
    if settings.runtime == "kubernetes":
        return settings.gpu_pools[pool].gpus if pool in settings.gpu_pools else 0
    return int(settings.memory_gb * 1000 if settings.memory_gb else 0.7 * psutil.virtual_memory().total / _MB)


def place(settings: Settings, demand: Demand, named_pool: str | None) -> Placement:
    if settings.runtime == "kubernetes":
        return _on_gpus(settings, demand, named_pool)
    if named_pool:
        raise InputError("gpu_pool is set, but this platform runs on one machine and has no GPU pools")
    # On a CPU, transformers computes in 32-bit floats whatever the artifact holds.
    weights = demand.artifact_bytes if settings.engine == "vllm" else 4 * demand.model.num_parameters
    cache = settings.server_batch * demand.cached_values
    needed = (
        _PROCESS_MB + settings.prefix_cache_mb + math.ceil((weights + 4 * (demand.reward_parameters + cache)) / _MB)
    )
    if needed > (available := capacity(settings, MEMORY_POOL)):
        raise InputError(
            f"the server needs about {needed / 1000:.1f} GB of memory and this platform has {available / 1000:.1f} GB "
            "for servers; submit a smaller model or raise the memory_gb setting"
        )
    return Placement(pool=MEMORY_POOL, amount=needed)


def fits(settings: Settings, demand: Demand, room: Placement) -> bool:
    try:
        return place(settings, demand, room.pool if room.gpus else None).amount <= room.amount
    except InputError:
        return False


def _on_gpus(settings: Settings, demand: Demand, named_pool: str | None) -> Placement:
    pools = settings.gpu_pools
    if not pools:
        raise InputError("the platform has no GPU pools; an operator must set gpu_pools")
    if named_pool:
        if named_pool not in pools:
            raise InputError(unknown_name("gpu_pool", named_pool, pools))
        pools = {named_pool: pools[named_pool]}

    # transformers expands the weights to 16 bits; vLLM keeps them as they are stored.
    weights = demand.artifact_bytes if settings.engine == "vllm" else 2 * demand.model.num_parameters
    cache = 2 * _REQUESTS_IN_CACHE * demand.cached_values
    unsplit = 2 * demand.reward_parameters + _GPU_OVERHEAD
    options = [
        (gpus * pool.gpu_memory_gb, gpus, name)
        for name, pool in pools.items()
        for gpus in _splits(demand.model, pool)
        # Past one key head for each GPU, the cache is copied and not divided.
        if weights / gpus + cache / min(gpus, demand.model.kv_heads) + unsplit
        <= _USABLE_SHARE * pool.gpu_memory_gb * _GIB
    ]
    if not options:
        offers = ", ".join(
            f"{name} {max(_splits(demand.model, pool))} x {pool.gpu_memory_gb:g} GB" for name, pool in pools.items()
        )
        raise InputError(
            f"the model needs about {(weights + cache + unsplit) / _USABLE_SHARE / _GIB:.0f} GB of GPU memory and fits "
            f"no pool (at most: {offers}); choose a smaller quantization, or lower max_input_tokens or best_of"
        )
    _, gpus, name = min(options)
    return _sized(demand, name, gpus)


def _splits(model: ModelFacts, pool: GpuPool) -> list[int]:
    """The GPU counts that tensor parallelism can use on one node: they must divide the attention heads."""
    return [
        gpus
        for gpus in (1, 2, 4, 8)
        if gpus <= min(pool.gpus, pool.gpus_per_node)
        and model.attention_heads % gpus == 0
        and (model.kv_heads % gpus == 0 or gpus % model.kv_heads == 0)
    ]


def _sized(demand: Demand, pool: str, gpus: int) -> Placement:
    source = demand.model.source
    source_mb = (source.weight_bytes + (demand.reward.source.weight_bytes if demand.reward else 0)) / _MB
    shard_mb = source.weight_bytes / len(source.weight_files) / _MB
    reward_mb = 4 * demand.reward_parameters / _MB
    return Placement(
        pool=pool,
        amount=gpus,
        gpus=gpus,
        quantizer_memory_mb=math.ceil(3000 + max(3 * shard_mb, 2 * reward_mb)),
        # The source, its copy if it is a pickle, and the artifact, which the fidelity check reads back.
        quantizer_disk_mb=math.ceil(2000 + (2 if source.weight_files[0].endswith(".safetensors") else 3) * source_mb),
        # Weights pass through the host's memory a shard at a time, in a process for each GPU.
        server_memory_mb=math.ceil(3000 + gpus * (4000 + shard_mb) + reward_mb),
        # Unquantized weights may be stored in 32 bits, and vLLM keeps its compiled kernels here.
        server_disk_mb=math.ceil(3000 + source_mb),
    )
