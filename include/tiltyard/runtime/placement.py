"""What a model asks of its server, how much room that takes, and where."""

import math
from dataclasses import dataclass

import psutil

from tiltyard.admission.adapters.merging import LORA_RANKS
from tiltyard.admission.projections import applied_scheme
from tiltyard.errors import InputError
from tiltyard.server.engines.vllm import budget
from tiltyard.server.spec import Tuning
from tiltyard.settings import Settings
from tiltyard.submission.deployment import AdapterSlots
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.gpu_pool import GpuPool
from tiltyard.submission.plan import SHARD_VALUES, Placement, Scheme
from tiltyard.submission.source import AdapterFacts, ModelFacts, RewardFacts
from tiltyard.validation import unknown_name

MEMORY_POOL = "memory"
_MB, _MIB, _GIB = 1_000_000, 2**20, 2**30
_PROCESS_MB = 600  # Python, torch and transformers before any weights
_VLLM_PROCESSES_MB = 2000  # its API server, engine core and worker, with the activations of a batch
_SLOW_DISK_MB_A_SECOND = 100  # a cloud's default volume gives about 125
# With their scales: at 4 bits, one for each 32 weights at most.
_BYTES_PER_WEIGHT: dict[Scheme, float] = {
    "none": 2,
    "w8a16": 1.005,
    "w8a8": 1.005,
    "fp8": 1.005,
    "w4a16": 0.5625,
    "w4a16_gptq": 0.5625,
}


@dataclass(frozen=True)
class Demand:
    model: ModelFacts
    scheme: Scheme
    params: GenerationParams
    reward: RewardFacts | None = None
    adapter_values: int = 0  # of all that the server sets memory aside for

    @property
    def reward_parameters(self) -> int:
        return self.reward.num_parameters if self.reward else 0

    @property
    def cached_values(self) -> int:
        """For one request. A recurrent state is counted in values of 32 bits."""
        cache, params = self.model.cache, self.params
        return params.cached_tokens * cache.values_per_token + params.candidates * cache.bytes_per_sequence // 4

    @property
    def artifact_bytes(self) -> float:
        """Embeddings, heads and routers stay in 16 bits."""
        model = self.model
        if model.quantized_with:
            return model.source.weight_bytes
        scheme, quantized = applied_scheme(self.scheme, model.projections)[0], model.projections.parameters
        return _BYTES_PER_WEIGHT[scheme] * quantized + 2 * (model.num_parameters - quantized)


def adapter_slots(model: ModelFacts, adapter: AdapterFacts | None, count: int = 0) -> AdapterSlots:
    """So many, and at least one for this adapter."""
    count = max(count, adapter is not None)
    rank = next(rank for rank in LORA_RANKS if adapter is None or rank >= adapter.rank)
    return AdapterSlots(count=count, rank=rank, values=count * rank * model.adapter_values_per_rank)


def capacity(settings: Settings, pool: str) -> int:
    if settings.runtime == "kubernetes":
        return settings.gpu_pools[pool].gpus if pool in settings.gpu_pools else 0
    return int(settings.memory_gb * 1000 if settings.memory_gb else 0.7 * psutil.virtual_memory().total / _MB)


def place(settings: Settings, demand: Demand, named_pool: str | None) -> Placement:
    """The smallest room that will do."""
    return min(placements(settings, demand, named_pool), key=lambda room: cost(settings, room))


def placements(settings: Settings, demand: Demand, named_pool: str | None) -> list[Placement]:
    """The smallest room in each pool that has one. Raises InputError if none has."""
    if settings.runtime == "kubernetes":
        return _on_gpus(settings, demand, named_pool)
    if named_pool:
        raise InputError("gpu_pool is set, but this platform runs on one machine and has no GPU pools")
    return [_in_memory(settings, demand)]


def cost(settings: Settings, room: Placement) -> tuple[float, int, str]:
    """For sorting: less GPU memory first, then fewer GPUs."""
    return room.gpus and room.gpus * settings.gpu_pools[room.pool].gpu_memory_gb, room.gpus, room.pool


def real_gpus(settings: Settings, room: Placement) -> int:
    """How many a pod in this room must find."""
    pool = settings.gpu_pools.get(room.pool)
    return 0 if pool and pool.advertised_only else room.gpus


def fits(settings: Settings, demand: Demand, room: Placement) -> bool:
    try:
        return place(settings, demand, room.pool if room.gpus else None).amount <= room.amount
    except InputError:
        return False


def _in_memory(settings: Settings, demand: Demand) -> Placement:
    if settings.engine == "vllm":
        cache = budget.cache_bytes(demand.model.cache, demand.params)
        engine_mb = _VLLM_PROCESSES_MB + (demand.artifact_bytes + cache) / _MB
    else:
        # On a CPU, transformers computes in 32-bit floats whatever the artifact holds.
        values = demand.model.num_parameters + settings.server_batch * demand.cached_values
        engine_mb = Tuning().prefix_cache_mb + 4 * values / _MB
    needed = math.ceil(_PROCESS_MB + engine_mb + 4 * (demand.reward_parameters + demand.adapter_values) / _MB)
    if needed > (available := capacity(settings, MEMORY_POOL)):
        raise InputError(
            f"the server needs about {needed / 1000:.1f} GB of memory and this platform has {available / 1000:.1f} GB "
            "for servers; submit a smaller model or raise the memory_gb setting"
        )
    return Placement(pool=MEMORY_POOL, amount=needed)


