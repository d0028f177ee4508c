import pytest

from tiltyard.errors import InputError
from tiltyard.runtime.placement import Demand, place
from tiltyard.runtime.schemes import fit
from tiltyard.settings import Settings
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.request import parse_request
from tiltyard.submission.source import ModelFacts, RewardFacts, Source

POOLS = {
    "large": {"gpu_model": "A100", "gpu_memory_gb": 80, "gpus": 8, "gpus_per_node": 2},
    "small": {"gpu_model": "L4", "gpu_memory_gb": 24, "gpus": 8},
}


def facts(billions, heads=32, **more):
    count = int(billions * 1e9)
    shards = [f"{n}.safetensors" for n in range(1 + 2 * count // 5_000_000_000)]
    source = Source(
        kind="hub", location="o/m", revision="r", weight_files=shards, other_files=[], weight_bytes=2 * count
    )
    shape = {"num_layers": 40, "attention_heads": heads, "kv_heads": 8, "head_size": 128, "context_length": 8192}
    return ModelFacts(source=source, architecture="A", num_parameters=count, **shape, **more)


def placed(billions, scheme="w8a16", pool=None, heads=32, reward_billions=0, **params):
    model = facts(billions, heads)
    reward = RewardFacts(source=model.source, num_parameters=int(reward_billions * 1e9)) if reward_billions else None
    return place(
        Settings(preset="cluster", gpu_pools=POOLS), Demand(model, scheme, GenerationParams(**params), reward), pool
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"billions": 13}, ("small", 1)),
        ({"billions": 13, "scheme": "none"}, ("large", 1)),
        ({"billions": 13, "max_input_tokens": 4096, "best_of": 64}, ("large", 1)),
        ({"billions": 13, "reward_billions": 3}, ("large", 1)),
        ({"billions": 13, "pool": "large"}, ("large", 1)),
        ({"billions": 24, "scheme": "w4a16"}, ("small", 1)),
        ({"billions": 70}, ("large", 2)),
    ],
)
def test_the_smallest_pool_and_count_that_fit(arguments, expected):
    placement = placed(**arguments)
    assert (placement.pool, placement.gpus) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"billions": 405}, "fits no pool .*large 2 x 80 GB"),
        ({"billions": 70, "heads": 33}, "fits no pool .*large 1 x 80 GB"),
        ({"billions": 70, "pool": "small"}, "fits no pool"),
        ({"billions": 1, "pool": "smol"}, "did you mean 'small'"),
    ],
)
def test_what_fits_nowhere_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        placed(**arguments)


def test_scratch_disk_holds_the_model():
    placement = placed(70)
    assert min(placement.quantizer_disk_mb, placement.server_disk_mb) > 140_000


def schemes(model, engine="vllm", **request):
    settings = Settings(preset="cluster", gpu_pools=POOLS, engine=engine)
    return fit(settings, parse_request({"model_repo": "o/m"} | request), model, None).schemes


@pytest.mark.parametrize(
    ("billions", "options", "expected"),
    [
        (3, {}, ["fp8", "w8a16", "none"]),
        (12, {}, ["fp8", "w8a16"]),  # unquantized, it would outgrow its L4
        (12, {"gpu_pool": "large"}, ["w8a16", "none"]),  # an A100 has no 8-bit floats
        (3, {"engine": "transformers"}, ["w8a16", "none"]),
        (22, {"gpu_pool": "small"}, ["w4a16_gptq"]),
        (3, {"quantization": "q4"}, ["w4a16"]),
    ],
)
def test_auto_picks_by_hardware(billions, options, expected):
    assert schemes(facts(billions), **options) == expected


def test_a_quantized_source_is_served_as_it_is():
    assert schemes(facts(3, quantized_with="awq")) == ["none"]
    with pytest.raises(InputError, match="already quantized with awq"):
        schemes(facts(3, quantized_with="awq"), quantization="fp8")
