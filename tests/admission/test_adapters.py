import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import tiny_models
from tiltyard.admission.check import check_model, check_reward

PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.fixture
def adapter(tiny_adapter, tmp_path):
    return shutil.copytree(tiny_adapter, tmp_path / "adapter")


def check(folder, **options):
    return check_model(str(folder), None, context_tokens=64, **options)


def problem(folder, **options):
    [only] = check(folder, **options).problems
    return only


def configure(folder, name="adapter_config.json", **changes):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


def edit(folder, change):
    path = folder / "adapter_model.safetensors"
    save_file(change({name: tensor.clone() for name, tensor in load_file(path).items()}), path)


def test_an_adapter_is_pinned_with_its_base(adapter, tiny_model):
    found, base = check(adapter), check(tiny_model)
    assert (found.problems, found.warnings, found.facts) == ([], [], base.facts)
    values = sum(tensor.numel() for tensor in load_file(adapter / "adapter_model.safetensors").values())
    assert (found.adapter.rank, found.adapter.num_parameters) == (4, values)
    configure(adapter, lora_alpha=9)
    assert check(adapter).adapter.source.revision not in ("", found.adapter.source.revision)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"init_lora_weights": "olora"}, "'olora'"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "`layer_replication`"),
        ({"alora_invocation_tokens": [3]}, "only after certain tokens"),
        ({"lora_bias": True}, "no place for one"),
        ({"task_type": "FEATURE_EXTRACTION"}, "`task_type`"),
    ],
)
def test_what_peft_saves_and_the_engines_cannot_serve_is_named(tiny_model, tmp_path, options, cause):
    assert cause in problem(tiny_models.adapter(tmp_path, tiny_model, **options))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"peft_type": "IA3"}, "only LORA"),
        ({"use_next_years_trick": True}, "'use_next_years_trick', which would not be honoured"),
        ({"use_dora": True}, "disagree with `use_dora`"),
        ({"modules_to_save": ["lm_head"]}, "targets 'lm_head.weight', for which the adapter has no tensors"),
        ({"trainable_token_indices": [3]}, "for which the adapter has no tensors"),
        ({"r": 8}, "The rank of"),
        ({"r": "many"}, "is not PEFT's"),
        ({"rank_pattern": {"q_proj": 2}}, "The rank of"),
        ({"rank_pattern": {"q_proj(": 2}}, "pattern that is not valid"),
        ({"target_modules": "(.*)" * 9 + r"\1\2\3\4\5\6\7\8\9"}, "take too long"),
        ({"target_modules": ["q_proj"]}, "does not target"),
        ({"target_modules": PROJECTIONS, "layers_to_transform": 1}, "does not target"),
        ({"exclude_modules": ".*v_proj"}, "does not target"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "./checkpoints/base"}, "Set base_repo"),
        ({"revision": "another"}, "Its base, "),
    ],
)
def test_a_config_that_would_mislead_is_refused(adapter, changes, cause):
    configure(adapter, **changes)
    assert cause in problem(adapter)


def test_a_key_that_is_off_or_only_for_training_is_no_problem(adapter):
    configure(
        adapter,
        use_next_years_trick=False,
        lora_dropout=0.1,
        peft_version="9",
        target_modules=PROJECTIONS,
        layers_to_transform=[0, 1],
    )
    assert check(adapter).ok


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: {n.replace("layers", "tower.layers"): v for n, v in t.items()}, "no such layers"),
        (lambda t: {n: v for n, v in t.items() if n != f"{QUERY}.lora_B.weight"}, "one lora_A and one lora_B"),
        (lambda t: {n: v for n, v in t.items() if QUERY not in n}, "for which the adapter has no tensors"),
        (lambda t: t | {f"{QUERY}.lora_A.weight": torch.ones(4, 32)}, "shape of its base's"),
        (lambda t: t | {f"{QUERY}.lora_A.weight": torch.ones(())}, "shape of its base's"),
        (lambda t: t | {"base_model.model.model.norm.weight": torch.ones(65)}, "'model.norm.weight' does not have"),
        (lambda t: t | {"base_model.model.v_head.weight": torch.ones(64)}, "nor its base's: 'v_head.weight'"),
        (lambda t: t | {"base_model.model.lm_head.weight": torch.ones(999, 64)}, "does not hold all of"),
    ],
)
def test_no_tensor_is_passed_over(adapter, change, cause):
    edit(adapter, change)
    assert cause in problem(adapter)