def _on_gpus(settings: Settings, demand: Demand, named_pool: str | None) -> list[Placement]:
    pools = settings.gpu_pools
    if not pools:
        raise InputError("the platform has no GPU pools; an operator must set gpu_pools")
    if named_pool:
        if named_pool not in pools:
            raise InputError(unknown_name("gpu_pool", named_pool, pools))
        pools = {named_pool: pools[named_pool]}

    def need(gpus: int) -> float:
        # transformers expands the weights to 16 bits; vLLM keeps them as they are stored.
        weights = demand.artifact_bytes if settings.engine == "vllm" else 2 * demand.model.num_parameters
        cache = budget.cache_bytes(demand.model.cache, demand.params)
        # Past one key head for each GPU, the cache is copied and not divided.
        return budget.engine_need(weights / gpus + 2 * demand.adapter_values, cache / min(gpus, demand.model.kv_heads))

    taken = budget.taken_before_engine(demand.reward_parameters)
    rooms = []
    for name, pool in pools.items():
        total = pool.gpu_memory_gb * _GIB
        enough = [n for n in _splits(demand.model, pool) if need(n) <= budget.engine_allowance(total - taken, total)]
        rooms += [_sized(demand, name, gpus, need(gpus) + taken) for gpus in enough[:1]]
    if not rooms:
        offers = ", ".join(
            f"{name} {max(_splits(demand.model, pool))} x {pool.gpu_memory_gb:g} GB" for name, pool in pools.items()
        )
        raise InputError(
            f"the model needs about {(need(1) + taken + budget.HEADROOM) / _GIB:.0f} GB of GPU memory and fits no pool "
            f"(at most: {offers}); choose a smaller quantization, or lower max_input_tokens or best_of"
        )
    shortages = {room.pool: _node_shortage(room, pools[room.pool]) for room in rooms}
    if all(shortages.values()):
        raise InputError(f"no node could hold the model's pods: {'; '.join(map(str, shortages.values()))}")
    return [room for room in rooms if not shortages[room.pool]]


def _splits(model: ModelFacts, pool: GpuPool) -> list[int]:
    """The GPU counts that tensor parallelism can use on one node: each GPU takes an equal share of every layer."""
    shared_out = [model.attention_heads, *model.projections.split_inputs, *model.projections.stored_groups]
    return [
        gpus
        for gpus in (1, 2, 4, 8)
        if gpus <= min(pool.gpus, pool.gpus_per_node)
        and all(count % gpus == 0 for count in shared_out)
        and (model.kv_heads % gpus == 0 or gpus % model.kv_heads == 0)
    ]


def _sized(demand: Demand, pool: str, gpus: int, gpu_bytes: float) -> Placement:
    source = demand.model.source
    source_mb = (
        sum(each.source.weight_bytes for each in (demand.model, demand.model.merged, demand.reward) if each) / _MB
    )
    if demand.model.merged:  # it may give a tied model a head of its own
        source_mb += 2 * demand.model.largest_tensor / _MB
    # The most that is in memory at once, in 32 bits. The size of the source's files has no part in it.
    shard_mb = 4 * max(SHARD_VALUES, demand.model.largest_tensor) / _MB
    # The source, its copy if it is a pickle, and the artifact, which the fidelity check reads back.
    quantizer_files_mb = (2 if source.weight_files[0].endswith(".safetensors") else 3) * source_mb
    adapters_mb = 4 * demand.adapter_values / _MB
    return Placement(
        pool=pool,
        amount=gpus,
        gpus=gpus,
        gpu_memory_mb=math.ceil(gpu_bytes / _MB),
        quantizer_memory_mb=math.ceil(4000 + 3 * shard_mb),
        quantizer_disk_mb=math.ceil(2000 + quantizer_files_mb),
        # Weights pass through the host's memory a shard at a time, in a process for each GPU.
        server_memory_mb=math.ceil(3000 + gpus * (4000 + shard_mb) + 4 * demand.reward_parameters / _MB + adapters_mb),
        # Unquantized weights may be stored in 32 bits, and vLLM keeps its compiled kernels here.
        server_disk_mb=math.ceil(3000 + source_mb + adapters_mb),
        # Each file is written once and read twice: for its checksum or the fidelity check, and for use.
        quantizer_transfer_seconds=int(3 * quantizer_files_mb / _SLOW_DISK_MB_A_SECOND),
        server_transfer_seconds=int(3 * source_mb / _SLOW_DISK_MB_A_SECOND),
    )


def _node_shortage(room: Placement, pool: GpuPool) -> str | None:
    asked = [
        ("quantizer", "memory", room.quantizer_memory_mb, pool.node_memory_gb),
        ("server", "memory", room.server_memory_mb, pool.node_memory_gb),
        ("quantizer", "disk", room.quantizer_disk_mb, pool.node_disk_gb),
        ("server", "disk", room.server_disk_mb, pool.node_disk_gb),
    ]
    for pod, resource, size, on_node in asked:
        # A pod asks for that many MiB.
        if on_node and (needed := size * _MIB / _GIB) > on_node:
            return f"its {pod} needs {needed:.0f} GiB of {resource}, and a node of pool {room.pool} has {on_node:g}"
    return None
