import json

import pytest
import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.support import tiny_models
from tiltyard.admission.check import check_model, check_reward

PACKED = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
REORDERED = {"config_groups": {"group_0": {"weights": {"num_bits": 4, "actorder": "group"}}}}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True, "desc_act": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "GEMM"}


def check(folder, engine="transformers"):
    return check_model(str(folder), None, context_tokens=8, engine=engine)


def declare(folder, quantization):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": quantization}))
    return folder


def compress(folder, **weights):
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    scheme = {"targets": ["Linear"], "weights": {"strategy": "group", "group_size": 32, **weights}}
    ignore = ["lm_head", "model.layers.0.mlp.down_proj"]
    apply_quantization_config(loaded, QuantizationConfig(config_groups={"group_0": scheme}, ignore=ignore))
    for name, parameter in loaded.named_parameters():
        if name.endswith("_scale"):
            parameter.data.fill_(0.01)
    compressor = ModelCompressor.from_pretrained_model(loaded, quantization_format="pack-quantized")
    compressor.compress_model(loaded)
    loaded.save_pretrained(folder)
    compressor.update_config(folder)


@pytest.mark.parametrize("weights", [{"num_bits": 4}, {"num_bits": 4, "symmetric": False}, {"num_bits": 8}])
def test_compressed_tensors_pass_through_with_their_true_size(model, tiny_model, weights):
    compress(model, **weights)
    assert "model.layers.1.mlp.up_proj.weight_packed" in load_file(model / "model.safetensors")
    plain = check(tiny_model).facts
    for engine in ("transformers", "vllm"):
        verdict = check(model, engine)
        assert verdict.problems == []
        assert (verdict.facts.quantized_with, plain.quantized_with) == ("compressed-tensors", None)
        assert verdict.facts.num_parameters == plain.num_parameters


def test_an_absent_scale_is_named(model):
    compress(model, num_bits=4)
    tensors = load_file(model / "model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight_scale"]
    save_file(tensors, model / "model.safetensors")
    (problem,) = check(model).problems
    assert "model.layers.1.mlp.up_proj.weight_scale" in problem


@pytest.mark.parametrize("quantization", [GPTQ, AWQ])
def test_gptq_and_awq_need_vllm(model, tiny_model, quantization):
    tensors, method = load_file(model / "model.safetensors"), quantization["quant_method"]
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        (rows, columns), module = tensors.pop(name).shape, name.removesuffix(".weight")
        sides = (columns // 8, rows) if method == "gptq" else (columns, rows // 8)
        tensors[f"{module}.qweight"] = torch.zeros(sides, dtype=torch.int32)
        tensors[f"{module}.qzeros"] = torch.zeros(columns // 32, rows // 8, dtype=torch.int32)
        tensors[f"{module}.scales"] = torch.ones(columns // 32, rows)
    save_file(tensors, model / "model.safetensors")
    verdict = check(declare(model, quantization), "vllm")
    assert (verdict.problems, verdict.facts.quantized_with) == ([], method)
    assert verdict.facts.num_parameters == check(tiny_model).facts.num_parameters
    refused = check(model)
    (problem,) = refused.problems
    assert f"with {method}, and the transformers engine" in problem and "unquantized source" in problem
    assert refused.facts.quantized_with is None


@pytest.mark.parametrize(
    ("engine", "quantization", "words"),
    [
        ("transformers", PACKED | {"format": "nvfp4-pack-quantized"}, "nvfp4-pack-quantized"),
        ("transformers", PACKED | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparsity_config"),
        ("transformers", PACKED | {"transform_config": {"config_groups": {}}}, "transform_config"),
        ("transformers", PACKED | {"kv_cache_scheme": {"num_bits": 8}}, "kv_cache_scheme"),
        ("transformers", PACKED | REORDERED, "actorder"),
        ("vllm", PACKED | REORDERED, "actorder"),
        ("vllm", PACKED | {"sparsity_config": {"targets": ["Linear"]}}, "sparsity_config"),
        ("vllm", GPTQ | {"bits": 3}, "4 or 8 bits"),
        ("vllm", GPTQ | {"sym": False}, "symmetric"),
        ("vllm", GPTQ | {"desc_act": True}, "desc_act"),
        ("vllm", AWQ | {"bits": 8}, "4 bits"),
        ("vllm", AWQ | {"version": "gemv"}, "gemm"),
        ("vllm", {"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ("vllm", {"bits": 4, "group_size": 64}, "an unnamed method"),
    ],
)
def test_what_an_engine_cannot_serve(model, engine, quantization, words):
    (problem,) = check(declare(model, quantization), engine).problems
    assert words in problem and f"the {engine} engine" in problem


def test_a_quantized_reward_model_is_refused(tmp_path):
    (problem,) = check_reward(str(declare(tiny_models.classifier(tmp_path), PACKED))).problems
    assert "already quantized" in problem
