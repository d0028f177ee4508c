"""From an adapter that PEFT saved to a merged checkpoint, beside PEFT's own logits."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.admission.test_adapters import check, configure, edit, problem
from tests.quantizer.building import admit, build
from tests.support import tiny_models
from tests.support.adapters import peft_model
from tiltyard.errors import TiltyardError
from tiltyard.modeling.loading import load_model
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.quantizer import shards

NEW = {"added_tokens": ["<tool>", "<|end|>"]}
ENDS = ["embed_tokens", "lm_head"]
TIE = {"ensure_weight_tying": True}
BASES = {
    "llama": {"family": "llama", "attention_bias": True, "max_shard_size": "150KB"},
    "tied": {"family": "llama", "tie_word_embeddings": True},
    "bfloat16": {"family": "llama", "dtype": "bfloat16"},
}


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    root = tmp_path_factory.mktemp("bases")

    def base(name):
        options = BASES.get(name, {"family": name}) | {"initializer_range": 0.1}
        return root / name if (root / name).exists() else tiny_models.causal(root / name, **options)

    return base


def merge(store, adapter, scheme="none", **options):
    """The artifact's folder and details, and what admission found."""
    found = check(adapter, **options)
    assert found.ok and found.adapter is None, found.problems
    return *build(store, found.facts.source, scheme, merged=found.facts.merged), found


@torch.no_grad()
def distance_from_peft(folder, base, adapter):
    """The KL at its worst place, in a text of every token."""
    ours = load_model(AutoModelForCausalLM, folder, tuned=False)
    ids = torch.arange(ours.config.vocab_size).flip(0)[None]
    actual, expected = (model(ids).logits.log_softmax(-1) for model in (ours, peft_model(base, adapter)))
    return (expected.exp() * (expected - actual)).sum(-1).max()


@pytest.mark.parametrize(
    ("base", "options", "reason", "is_tied"),
    [
        ("llama", {"use_dora": True, "use_rslora": True, "rank_pattern": {"v_proj": 2}}, "DoRA", False),
        ("gpt2", {"use_dora": True, "target_modules": ["c_attn", "c_proj", "wte", "wpe"]}, "DoRA", False),
        ("llama", {"modules_to_save": ["norm", "mlp"], "target_modules": ["q_proj", "up_proj"]}, "replaces", False),
        ("llama", {"bias": "all", "target_modules": ["q_proj"]}, "k_proj.bias", False),
        ("llama", {"lora_bias": True, "target_modules": ["q_proj"]}, "adds biases", False),
        ("llama", {"r": 513, "target_modules": ["q_proj"]}, "rank is above 512", False),
        ("llama", NEW | {"trainable_token_indices": {"embed_tokens": [320], "lm_head": [7, 321]}}, "rows", False),
        ("phi", NEW | {"modules_to_save": ENDS}, "adds or moves '<tool>'", False),
        ("gpt_neox", NEW, "resizes", False),
        ("tied", NEW, "resizes", True),
        ("tied", NEW | {"modules_to_save": ENDS}, "resizes", False),
        ("tied", NEW | {"modules_to_save": ["embed_tokens"]}, "resizes", False),
        ("tied", NEW | TIE | {"modules_to_save": ["embed_tokens"]}, "resizes", True),
        ("tied", TIE | {"modules_to_save": ["lm_head"]}, "replaces", True),
        ("tied", {"modules_to_save": ["lm_head"]}, "replaces 'lm_head.weight'", False),
        ("tied", NEW | {"trainable_token_indices": [5, 320, 321]}, "rows", True),
        ("tied", {"trainable_token_indices": {"embed_tokens": [5]}}, "rows", True),
        ("tied", NEW | {"target_modules": ["embed_tokens"]}, "no adapter for 'model.embed_tokens'", False),
        ("tied", TIE | {"target_modules": ["embed_tokens"]}, "no adapter for 'model.embed_tokens'", True),
        ("gpt2", TIE | {"modules_to_save": ["wte"]}, "replaces", False),
        ("gemma2", {"target_modules": ENDS}, "the head of a Gemma2", False),
        ("mistral", {"target_modules": ["q_proj", "lm_head"]}, "the head of a Mistral", False),
    ],
)
def test_a_merged_checkpoint_computes_what_peft_does(store, bases, tmp_path, base, options, reason, is_tied):
    adapter = tiny_models.adapter(tmp_path / "adapter", bases(base), **options)
    folder, _, found = merge(store, adapter, engine="vllm")
    assert distance_from_peft(folder, bases(base), adapter) < 1e-5
    assert reason in found.warnings[-1]
    assert json.loads((folder / "config.json").read_text())["tie_word_embeddings"] == is_tied
    stored = (tensor for path in folder.glob("*.safetensors") for tensor in load_file(path).values())
    assert found.facts.num_parameters == sum(tensor.numel() for tensor in stored)


