import base64
import json
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForImageTextToText

from tests.admission.repos import artifact_of, change_tensors, check, edit, sentencepiece_alone, served_logits
from tests.quantizer.building import build
from tests.support import tiny_models
from tests.support.replies import read
from tests.support.tiny_models import TEXT
from tiltyard.admission.trial import runner
from tiltyard.artifacts.folder import FolderStore
from tiltyard.errors import TiltyardError
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.submission.source import Source

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def problem(folder):
    (only,) = check(folder).problems
    return only


@pytest.fixture(scope="module")
def expected(tiny_model, tmp_path_factory):
    return served_logits(shutil.copytree(tiny_model, tmp_path_factory.mktemp("whole") / "model"))


def test_a_byte_level_tokenizer_under_llamas_class_is_used_as_written(model, expected):
    edit(model / "tokenizer_config.json", tokenizer_class="LlamaTokenizerFast", add_bos_token=True, legacy=True)
    edit(model / "tokenizer.json", post_processor=None)
    vocabulary = Vocabulary(load_tokenizer(model))
    assert vocabulary.decode(vocabulary.encode(TEXT).ids) == f"<s>{TEXT}"
    assert torch.equal(served_logits(model), expected)


def test_special_tokens_that_a_repo_leaves_to_its_family(model):
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    tokenizer = load_tokenizer(model)
    assert (tokenizer.eos_token, tokenizer.unk_token, len(tokenizer)) == ("</s>", None, len(tiny_models.tokenizer()))


def test_sentencepiece_alone_is_served_with_its_start_token(tmp_path):
    pieces = sentencepiece_alone(model := tiny_models.causal(tmp_path / "model", vocab_size=320))
    artifact = artifact_of(model)
    (artifact / "tokenizer.model").unlink()  # a server reads tokenizer.json
    sentence = "The quick brown fox"
    assert Vocabulary(load_tokenizer(artifact)).encode(sentence).ids == pieces.encode(sentence, add_bos=True)


