import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from tests.admission import list_architectures
from tests.support import tiny_models
from tiltyard.admission import architectures
from tiltyard.admission.check import check_model, check_reward

INDEX = "model.safetensors.index.json"


def check(folder, revision=None, context_tokens=1088, **options):
    return check_model(str(folder), revision, context_tokens=context_tokens, **options)


def problem(verdict):
    assert not verdict.ok
    (only,) = verdict.problems
    return only


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def sharded(tmp_path):
    return tiny_models.causal(tmp_path / "sharded", max_shard_size="150KB")


def test_facts_of_a_good_folder(tiny_model):
    facts = check(tiny_model).facts
    assert (facts.architecture, facts.context_length) == ("LlamaForCausalLM", 2048)
    assert (facts.num_layers, facts.attention_heads, facts.kv_heads, facts.head_size) == (2, 4, 2, 16)
    assert facts.source.weight_files == ["model.safetensors"]
    assert facts.source.weight_bytes == (tiny_model / "model.safetensors").stat().st_size


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "qwen3", "phi3", "mixtral"])
def test_parameters_are_counted_as_transformers_counts_them(tmp_path, family):
    folder = tiny_models.causal(tmp_path / family, family)
    assert check(folder).facts.num_parameters == AutoModelForCausalLM.from_pretrained(folder).num_parameters()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_with_masks_and_a_tied_head(tmp_path, zipped):
    folder = tiny_models.causal(tmp_path / "gpt2", "gpt2")
    loaded = AutoModelForCausalLM.from_pretrained(folder)
    state = loaded.state_dict()
    state["transformer.h.0.attn.bias"] = torch.ones(1, 1, 32, 32)
    state["transformer.h.0.attn.masked_bias"] = torch.tensor(-1e4)
    torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    (folder / "model.safetensors").unlink()
    (folder / "training_args.bin").write_bytes(b"not weights")
    facts = check(folder).facts
    assert facts.source.weight_files == ["pytorch_model.bin"]
    assert facts.num_parameters == loaded.num_parameters()


def test_a_pickle_is_never_run(model, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (model / "model.safetensors").unlink()
    torch.save({"weight": MakesFolder()}, model / "pytorch_model.bin")
    assert "mkdir" in problem(check(model))
    assert not (tmp_path / "made").exists()


def test_only_what_an_engine_needs_travels(model):
    for name in ("modeling.py", "optimizer.pt", "README.md", "chat_template.jinja"):
        (model / name).write_text("text")
    assert check(model).facts.source.other_files == [
        "chat_template.jinja",
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]


def test_only_indexed_shards_count(sharded, tiny_model):
    shutil.copy(tiny_model / "model.safetensors", sharded / "consolidated.safetensors")
    facts = check(sharded).facts
    assert facts.source.weight_files == sorted(path.name for path in sharded.glob("model-*"))
    assert facts.num_parameters == check(tiny_model).facts.num_parameters


def test_an_absent_shard_is_named(sharded):
    shard = next(sharded.glob("model-00002-*"))
    shard.unlink()
    assert shard.name in problem(check(sharded))


def test_an_absent_tensor_is_named(sharded):
    index = json.loads((sharded / INDEX).read_text())["weight_map"]
    edit(sharded / INDEX, weight_map=index | {"model.lost.weight": index["lm_head.weight"]})
    assert "model.lost.weight" in problem(check(sharded))


def test_an_index_cannot_leave_the_repo(sharded, model):
    for name in ("../models/copy/model.safetensors", str(model / "model.safetensors"), "config.json"):
        edit(sharded / INDEX, weight_map={"lm_head.weight": name})
        assert "only .safetensors files beside it" in problem(check(sharded))


def test_all_problems_come_at_once(model):
    edit(model / "config.json", auto_map={"AutoModel": "code.Model"}, architectures=["OwnForCausalLM"])
    (model / "tokenizer.json").unlink()
    (model / "model.safetensors").unlink()
    problems = check(model, context_tokens=4096).problems
    expected = ["remote code", "holds 2048 tokens, and these settings need 4096", "no weights", "no tokenizer"]
    assert all(words in text for words, text in zip(expected, problems, strict=True))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architectures": ["BertForMaskedLM"]}, "not a text-only causal"),
        ({"architectures": None}, "names no architecture"),
        ({"architectures": "LlamaForCausalLM"}, "architectures"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_attention_heads": None}, "attention shape"),
        ({"quantization_config": {"quant_method": "awq", "bits": 0}}, "quantization_config.bits"),
        ({"architectures": ["OwnForCausalLM"]}, "OwnForCausalLM (`model_type` 'llama') is not implemented"),
        ({"model_type": "own"}, "'own') is not implemented"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "code.Config"}}, "remote code"),
        ({"hidden_size": 32}, "`hidden_size` as 32, but 'model.layers.0.input_layernorm.weight' has 64"),
        ({"intermediate_size": 256}, "`intermediate_size` as 256"),
        ({"num_key_value_heads": 4}, "4 key-value heads"),
        ({"num_hidden_layers": 10**15}, "the weights hold 2: there is no 'model.layers.2'"),
        ({"vocab_size": 300}, "300 tokens, but the embedding has 3"),
    ],
)
def test_a_bad_config(model, changes, words):
    edit(model / "config.json", **changes)
    assert words in problem(check(model))


