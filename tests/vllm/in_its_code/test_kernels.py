"""Our rules beside vLLM's own choice of kernels. The GPU is only a kind and a capability, and no weight is made."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from vllm import _custom_ops
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.model_executor import parameter
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.fused_moe import config as moe
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import CompressedTensorsConfig
from vllm.platforms import PlatformEnum, current_platform
from vllm.platforms.interface import DeviceCapability

from tests.support.shapes import SHAPES
from tiltyard.admission.projections import GROUP_SIZES, applied_scheme, group_size
from tiltyard.runtime.vllm_kernels import Device, missing_kernel

LARGE = ["Nemo-12B", "Mistral-Small-24B", "Llama-70B", "Qwen2.5-72B", "Mixtral-8x7B", "Qwen3-30B-A3B"]
SCHEMES = ["w8a16", "w8a8", "fp8", "w4a16", "w4a16_gptq"]
REFUSALS = (ValueError, RuntimeError, AssertionError)


@cache
def facts_of(shape):
    return replace(shape, layers=1).facts()


@pytest.fixture(scope="module")
def written():
    """The quantizer writes with a newer compressed-tensors than vLLM reads with."""
    command = [os.environ["TILTYARD_TEST_PROJECT_PYTHON"], Path(__file__).with_name("quantization_configs.py")]
    return json.loads(subprocess.check_output(command, text=True, timeout=600).splitlines()[-1])


@pytest.fixture(scope="module")
def vllm_config(tiny_model):
    from vllm.engine.arg_utils import EngineArgs

    config = VllmConfig()
    config.model_config = EngineArgs(model=str(tiny_model), dtype="bfloat16").create_model_config()
    return config


@pytest.fixture
def refusal(written, vllm_config):
    """Why vLLM would not build one block of the model, or None."""

    def ask(shape, scheme, group, capability, gpus):
        config = CompressedTensorsConfig.from_config(json.loads(json.dumps(written[f"{scheme} {group}"])))
        try:
            with hardware(capability, gpus), set_current_vllm_config(vllm_config), torch.device("meta"):
                build_block(shape, config, gpus)
        except REFUSALS as error:
            return f"{type(error).__name__}: {error}"
        return None

    return ask


@contextmanager
def hardware(capability, gpus):
    with pytest.MonkeyPatch.context() as patch:
        if capability is not None:
            patch.setattr(type(current_platform), "_enum", PlatformEnum.CUDA)
            answer = DeviceCapability(*divmod(round(capability * 10), 10))
            patch.setattr(type(current_platform), "get_device_capability", classmethod(lambda *_, **__: answer))
            # A question to the CUDA library, which this build lacks. CUTLASS has 8-bit floats from Ada on.
            patch.setattr(_custom_ops, "cutlass_scaled_mm_supports_fp8", lambda asked: asked >= 89)
        for module in (linear, parameter):
            patch.setattr(module, "get_tensor_model_parallel_rank", lambda: 0)
            patch.setattr(module, "get_tensor_model_parallel_world_size", lambda: gpus)
        yield


def build_block(shape, config, gpus):
    options = {"bias": False, "params_dtype": torch.bfloat16, "quant_config": config}
    prefix = "model.layers.0"
    layers = [
        linear.QKVParallelLinear(
            shape.hidden, shape.head_size, shape.heads, shape.kv_heads, prefix=f"{prefix}.qkv_proj", **options
        ),
        linear.RowParallelLinear(shape.heads * shape.head_size, shape.hidden, prefix=f"{prefix}.o_proj", **options),
    ]
    if shape.experts:
        build_experts(shape, config, gpus)
    else:
        outputs = [shape.intermediate] * 2
        layers.append(linear.MergedColumnParallelLinear(shape.hidden, outputs, prefix=f"{prefix}.up_proj", **options))
        layers.append(
            linear.RowParallelLinear(shape.intermediate, shape.hidden, prefix=f"{prefix}.down_proj", **options)
        )
    if unquantized := [layer.prefix for layer in layers if not hasattr(layer, "scheme")]:
        pytest.fail(f"vLLM did not read the scheme of {unquantized}")


def build_experts(shape, config, gpus):
    parallel = replace(moe.FusedMoEParallelConfig.make_no_parallel(), tp_size=gpus)
    layer = object.__new__(RoutedExperts)  # its constructor needs running process groups
    torch.nn.Module.__init__(layer)
    layer.moe_config = moe.FusedMoEConfig(
        num_experts=shape.experts,
        experts_per_token=2,
        hidden_dim=shape.hidden,
        intermediate_size=shape.intermediate,
        num_local_experts=shape.experts,
        num_logical_experts=shape.experts,
        activation=MoEActivation.SILU,
        device="meta",
        routing_method=moe.RoutingMethodType.Renormalize,
        moe_parallel_config=parallel,
        in_dtype=torch.bfloat16,
    )
    method = config.get_quant_method(layer, "model.layers.0.mlp.experts")
    if not type(method).__name__.startswith("CompressedTensors"):
        pytest.fail("vLLM did not read the scheme of the experts")
    method.create_weights(layer, shape.experts, shape.hidden, shape.intermediate // gpus, torch.bfloat16)


def verdicts(refusal, shape, asked, capability, gpus):
    facts = facts_of(shape)
    scheme = applied_scheme(asked, facts.projections)[0]
    ours = missing_kernel(asked, facts, Device(capability), gpus)
    return ours, refusal(shape, scheme, group_size(scheme, facts.projections, gpus), capability, gpus)


@pytest.mark.parametrize("model", LARGE)
@pytest.mark.parametrize("capability", [7.0, 7.5, 8.0, 8.9, 9.0])
def test_we_refuse_just_what_vllm_would(refusal, model, capability):
    for gpus in (1, 2, 4, 8):
        for scheme in SCHEMES:
            ours, theirs = verdicts(refusal, SHAPES[model], scheme, capability, gpus)
            assert bool(ours) == bool(theirs) == (capability < 7.5), (gpus, scheme, ours, theirs)


@pytest.mark.parametrize("model", LARGE)
@pytest.mark.parametrize("gpus", [1, 2, 4, 8])
def test_our_group_is_the_largest_that_vllm_takes(refusal, model, gpus):
    taken = [size for size in GROUP_SIZES if not refusal(SHAPES[model], "w4a16", size, 8.9, gpus)]
    assert group_size("w4a16", facts_of(SHAPES[model]).projections, gpus) == max(taken, default=None)


@pytest.mark.parametrize(("scheme", "is_refused"), [("w8a16", True), ("fp8", False), ("w4a16", False)])
def test_experts_of_an_odd_hidden_size(refusal, scheme, is_refused):
    ours, theirs = verdicts(refusal, replace(SHAPES["Mixtral-8x7B"], hidden=2880), scheme, 8.9, 1)
    assert bool(ours) == bool(theirs) == is_refused, (ours, theirs)


@pytest.mark.parametrize(
    ("intermediate", "scheme", "is_refused"),
    [(1536, "w8a16", True), (1536, "w8a8", False), (1536, "fp8", False), (1536, "w4a16", False), (1520, "w4a16", True)],
)
def test_on_a_cpu(refusal, intermediate, scheme, is_refused):
    shape = replace(SHAPES["SmolLM2-135M"], intermediate=intermediate)
    ours, theirs = verdicts(refusal, shape, scheme, None, 1)
    assert bool(ours) == bool(theirs) == is_refused, (ours, theirs)