def test_tekken_alone_is_served_with_the_configs_start_token(tmp_path):
    model = tiny_models.causal(tmp_path / "model", "mistral", bos_token_id=1, eos_token_id=2, pad_token_id=None)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (model / name).unlink()
    special = [{"rank": rank, "token_str": text} for rank, text in enumerate(["<unk>", "<s>", "</s>"])]
    pieces = [{"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode()} for byte in range(256)]
    config = {"pattern": r"\s*\S+|\s+", "default_vocab_size": 259, "default_num_special_tokens": 3}
    (model / "tekken.json").write_text(json.dumps({"config": config, "vocab": pieces, "special_tokens": special}))
    vocabulary = Vocabulary(load_tokenizer(artifact_of(model)))
    assert vocabulary.encode("ab").ids == vocabulary.encode("<s>ab").ids == [1, 3 + ord("a"), 3 + ord("b")]


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_a_pad_token_beyond_the_embedding_is_named_with_its_cure(model, file):
    edit(model / file, pad_token_id=32_000)
    assert f"{file} gives `pad_token_id` as 32000" in problem(model) and "or to null" in problem(model)


def test_a_reply_cut_inside_its_second_emoji_keeps_the_first(model, vocabulary):
    sentencepiece_alone(model)
    for each in (Vocabulary(load_tokenizer(model)), vocabulary):
        ids = each.encode_as_written("fox 🦊🦊").ids[:-2]
        candidate, streamed = read(each, ids)
        assert candidate.text.strip() == "fox 🦊"
        assert all(candidate.text.startswith(text) for text, _ in streamed)


def test_old_weights_beside_new_shards_are_refused(model):
    tiny_models.causal(new := model.with_name("new"), seed=1, max_shard_size="150KB")
    shutil.copy(model / "model.safetensors", new)
    assert "both model.safetensors and the shards of model.safetensors.index.json" in problem(new)
    shutil.copy(new / "model.safetensors.index.json", model)
    assert check(model).ok  # an index whose shards are gone


def test_blocks_past_the_configs_count_are_refused(tmp_path):
    edit(tiny_models.causal(tmp_path, num_hidden_layers=4) / "config.json", num_hidden_layers=2)
    assert "would not use 'model.layers.2.input_layernorm.weight'" in problem(tmp_path)


@pytest.mark.parametrize(
    "name", ["model.layers.0.self_attn.q_proj.lora_A.weight", "model.layers.1.mlp.gate", "lm_head.bias"]
)
def test_an_unused_part_of_the_model_is_refused(model, name):
    change_tensors(model, lambda tensors: tensors | {name: torch.ones(64)})
    assert f"would not use {name!r}" in problem(model)


def test_a_trainers_value_head_is_warned_of_and_left_out(model):
    change_tensors(model, lambda tensors: tensors | {"v_head.summary.weight": torch.ones(1, 64)})
    assert check(model).warnings == ["the model has no use for 'v_head.summary.weight', and is served without"]
    assert "v_head.summary.weight" not in load_file(artifact_of(model) / "model.safetensors")


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module._orig_mod.", "base_model.model."])
def test_a_wrappers_prefix_is_stripped(model, expected, prefix):
    change_tensors(model, lambda tensors: {prefix + name: tensor for name, tensor in tensors.items()})
    assert torch.equal(served_logits(model), expected)


def test_an_unknown_prefix_is_named(model):
    change_tensors(model, lambda tensors: {f"policy.{name}": tensor for name, tensor in tensors.items()})
    assert "They hold 'policy.lm_head.weight'" in problem(model)


def test_a_head_that_differs_is_not_tied(model):
    edit(model / "config.json", tie_word_embeddings=True)
    assert json.loads((artifact_of(model) / "config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.parametrize(
    ("file", "changes", "words"),
    [
        ("config.json", {"layer_types": ["full_attention"] * 3}, "transformers refuses config.json"),
        ("config.json", {"num_attention_heads": 6, "num_key_value_heads": 3}, "not a multiple of the number of"),
        ("config.json", {"hidden_act": "swoosh"}, "swoosh"),
        ("config.json", {"head_dim": 8}, "has the shape [32, 64], where config.json makes it [16, 64]"),
        ("config.json", {"attention_bias": True}, "lack 'model.layers.0.self_attn.k_proj.bias'"),
        ("config.json", {"eos_token_id": [1, 5000]}, "`eos_token_id` as [1, 5000]"),
        ("generation_config.json", {"eos_token_id": 5000}, "generation_config.json gives `eos_token_id`"),
        ("tokenizer_config.json", {"extra_special_tokens": ["<|user|>"]}, "'<|user|>', past the embedding's"),
        ("tokenizer.json", {"decoder": None}, "Ġ"),
        ("tokenizer.json", {"model": {}}, "'tokenizer.json' cannot be loaded"),
    ],
)
def test_what_would_not_serve_is_refused_by_name(model, file, changes, words):
    edit(model / file, **changes)
    assert words in problem(model)


def test_a_config_whose_model_cannot_run(tmp_path):
    edit(tiny_models.causal(tmp_path, "qwen2") / "config.json", layer_types=["sliding_attention"] * 2)
    assert "cannot run" in problem(tmp_path)


@pytest.mark.parametrize("name", ["tokenizer.json", "generation_config.json", "chat_template.jinja"])
def test_a_pointer_in_place_of_a_file(model, name):
    (model / name).write_text(POINTER)
    assert f"{name} is a Git LFS pointer" in problem(model)


def test_weights_in_a_subfolder_are_pointed_at(model):
    model.rename(model.with_name("checkpoint-500"))
    assert "but has 'checkpoint-500'" in problem(model.parent)


@pytest.mark.parametrize(
    ("family", "text", "vision"), [("gemma3", "gemma3_text", "siglip_vision_model"), ("mistral3", "mistral", "pixtral")]
)
def test_a_text_model_is_taken_out_from_beside_a_vision_tower(tmp_path, family, text, vision):
    tokenizer = tiny_models.tokenizer()
    small = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2, "vocab_size": len(tokenizer)}
    config = AutoConfig.for_model(
        family,
        text_config=small | ids | {"model_type": text, "num_key_value_heads": 4, "head_dim": 16},
        vision_config=small | {"model_type": vision, "image_size": 28, "patch_size": 14},
        tie_word_embeddings=family == "gemma3",
    )
    whole = AutoModelForImageTextToText.from_config(config).eval()
    whole.save_pretrained(folder := tmp_path / "model")
    tokenizer.save_pretrained(folder)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": tiny_models.QWEN3_TEMPLATE}))
    if family == "gemma3":  # as Google's own leaves out what is the default
        saved = json.loads((folder / "config.json").read_text())["text_config"]
        edit(folder / "config.json", text_config={key: saved[key] for key in saved.keys() - {"num_key_value_heads"}})
    findings = check(folder)
    assert findings.warnings == ["only its text model is served, without 'multi_modal_projector', 'vision_tower'"]
    assert (findings.facts.kv_heads, findings.has_chat_template, findings.template_problem) == (4, True, None)
    torch.testing.assert_close(served_logits(folder), whole(torch.tensor([tokenizer.encode(TEXT)])).logits)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("{% for", "the chat template of the model failed"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "more than 2 s"),
    ],
)
def test_a_bad_template_matters_only_to_those_who_use_it(model, template, words):
    (model / "chat_template.jinja").write_text(template)
    findings = check(model)
    assert findings.ok and words in findings.template_problem


def test_a_verdict_is_kept_for_its_revision(model, tmp_path, monkeypatch):
    edit(model / "config.json", hidden_act="swoosh")
    first = check(model, cache_folder=tmp_path / "cache")
    with monkeypatch.context() as patch:
        patch.delattr(runner, "_WORKER")
        assert check(model, cache_folder=tmp_path / "cache") == first and not first.ok
    edit(model / "config.json", hidden_act="silu")
    assert check(model, cache_folder=tmp_path / "cache").ok


def test_without_torch_the_trial_opens_the_quantize_step(model, tmp_path):
    edit(model / "config.json", head_dim=8)
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None);"
        "from tiltyard.admission.check import check_model;"
        "print(check_model(sys.argv[1], None, context_tokens=8).facts.source.model_dump_json())"
    )
    source = Source.model_validate_json(subprocess.check_output([sys.executable, "-c", program, model], timeout=120))
    with pytest.raises(TiltyardError, match="has the shape") as refusal:
        build(FolderStore(tmp_path / "store"), source, "w8a16")
    assert type(refusal.value) is TiltyardError  # final, and so not retried