def test_it_keeps_its_bases_16_bits_and_the_check_shows_what_they_lose(store, bases, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_VALUES", 25_000)
    adapter = tiny_models.adapter(tmp_path / "adapter", bases("bfloat16"), use_dora=True)
    folder, details, _ = merge(store, adapter)
    files = [load_file(path) for path in folder.glob("*.safetensors")]
    assert len(files) > 3 and {tensor.dtype for file in files for tensor in file.values()} == {torch.bfloat16}
    assert 0 < details["fidelity"]["kl_divergence"] < distance_from_peft(folder, bases("bfloat16"), adapter) < 0.005


@pytest.mark.parametrize("scheme", ["w8a16", "w4a16_gptq"])
def test_it_is_quantized_as_pefts_own_merge_would_be(store, bases, tmp_path, scheme):
    adapter = tiny_models.adapter(tmp_path / "adapter", bases("tied"), use_dora=True)
    whole = shutil.copytree(bases("tied"), tmp_path / "whole")
    peft_model(whole, adapter).merge_and_unload().save_pretrained(whole)
    ours = merge(store, adapter, scheme)[1]["fidelity"]["kl_divergence"]
    store.delete("art")
    assert ours == pytest.approx(build(store, admit(whole), scheme)[1]["fidelity"]["kl_divergence"], rel=0.05)


@pytest.mark.parametrize("uses_own_format", [True, False])
def test_it_has_the_adapters_tokenizer_template_and_end_tokens(store, model, tmp_path, uses_own_format):
    (model / "chat_template.jinja").write_text(tiny_models.QWEN3_TEMPLATE)
    adapter = tiny_models.adapter(tmp_path / "adapter", model, **NEW)
    (adapter / "chat_template.jinja").unlink()
    template = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}<|end|>{% endfor %}"
    configure(adapter, "tokenizer_config.json", eos_token="<|end|>", chat_template=template)
    (adapter / "generation_config.json").write_text('{"eos_token_id": 320}')
    folder, _, found = merge(store, adapter, adapter_chat_template=uses_own_format)
    tokenizer, ends = load_tokenizer(folder), json.loads((folder / "generation_config.json").read_text())
    expected = (template, "<|end|>", [1, 320]) if uses_own_format else (tiny_models.QWEN3_TEMPLATE, "</s>", 1)
    assert (tokenizer.chat_template, tokenizer.eos_token, ends["eos_token_id"]) == expected
    assert tokenizer.encode("<tool>") == [0, 320] and (found.facts.vocabulary_size, found.template_problem) == (
        322,
        None,
    )


def test_a_head_that_differs_from_the_embedding_stays_so_whatever_the_config_says(store, model, tmp_path):
    configure(model, "config.json", tie_word_embeddings=True)
    adapter = tiny_models.adapter(tmp_path / "adapter", model, target_modules=["embed_tokens"])
    assert distance_from_peft(merge(store, adapter)[0], model, adapter) < 1e-5


def test_only_the_text_model_of_a_base_with_a_vision_tower_is_adapted(store, tmp_path):
    text = tiny_models.hybrid(tmp_path / "text", initializer_range=0.1)
    adapter = tiny_models.adapter(tmp_path / "adapter", text, use_dora=True)
    base, wrapped = (shutil.copytree(each, each.with_suffix(".vision")) for each in (text, adapter))
    tensors = {
        name.replace("model.", "model.language_model."): each
        for name, each in load_file(text / "model.safetensors").items()
    }
    save_file(tensors | {"model.visual.qkv.weight": torch.ones(4, 4)}, base / "model.safetensors")
    config = {
        "model_type": "qwen3_5",
        "vision_config": {},
        "text_config": json.loads((text / "config.json").read_text()),
    }
    (base / "config.json").write_text(json.dumps(config))
    tower = {f"base_model.model.model.visual.qkv.lora_{side}.weight": torch.ones(4, 4) for side in "AB"}
    edit(wrapped, lambda own: tower | {name.replace(".layers", ".language_model.layers"): own[name] for name in own})
    folder, _, found = merge(store, wrapped, base_repo=str(base))
    assert "what it adapts in 'visual' is not served" in found.warnings
    assert distance_from_peft(folder, text, adapter) < 1e-5


def test_what_cannot_be_merged_is_refused(store, tiny_model, tmp_path):
    adapter = tiny_models.adapter(tmp_path / "adapter", tiny_model, use_dora=True)
    quantized = shutil.copytree(build(store, admit(tiny_model), "w8a16")[0], tmp_path / "quantized")
    assert "(it is a DoRA adapter), and compressed-tensors has quantized that" in problem(
        adapter, base_repo=str(quantized)
    )
    store.delete("art")
    edit(
        adapter, lambda tensors: {name: each * torch.nan if "magn" in name else each for name, each in tensors.items()}
    )
    with pytest.raises(TiltyardError, match="lora_magnitude_vector' holds NaN"):
        merge(store, adapter)
    assert not any(store.files("art"))


def test_an_untrained_copy_of_the_embedding_costs_an_adapter_no_server(tiny_model, tiny_adapter, tmp_path):
    folder, name = shutil.copytree(tiny_adapter, tmp_path / "adapter"), "model.embed_tokens.weight"
    tensors = load_file(folder / "adapter_model.safetensors")
    tensors[f"base_model.model.{name}"] = load_file(tiny_model / "model.safetensors")[name]
    save_file(tensors, folder / "adapter_model.safetensors")
    assert check(folder).adapter is not None
