import pytest
import torch
from transformers import AutoConfig

from tests.support.shapes import SHAPES
from tiltyard.admission.hybrids import hybrid_cache
from tiltyard.admission.projections import quantized_projections
from tiltyard.errors import InputError
from tiltyard.runtime.placement import Demand, place
from tiltyard.runtime.schemes import all_fits
from tiltyard.runtime.vllm_kernels import Device
from tiltyard.server.engines.vllm import budget
from tiltyard.server.engines.vllm.launch import memory_share
from tiltyard.settings import Settings
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.gpu_pool import GpuPool
from tiltyard.submission.request import parse_request
from tiltyard.submission.source import ModelFacts, Projections, RewardFacts, Source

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
    shape |= {
        "projections": Projections(parameters=int(0.87 * count)),
        "largest_tensor": 0,
        "adapter_values_per_rank": 0,
    }
    return ModelFacts(source=source, architecture="A", num_parameters=count, **shape | more)


def placed(billions, scheme="w8a16", pool=None, heads=32, reward_billions=0, **params):
    model = facts(billions, heads)
    reward = RewardFacts(source=model.source, num_parameters=int(reward_billions * 1e9)) if reward_billions else None
    params = GenerationParams(**{"max_input_tokens": 1024, "max_output_tokens": 64, "best_of": 8} | params)
    return place(Settings(preset="cluster", gpu_pools=POOLS), Demand(model, scheme, params, reward), pool)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"billions": 13}, ("small", 1)),
        ({"billions": 13, "scheme": "none"}, ("large", 1)),
        ({"billions": 13, "max_input_tokens": 4096, "best_of": 64}, ("large", 1)),
        ({"billions": 13, "reward_billions": 3}, ("large", 1)),
        ({"billions": 13, "pool": "large"}, ("large", 1)),
        ({"billions": 22, "scheme": "w4a16"}, ("small", 1)),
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
    return all_fits(settings, parse_request({"model_repo": "o/m"} | request), model, None)[0].schemes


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


def on_pool(model, pool, **request):
    pools = {"only": {"gpu_model": "A100", "gpu_memory_gb": 80, "gpus": 8} | pool}
    return all_fits(
        Settings(preset="cluster", gpu_pools=pools), parse_request({"model_repo": "o/m"} | request), model, None
    )[0]


def test_a_hybrids_recurrent_state_is_in_the_sum_for_each_candidate():
    cache = hybrid_cache(AutoConfig.for_model("qwen3_5_text").to_dict(), 32, 2 * 4 * 256)  # the defaults are the 9B's
    assert (cache.values_per_token, cache.bytes_per_sequence) == (8 * 2048, 32 * 33 * 2**16)
    model, settings = facts(9, hybrid_cache=cache), Settings(preset="cluster", gpu_pools=POOLS)
    windows = (GenerationParams(max_input_tokens=1024, max_output_tokens=8, best_of=n) for n in (8, 32))
    assert [place(settings, Demand(model, "fp8", each), None).pool for each in windows] == ["small", "large"]


@pytest.mark.parametrize("gib", [n / 4 for n in range(80, 100)])
def test_placement_admits_just_what_the_server_has_memory_for(gib, monkeypatch):
    model, total = SHAPES["Llama-8B"].facts(), gib * 2**30
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (total - budget.taken_before_engine(0), total))
    given = memory_share([torch.device("cuda", 0)]) * total
    needed = model.source.weight_bytes + 8 * 1088 * 131_072 + 3 * 2**30
    if given >= needed:
        assert on_pool(model, {"gpu_memory_gb": gib}, quantization="none").placement.gpus == 1
    else:
        with pytest.raises(InputError, match="fits no pool"):
            on_pool(model, {"gpu_memory_gb": gib}, quantization="none")


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        ({"gpu_model": "Tesla V100-SXM2"}, ["none"]),
        ({"gpu_model": "Tesla T4"}, ["w8a16", "none"]),
        ({"gpu_model": "house brand", "compute_capability": 9}, ["fp8", "w8a16", "none"]),
        ({"gpu_model": "NVIDIA L4", "advertised_only": True}, ["none"]),
    ],
)
def test_auto_picks_only_what_vllm_loads(pool, expected):
    assert on_pool(SHAPES["Llama-8B"].facts(), pool).schemes == expected


@pytest.mark.parametrize(
    ("gpu", "scheme", "cause"), [("V100", "w4a16", "need compute capability 7.5"), ("NVIDIA B200", "w8a8", "Blackwell")]
)
def test_a_scheme_that_vllm_would_refuse_is_refused_at_admission(gpu, scheme, cause):
    with pytest.raises(InputError, match=cause):
        on_pool(SHAPES["Llama-8B"].facts(), {"gpu_model": gpu}, quantization=scheme)


@pytest.mark.parametrize(
    ("name", "capability"), [("NVIDIA L40S", 8.9), ("A10G", 8), ("GH200", 9), ("RTX 6000 Ada", 8.9), ("RTX 5090", 12)]
)
def test_a_gpus_capability_is_judged_from_its_name(name, capability):
    assert GpuPool(gpu_model=name, gpu_memory_gb=1, gpus=1).capability == capability


def test_vllm_on_this_machines_cpu(monkeypatch):
    def fitted(model, **request):
        return all_fits(
            Settings(engine="vllm", memory_gb=9), parse_request({"model_repo": "o/m"} | request), model, None
        )[0]

    monkeypatch.setattr("tiltyard.runtime.limits.local_device", lambda: Device(None, lacks_avx512=True))
    small = SHAPES["SmolLM2-135M"].facts()
    assert fitted(small).schemes == ["none"] and fitted(small).placement.amount > 2900
    gpt2 = small.model_copy(update={"projections": small.projections.model_copy(update={"transposed": True})})
    for model, scheme, cause in [(small, "w8a16", "no w8a16"), (gpt2, "w8a8", "no w8a16"), (small, "q4", "AVX-512")]:
        with pytest.raises(InputError, match=cause):
            fitted(model, quantization=scheme)


def test_a_quantized_source_is_not_split_through_its_groups():
    def source(groups):
        stored = {"model.layers.0.mlp.down_proj.scales": (groups, 8192)}
        return facts(30, quantized_with="gptq", projections=quantized_projections(stored))

    assert on_pool(source(224), {"gpu_memory_gb": 44, "gpus_per_node": 4}).placement.gpus == 2
    with pytest.raises(InputError, match="at most: only 1 x 44"):
        on_pool(source(231), {"gpu_memory_gb": 44, "gpus_per_node": 4})
