"""Which quantization suits the hardware, and what to fall back on if it harms the model."""

from dataclasses import dataclass

from tiltyard.admission.adapters.config import MERGE
from tiltyard.errors import InputError
from tiltyard.runtime.demand import Demand
from tiltyard.runtime.limits import adapter_slots, device_of
from tiltyard.runtime.placement import cost, placements
from tiltyard.runtime.vllm_kernels import missing_kernel, missing_lora
from tiltyard.settings import Settings
from tiltyard.submission.plan import Placement, Scheme
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.source import AdapterFacts, ModelFacts, RewardFacts

# Each list is ever safer. 4 bits are only for a model that fits nowhere otherwise.
_AUTO: tuple[list[Scheme], ...] = (["fp8", "w8a16", "none"], ["w4a16_gptq"])


@dataclass(frozen=True)
class PoolFit:
    placement: Placement
    schemes: list[Scheme]  # the first choice, then ever safer ones that fit the same room


def fit(
    settings: Settings,
    request: SubmissionRequest,
    model: ModelFacts,
    reward: RewardFacts | None,
    adapter: AdapterFacts | None = None,
) -> PoolFit:
    return all_fits(settings, request, model, reward, adapter)[0]


def all_fits(
    settings: Settings,
    request: SubmissionRequest,
    model: ModelFacts,
    reward: RewardFacts | None,
    adapter: AdapterFacts | None = None,
) -> list[PoolFit]:
    """One for each pool that can serve the model, the smallest first. Raises InputError if none can."""
    wanted = request.quantization
    if model.quantized_with:
        if wanted not in ("auto", "none"):
            raise InputError(
                f"the model is already quantized with {model.quantized_with}, so it cannot become {wanted}; "
                "leave quantization out to serve it as it is, or submit its unquantized source"
            )
        wanted = "none"
    refusals: list[str] = []
    adapter_values = adapter_slots(model, adapter).values
    for schemes in _AUTO if wanted == "auto" else ([wanted],):
        found: dict[str, PoolFit] = {}
        for scheme in schemes:
            demand = Demand(model, scheme, request.generation_params, reward, adapter_values)
            try:
                rooms = placements(settings, demand, request.gpu_pool)
            except InputError as error:
                refusals.append(str(error))
                continue
            for room in rooms:
                if wanted == "auto" and scheme == "fp8" and not _computes_in_fp8(settings, room):
                    continue
                if adapter and (missing := _missing_lora(settings, scheme, model, room)):
                    refusals.append(f"{missing}. {MERGE}")
                elif missing := _missing_kernel(settings, scheme, model, room):
                    refusals += [] if wanted == "auto" else [f"{missing}; choose another quantization, or leave it out"]
                elif room.amount <= found.setdefault(room.pool, PoolFit(room, [])).placement.amount:
                    found[room.pool].schemes.append(scheme)
        if found:
            return sorted(found.values(), key=lambda each: cost(settings, each.placement))
    raise InputError(refusals[0])


def _computes_in_fp8(settings: Settings, room: Placement) -> bool:
    pool = settings.gpu_pools[room.pool] if room.gpus else None
    return settings.engine == "vllm" and pool is not None and pool.computes_in_fp8 and not pool.advertised_only


def _missing_kernel(settings: Settings, scheme: Scheme, model: ModelFacts, room: Placement) -> str | None:
    return missing_kernel(scheme, model, device_of(settings, room), room.gpus) if settings.engine == "vllm" else None


def _missing_lora(settings: Settings, scheme: Scheme, model: ModelFacts, room: Placement) -> str | None:
    return missing_lora(scheme, model, device_of(settings, room)) if settings.engine == "vllm" else None
