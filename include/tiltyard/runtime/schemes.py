"""Which quantization suits the hardware, and what to fall back on if it harms the model."""

from contextlib import suppress
from dataclasses import dataclass, replace

from tiltyard.errors import InputError
from tiltyard.runtime.placement import Demand, fits, place
from tiltyard.settings import Settings
from tiltyard.submission.plan import Placement, Scheme
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.source import ModelFacts, RewardFacts


@dataclass(frozen=True)
class Fit:
    placement: Placement
    schemes: list[Scheme]  # the first choice, then ever safer ones that fit the same room


def fit(settings: Settings, request: SubmissionRequest, model: ModelFacts, reward: RewardFacts | None) -> Fit:
    wanted = request.quantization
    if model.quantized_with:
        if wanted not in ("auto", "none"):
            raise InputError(
                f"the model is already quantized with {model.quantized_with}, so it cannot become {wanted}; "
                "leave quantization out to serve it as it is, or submit its unquantized source"
            )
        wanted = "none"
    if wanted != "auto":
        return Fit(
            place(settings, Demand(model, wanted, request.generation_params, reward), request.gpu_pool), [wanted]
        )

    demand = Demand(model, "w8a16", request.generation_params, reward)
    try:
        placement = place(settings, demand, request.gpu_pool)
    except InputError:
        with suppress(InputError):
            return Fit(place(settings, replace(demand, scheme="w4a16_gptq"), request.gpu_pool), ["w4a16_gptq"])
        raise
    schemes: list[Scheme] = ["w8a16"]
    if placement.gpus and settings.engine == "vllm" and settings.gpu_pools[placement.pool].computes_in_fp8:
        schemes.insert(0, "fp8")
    if fits(settings, replace(demand, scheme="none"), placement):
        schemes.append("none")
    return Fit(placement, schemes)
