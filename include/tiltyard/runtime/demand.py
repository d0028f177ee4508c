"""What a model asks of whatever serves it."""

from dataclasses import dataclass

from tiltyard.admission.projections import applied_scheme
from tiltyard.runtime.vllm_kernels import LORA_RANKS
from tiltyard.submission.deployment import AdapterSlots
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.plan import Scheme
from tiltyard.submission.source import AdapterFacts, ModelFacts, RewardFacts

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
        """For one request."""
        return self.params.cached_tokens * self.model.kv_values_per_token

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
