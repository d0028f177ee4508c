import json
import shutil
from functools import cache

import pytest
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file

from tests.support import tiny_models
from tiltyard.admission.architectures import FAMILIES
from tiltyard.admission.check import check_model, check_reward

EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
DEEPSEEK = {
    **{"first_k_dense_replace": 1, "n_routed_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    **{"kv_lora_rank": 16, "q_lora_rank": 16, "n_group": 1, "topk_group": 1},
    **{"qk_rope_head_dim": 16, "qk_nope_head_dim": 16, "v_head_dim": 16, "num_key_value_heads": 4},
}
OPTIONS = {
    "qwen2_moe": EXPERTS | {"mlp_only_layers": [1], "shared_expert_intermediate_size": 32},
    "qwen3_moe": EXPERTS | {"decoder_sparse_step": 2},
    "olmoe": {"num_experts": 2, "num_experts_per_tok": 2},
    "mixtral": {"num_local_experts": 2},
    "deepseek_v2": DEEPSEEK,
    "deepseek_v3": DEEPSEEK,
    "opt": {"word_embed_proj_dim": 32, "do_layer_norm_before": False, "ffn_dim": 128},
    "gptj": {"rotary_dim": 8},
    "lfm2": {"layer_types": ["conv", "full_attention", "conv", "conv"]},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def build(family):
        folder = tmp_path_factory.mktemp(family)
        if family != "falcon":
            return tiny_models.causal(folder, family, num_hidden_layers=4, **OPTIONS.get(family, {}))
        from transformers import FalconConfig, FalconForCausalLM  # its head_dim cannot be set

        config = FalconConfig(vocab_size=320, hidden_size=64, num_hidden_layers=4, num_attention_heads=4)
        FalconForCausalLM(config).save_pretrained(folder)
        tiny_models.tokenizer().save_pretrained(folder)
        return folder

    return build


def check(folder):
    return check_model(str(folder), None, context_tokens=8, pin=False)


def without(source, folder, words):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    tensors = load_file(source / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if words not in name}
    assert len(kept) < len(tensors)
    save_file(kept, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("family", [*FAMILIES, "lfm2", "starcoder2", "cohere2", "gptj"])
def test_a_whole_model_is_admitted(saved, family):
    assert check(saved(family)).problems == []


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text", "phi", "gpt_neox", "falcon", "mixtral"])
def test_any_one_absent_tensor_is_named(saved, tmp_path, family):
    for name in load_file(saved(family) / "model.safetensors"):
        in_block = any(part.isdigit() for part in name.split("."))
        if ".0." in name or (not in_block and name.endswith("weight")):
            (problem,) = check(without(saved(family), tmp_path, name)).problems
            assert (name if in_block else ".".join(name.split(".")[-2:])) in problem


@pytest.mark.parametrize(
    ("family", "dropped", "named"),
    [
        ("llama", "layers.2.", "no 'model.layers.2'"),
        ("llama", "layers.", "none of the model's blocks"),
        ("qwen3", "v_proj", "model.layers.0.self_attn.v_proj.weight"),
        ("mixtral", ".w3.", "experts.0.w3.weight"),
        ("deepseek_v3", "layers.0.mlp.up_proj", "model.layers.0.mlp.up_proj.weight"),
        ("deepseek_v3", "layers.3.mlp.experts.1.", "model.layers.3.mlp.experts.1.down_proj.weight"),
        ("starcoder2", "layers.3.", "no 'model.layers.3'"),
        ("starcoder2", "layers.1.mlp.c_fc.weight", "model.layers.1.mlp.c_fc.weight"),
    ],
)
def test_absent_parts_are_named(saved, tmp_path, family, dropped, named):
    (problem,) = check(without(saved(family), tmp_path, dropped)).problems
    assert named in problem


def test_either_of_a_tied_pair_will_do(model, tiny_model):
    config = json.loads((model / "config.json").read_text()) | {"tie_word_embeddings": True}
    for dropped in ("lm_head", "embed_tokens"):
        (without(tiny_model, model, dropped) / "config.json").write_text(json.dumps(config))
        assert check(model).ok


def test_a_reward_model_without_its_head(tmp_path):
    folder = without(tiny_models.classifier(tmp_path / "whole"), tmp_path / "headless", "score")
    (problem,) = check_reward(str(folder)).problems
    assert "score.weight" in problem


@pytest.mark.parametrize(
    ("repo", "parameters"),
    [("openai-community/gpt2", 124_439_808), ("HuggingFaceTB/SmolLM2-135M-Instruct", 134_515_008)],
)
def test_published_checkpoints(repo, parameters):
    weights = try_to_load_from_cache(repo, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"{repo} is not in the hub cache")
    verdict = check(weights.removesuffix("model.safetensors"))
    assert (verdict.problems, verdict.facts.num_parameters) == ([], parameters)
