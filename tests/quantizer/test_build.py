import json
import logging
import shutil
import subprocess
import sys

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from tests.admission.hub_server import COMMIT, REPO, serving
from tests.quantizer.building import admit, build, spec
from tests.support import tiny_models
from tiltyard.admission.check import check_reward
from tiltyard.artifacts import checkpoint, step_protocol
from tiltyard.artifacts.folder import FolderStore
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.quantizer.spec import QUANTIZER_VERSION

# Of the logits, relative to their size. An unrelated model is at about 1.4.
TOLERANCE = {"none": 0, "w8a16": 0.02, "w8a8": 0.04, "fp8": 0.1, "w4a16": 0.25, "w4a16_gptq": 0.25}


def logits(folder, model_class):
    model, report = model_class.from_pretrained(folder, output_loading_info=True, dtype=torch.float32)
    assert not any(report.values()), report
    with torch.no_grad():
        return model(AutoTokenizer.from_pretrained(folder)(tiny_models.TEXT, return_tensors="pt").input_ids).logits


def drift(source, artifact, model_class=AutoModelForCausalLM):
    expected = logits(source, model_class)
    return float((logits(artifact, model_class) - expected).norm() / expected.norm())


def weights(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


def quantized_layers(folder):
    return {name.split(".")[-2] for name in weights(folder) if name.endswith(".weight_scale")}


@pytest.mark.parametrize("scheme", TOLERANCE)
def test_each_scheme_loads_and_stays_close(store, tiny_model, scheme):
    source = admit(tiny_model)
    artifact, details = build(store, source, scheme)
    error = drift(tiny_model, artifact)
    assert error <= TOLERANCE[scheme]
    assert (error > 0) == (scheme != "none")
    assert (details.pop("fidelity")["kl_divergence"] > 0) == (scheme != "none")
    assert bool(details.pop("calibration_version")) == (scheme == "w4a16_gptq")
    assert details == {
        "source": source.location,
        "revision": source.revision,
        "requested_scheme": scheme,
        "scheme": scheme,
        "group_size": 64 if scheme.startswith("w4a16") else None,
        "quantized_layers": 0 if scheme == "none" else 14,
        "note": None,
        "quantizer_version": QUANTIZER_VERSION,
    }


def plainly_rounded(folder, bits, group_size, copy):
    """The same rounding by a second method, since families differ in how far it moves their logits."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    limit = 2 ** (bits - 1)
    for layer in model.base_model.modules():
        if isinstance(layer, torch.nn.Linear):
            groups = layer.weight.data.view(-1, group_size or layer.in_features)
            step = groups.abs().amax(dim=1, keepdim=True) / (limit - 0.5)
            groups.copy_((groups / step).round().clamp(-limit, limit - 1) * step)
    model.save_pretrained(copy)
    tiny_models.tokenizer().save_pretrained(copy)
    return copy


@pytest.mark.parametrize(("scheme", "bits"), [("w8a16", 8), ("w4a16", 4)])
@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3", "gemma2", "phi", "phi3", "gpt_neox"])
def test_each_family_in_shards(store, tmp_path, family, scheme, bits):
    folder = tiny_models.causal(tmp_path / family, family, max_shard_size="100KB")
    artifact, details = build(store, admit(folder), scheme)
    assert len(list(artifact.glob("model-*.safetensors"))) > 1
    assert drift(plainly_rounded(folder, bits, details["group_size"], tmp_path / "rounded"), artifact) < 1e-4
    assert not quantized_layers(artifact) & {"embed_tokens", "embed_in", "lm_head", "embed_out"}


@pytest.mark.parametrize("scheme", ["w8a16", "w8a8", "fp8", "w4a16"])
@pytest.mark.parametrize(
    ("family", "experts"),
    [("mixtral", {"num_local_experts": 4}), ("qwen3_moe", {"num_experts": 4, "moe_intermediate_size": 64})],
)
def test_experts_are_quantized_and_routers_are_not(store, tmp_path, family, experts, scheme):
    folder = tiny_models.causal(tmp_path / family, family, num_experts_per_tok=4, **experts)
    artifact, details = build(store, admit(folder), scheme)
    assert details["scheme"] == ("w8a16" if scheme == "w8a8" else scheme)
    assert 0 < drift(folder, artifact) <= TOLERANCE[scheme]
    assert quantized_layers(artifact) & {"w1", "up_proj"}
    assert "gate" not in quantized_layers(artifact)


@pytest.mark.parametrize(("width", "group_size"), [(128, 128), (576, 64), (96, 32), (80, None)])
def test_the_group_divides_every_width(store, tmp_path, width, group_size):
    folder = tiny_models.causal(tmp_path / "wide", hidden_size=128, head_dim=32, intermediate_size=width)
    artifact, details = build(store, admit(folder), "w4a16")
    assert details["group_size"] == group_size
    assert drift(folder, artifact) <= TOLERANCE["w4a16"]


@pytest.mark.parametrize(("scheme", "made"), [("w8a16", "w8a16"), ("w4a16", "w4a16"), ("fp8", "w8a16")])
def test_gpt2_is_packed_as_vllm_reads_it(store, tmp_path, caplog, scheme, made):
    folder = tiny_models.causal(tmp_path / "gpt2", "gpt2")
    with caplog.at_level(logging.INFO, "tiltyard"):
        artifact, details = build(store, admit(folder), scheme)
    assert details["scheme"] == made
    assert ("Conv1D" in caplog.text) == (scheme != made)
    assert quantized_layers(artifact) == {"c_attn", "c_proj", "c_fc"}
    assert weights(artifact)["transformer.h.0.attn.c_attn.weight_shape"].tolist() == [3 * 64, 64]


def test_a_quantized_source_passes_through(store, tmp_path, tiny_model):
    quantized, _ = build(FolderStore(tmp_path / "first"), admit(tiny_model), "w4a16")
    artifact, details = build(store, admit(quantized), "none")
    assert "already quantized" in details["note"]
    assert details["fidelity"]["kl_divergence"] == 0
    assert drift(quantized, artifact) == 0


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_with_a_tied_head_becomes_safetensors(store, tmp_path, zipped):
    folder = tiny_models.causal(tmp_path / "tied", tie_word_embeddings=True)
    state = AutoModelForCausalLM.from_pretrained(folder).state_dict()
    torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    (folder / "model.safetensors").unlink()
    artifact, _ = build(store, admit(folder), "w8a16")
    assert not list(artifact.glob("*.bin"))
    assert drift(folder, artifact) <= TOLERANCE["w8a16"]


@pytest.mark.parametrize(("family", "scheme"), [("gpt2", "none"), ("bert", "w8a16"), ("qwen3", "w8a16")])
def test_a_reward_model_keeps_its_head(store, tmp_path, family, scheme):
    folder = tiny_models.classifier(tmp_path / family, family)
    artifact, _ = build(store, check_reward(str(folder)).facts.source, scheme, is_causal=False)
    assert drift(folder, artifact, AutoModelForSequenceClassification) <= TOLERANCE[scheme]
    assert not quantized_layers(artifact) & {"score", "classifier"}


def test_files_saved_with_a_byte_order_mark_load(store, model, tiny_model):
    for path in model.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig")
    assert drift(tiny_model, build(store, admit(model), "none")[0]) == 0


def test_config_keys_that_fetch_code_are_dropped(store, model):
    config = json.loads((model / "config.json").read_text())
    extra = {"auto_map": {"AutoModel": "code.Model"}, "_attn_implementation_internal": "owner/kernel"}
    (model / "config.json").write_text(json.dumps(config | extra))
    artifact, _ = build(store, admit(model), "none")
    assert json.loads((artifact / "config.json").read_text()) == config


@pytest.mark.parametrize(("scheme", "value"), [("none", "nan"), ("w8a16", "nan"), ("w8a16", "-inf")])
def test_a_nan_in_the_last_shard_is_named_and_nothing_stays(store, tmp_path, scheme, value):
    folder = tiny_models.causal(tmp_path / "nan", max_shard_size="100KB")
    last = max(folder.glob("model-*"))
    shard = {name: tensor.clone() for name, tensor in load_file(last).items()}
    name = max(shard)
    shard[name].view(-1)[7] = float(value)
    save_file(shard, last)
    with pytest.raises(TiltyardError, match=f"{name}.*NaN"):
        build(store, admit(folder), scheme)
    assert not list(store.files("art"))


def test_a_nan_scale_is_named(store, tiny_model, monkeypatch):
    from llmcompressor.entrypoints.model_free import converter

    monkeypatch.setattr(converter, "calibrate_weight", lambda module: module.weight_scale.data.fill_(float("nan")))
    with pytest.raises(TiltyardError, match=r"down_proj\.weight_scale.*NaN"):
        build(store, admit(tiny_model), "w8a16")


def test_a_sealed_artifact_needs_no_source(store, model):
    source = admit(model)
    build(store, source, "none")
    stored = set(store.files("art"))
    shutil.rmtree(model)
    build(store, source, "none")
    assert set(store.files("art")) == stored


def test_the_files_of_a_killed_attempt_are_cleared(store, tiny_model):
    store.write("art/model-00001-of-00009.safetensors", b"half")
    artifact, _ = build(store, admit(tiny_model), "none")
    assert [path.name for path in artifact.glob("*.safetensors")] == ["model.safetensors"]


@pytest.mark.parametrize("change", [lambda path: path.write_text("{}"), lambda path: path.unlink()])
def test_a_folder_that_changed_after_admission(store, model, change):
    source = admit(model)
    change(model / "tokenizer.json")
    with pytest.raises(TiltyardError, match="changed since it was admitted"):
        build(store, source, "none")


def test_a_folder_that_changes_during_the_step(store, model, monkeypatch):
    upload = store.upload

    def upload_while_written_to(path, key):
        (model / "tokenizer.json").write_text("{}")
        upload(path, key)

    monkeypatch.setattr(store, "upload", upload_while_written_to)
    with pytest.raises(TiltyardError, match="changed since it was admitted"):
        build(store, admit(model), "none")
    assert not list(store.files("art"))


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", "from-the-environment")
    with serving(tiny_model, monkeypatch) as hub:
        yield hub


def test_a_hub_repo_is_fetched_at_its_commit(store, hub):
    source = admit(REPO)
    hub.authorizations.clear()
    artifact, details = build(store, source, "none")
    assert details["revision"] == COMMIT
    assert hub.authorizations == {"Bearer from-the-environment"}
    assert drift(hub.folder, artifact) == 0


def test_an_admitted_repo_is_built_while_the_hubs_api_is_away(store, hub):
    source = admit(REPO)
    hub.api_fault = (503, "")
    artifact, _ = build(store, source, "none")
    assert drift(hub.folder, artifact) == 0


def test_a_hub_outage_asks_for_a_retry(store, hub, monkeypatch):
    source = admit(REPO)
    hub.file_fault = (503, "")
    monkeypatch.setattr("time.sleep", lambda _: None)  # the hub client's own retries
    with pytest.raises(TransientError, match=REPO):
        build(store, source, "none")


def test_the_program_prints_only_progress_and_imports_no_platform(store, tiny_model):
    step_protocol.write_spec(store, "step", spec(admit(tiny_model), "w8a16"))
    program = (
        "import runpy, sys;"
        "sys.modules.update(dict.fromkeys(['airflow', 'tiltyard.records', 'tiltyard.settings']));"
        "runpy.run_module('tiltyard.quantizer', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, store.url, "step"], capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert [line.startswith(step_protocol.LOG_MARK) for line in done.stdout.splitlines()] == [True] * 4
    assert step_protocol.read_outcome(store, "step").error is None
    assert checkpoint.read_manifest(store, "art")