def test_an_unsloth_adapter_asks_for_its_base_and_its_revision_is_then_not_used(adapter, tiny_model):
    configure(adapter, base_model_name_or_path="unsloth/llama-3-8b-bnb-4bit", revision="unsloth")
    assert "Set base_repo" in problem(adapter)
    assert check(adapter, base_repo=str(tiny_model)).ok
    assert "Its base, " in problem(adapter, base_repo=str(tiny_model), base_revision="wrong")


def test_its_base_passes_the_checks_of_any_repo(adapter, tiny_adapter, tiny_reward, tmp_path):
    assert "not accepted from" in problem(adapter, folder_roots=[tmp_path])
    assert "not a text-only causal" in problem(adapter, base_repo=str(tiny_reward))
    assert "holds only an adapter" in problem(adapter, base_repo=str(tiny_adapter))


def test_a_base_is_only_for_an_adapter_and_an_adapter_is_no_reward_model(tiny_model, adapter):
    assert "is not one" in problem(tiny_model, base_repo=str(tiny_model))
    assert "holds only an adapter" in check_reward(str(adapter)).problems[0]


def test_an_adapters_tokenizer_is_compared_with_its_bases(adapter):
    (tokenizer := tiny_models.tokenizer()).save_pretrained(adapter)
    assert (check(adapter).problems, check(adapter).warnings) == ([], [])
    assert check(adapter).adapter.source.other_files == ["adapter_config.json"]
    configure(adapter, "tokenizer_config.json", eos_token="<|im_end|>")
    assert "tokenizer_config.json" in check(adapter).adapter.source.other_files
    assert check(adapter, adapter_chat_template=False).adapter.source.other_files == ["adapter_config.json"]
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained(adapter)
    assert "The tokenizer has '<tool>', past the embedding's 320 rows" in problem(adapter)
    (adapter / "tokenizer.json").rename(adapter / "kept")
    (adapter / "added_tokens.json").write_text('{"<tool>": 320}')
    assert "and no tokenizer" in problem(adapter)
    (adapter / "kept").rename(adapter / "tokenizer.json")
    configure(adapter, "tokenizer.json", model={"vocab": {"a": 0}})
    assert "another tokenizer than its base's" in problem(adapter)


@pytest.mark.parametrize(
    ("family", "options", "reason"),
    [
        ("llama", {"target_modules": ["lm_head"]}, None),
        ("qwen2", {}, None),
        ("qwen2", {"target_modules": ["lm_head"]}, "vLLM does not adapt the head of a Qwen2ForCausalLM"),
        ("gpt2", {}, "vLLM is not given adapters for a GPT2LMHeadModel"),
    ],
)
def test_what_vllm_cannot_adapt_is_merged_for_it_alone(tmp_path, family, options, reason):
    adapter = tiny_models.adapter(tmp_path / "adapter", tiny_models.causal(tmp_path / "base", family), **options)
    found = check(adapter, engine="vllm")
    assert check(adapter).adapter and found.ok
    assert (found.adapter is None, found.facts.merged is not None) == (reason is not None,) * 2
    assert [warning.partition(": ")[2] for warning in found.warnings] == ([reason] if reason else [])


def test_a_head_that_vllm_cannot_part_from_its_embedding_is_refused(tmp_path):
    base = tiny_models.causal(tmp_path / "base", "lfm2")
    adapter = tiny_models.adapter(tmp_path / "adapter", base, modules_to_save=["lm_head"])
    assert check(adapter).ok and "ensure_weight_tying" in problem(adapter, engine="vllm")


def test_an_adapter_beside_whole_weights_is_warned_of(adapter, tiny_model):
    found = check(shutil.copytree(tiny_model, adapter, dirs_exist_ok=True))
    assert (found.ok, found.adapter) == (True, None) and "without the adapter" in found.warnings[0]
