"""Which quantization suits the hardware, and what to fall back on if it harms the model."""

from dataclasses import dataclass, replace
from itertools import product

from tiltyard.errors import InputError
from tiltyard.runtime.limits import Windows, device_of, floors, narrowing, widest
from tiltyard.runtime.placement import Demand, adapter_slots, capacity, cost, place, placements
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


def all_fits(
    settings: Settings,
    request: SubmissionRequest,
    model: ModelFacts,
    reward: RewardFacts | None,
    adapter: AdapterFacts | None = None,
    windows: Windows = (),
) -> list[PoolFit]:
    """One for each pool that can serve the model, the smallest first. Raises InputError if none can.

    `windows` are those that the request could do with. By default, its unset lengths give way.
    """
    params = request.generation_params
    windows = windows or narrowing(params.within(model.context_length), params.model_fields_set)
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
    for schemes, floor in product(_AUTO if wanted == "auto" else [[wanted]], floors(windows)):
        found: dict[str, PoolFit] = {}
        for scheme in schemes:
            demand = Demand(model, scheme, floor, reward, adapter_values)
            try:
                rooms = placements(settings, demand, request.gpu_pool)
            except InputError as error:
                refusals.append(str(error))
                continue
            for room in rooms:
                if wanted == "auto" and scheme == "fp8" and not _computes_in_fp8(settings, room):
                    continue
                device = device_of(settings, room) if settings.engine == "vllm" else None
                if device and adapter and (missing := missing_lora(scheme, model, device)):
                    refusals.append(f"{missing}; choose another quantization, or leave it out")
                elif device and (missing := missing_kernel(scheme, model, device, room.gpus)):
                    refusals += [] if wanted == "auto" else [f"{missing}; choose another quantization, or leave it out"]
                elif room.amount <= found.setdefault(room.pool, PoolFit(room, [])).placement.amount:
                    found[room.pool].schemes.append(scheme)
        if found:
            fits = (_widened(settings, demand, windows, each) for each in found.values())
            return sorted(fits, key=lambda each: cost(settings, each.placement))
    raise InputError(refusals[0])


def _widened(settings: Settings, demand: Demand, windows: Windows, fit: PoolFit) -> PoolFit:
    """For the widest window that the same GPUs hold. On one machine it leaves room for a profiler if it can."""
    demand, room = replace(demand, scheme=fit.schemes[0]), fit.placement
    if not room.gpus:
        whole = capacity(settings, room.pool)
        room = room.model_copy(update={"amount": whole // 2 if room.amount <= whole // 2 else whole})
    demand = replace(demand, params=widest(settings, demand, windows, room))
    return PoolFit(place(settings, demand, room.pool if room.gpus else None), fit.schemes)


def _computes_in_fp8(settings: Settings, room: Placement) -> bool:
    pool = settings.gpu_pools[room.pool] if room.gpus else None
    return settings.engine == "vllm" and pool is not None and pool.computes_in_fp8 and not pool.advertised_only