def test_the_architectures_are_those_of_the_installed_transformers():
    assert json.loads(architectures.LIST.read_text()) == list_architectures.installed(), list_architectures.__doc__


def test_a_model_with_problems_is_still_sized(model):
    verdict = check(model, context_tokens=4096)
    assert "context holds" in problem(verdict)
    assert (verdict.facts.num_parameters, verdict.facts.source.revision) == (check(model).facts.num_parameters, "")
    (model / "model.safetensors").unlink()
    assert check(model).facts is None


def test_a_folder_is_not_hashed_unless_it_is_pinned(model, monkeypatch):
    revision = check(model).facts.source.revision
    assert check(model, revision, pin=False).facts.source.revision == revision
    assert "Leave the revision out" in problem(check(model, "other", pin=False))
    monkeypatch.delattr("tiltyard.admission.sources.folder.content_hash")
    verdict = check(model, pin=False)
    assert verdict.ok and verdict.facts.source.revision == ""


def test_a_tokenizer_that_needs_remote_code(model):
    edit(model / "tokenizer_config.json", auto_map={"AutoTokenizer": ["code.Tokenizer", None]})
    assert check(model).ok
    (model / "tokenizer.json").rename(model / "tokenizer.model")
    assert "tokenizer needs remote code" in problem(check(model))


def test_json_with_a_byte_order_mark(sharded):
    for name in ("config.json", "tokenizer_config.json", INDEX):
        (sharded / name).write_text((sharded / name).read_text(), encoding="utf-8-sig")
    assert check(sharded).ok


def test_a_leftover_auto_map_of_a_built_in_family_is_accepted(model):
    edit(model / "config.json", auto_map={"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"})
    assert check(model).ok


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize("content", [b"", b"[]", b"\xff" * 64, b"PK" * 9, b"version https://git-lfs.github.com/spec"])
def test_an_unreadable_file_is_named(model, name, content):
    if name == "pytorch_model.bin":
        (model / "model.safetensors").unlink()
    (model / name).write_bytes(content)
    assert name in problem(check(model))


def test_weights_cut_short(model):
    os.truncate(model / "model.safetensors", 50_000)
    assert "has 50,000 bytes" in problem(check(model))


def test_gguf_asks_for_the_source(tmp_path):
    (tmp_path / "model.Q4_K_M.gguf").touch()
    assert "GGUF" in problem(check(tmp_path))


def test_places_that_hold_no_model(model):
    assert "not a folder" in problem(check(model / "absent"))
    assert "not a folder" in problem(check(model / "config.json"))
    assert "cannot be read" in problem(check("/" + "x" * 900))


def test_the_revision_follows_the_content_alone(model, tiny_model, monkeypatch):
    monkeypatch.setattr("tiltyard.admission.sources.folder.PIECE_BYTES", 4096)
    revision = check(tiny_model).facts.source.revision
    (model / "README.md").write_text("not used")
    assert check(model, revision).facts.source.revision == revision
    weights = bytearray((model / "model.safetensors").read_bytes())
    weights[len(weights) // 2] ^= 1
    (model / "model.safetensors").write_bytes(weights)
    assert check(model).facts.source.revision != revision
    assert "Leave the revision out" in problem(check(model, revision))


def test_roots_admit_only_what_is_below_them(model, tiny_model):
    roots = [model.parent]
    (model.parent / "link").symlink_to(tiny_model)
    sibling = shutil.copytree(model, model.parent.with_name("models-other"))
    assert check(model, folder_roots=roots).ok
    assert "not accepted" in problem(check(model, folder_roots=[]))
    outside = (tiny_model, tiny_model / "absent", model.parent / "link", sibling, model / "../../models-other")
    answers = {problem(check(path, folder_roots=roots)).replace(str(path), "PATH") for path in outside}
    assert len(answers) == 1 and "not accepted" in answers.pop()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_linked_file_must_stay_below_the_roots(model, tiny_model, name):
    (model / name).unlink()
    (model / name).symlink_to(tiny_model / name)
    assert check(model).ok
    for pin in (True, False):
        assert f"{name} is a link" in problem(check(model, folder_roots=[model.parent], pin=pin))


@pytest.mark.parametrize(("family", "labels"), [("gpt2", ["bad", "good"]), ("bert", ["score"])])
def test_a_reward_model_saved_as_a_pickle(tmp_path, family, labels):
    folder = tiny_models.classifier(tmp_path / family, family, labels)
    expected = AutoModelForSequenceClassification.from_pretrained(folder).num_parameters()
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert check_reward(str(folder)).facts.num_parameters == expected


def test_what_is_no_reward_model(tiny_model, tiny_judge):
    assert "not a sequence classifier" in problem(check_reward(str(tiny_model)))
    assert "3 logits" in problem(check_reward(str(tiny_judge)))


def test_admission_runs_without_torch(tiny_model):
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None, safetensors=None);"
        "from tiltyard.admission.check import check_model;"
        "assert check_model(sys.argv[1], None, context_tokens=8).ok"
    )
    subprocess.run([sys.executable, "-c", program, tiny_model], check=True, timeout=120)
