import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.quantizer.building import admit, build, spec
from tests.support import tiny_models
from tiltyard.artifacts import checkpoint
from tiltyard.errors import TiltyardError
from tiltyard.modeling.loading import load_model
from tiltyard.modeling.weights import Weights
from tiltyard.quantizer import draft
from tiltyard.quantizer.build import work
from tiltyard.quantizer.chat_text import CALIBRATION, FIDELITY
from tiltyard.quantizer.fidelity import token_ids
from tiltyard.quantizer.spec import Build
from tiltyard.quantizer.streamed_model import StreamedModel

EXPERTS = {"num_experts_per_tok": 2}
FAMILIES = {
    **{family: {} for family in ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")},
    **{family: {} for family in ("phi", "phi3", "gpt2", "gpt_neox")},
    "mixtral": EXPERTS | {"num_local_experts": 4},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "moe_intermediate_size": 64},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_figures_are_those_of_the_model_that_is_served(store, tmp_path, family):
    folder = tiny_models.causal(tmp_path / family, family, max_shard_size="100KB", **FAMILIES[family])
    artifact, details = build(store, admit(folder), "w4a16_gptq")
    ids = token_ids(FIDELITY, folder)
    with torch.no_grad():
        source = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")(ids, labels=ids)
        served = load_model(AutoModelForCausalLM, artifact)(ids, labels=ids)
    expected, actual = (output.logits[:, :-1].flatten(0, 1).log_softmax(-1) for output in (source, served))
    kl = torch.nn.functional.kl_div(actual, expected, log_target=True, reduction="batchmean")

    figures = details["fidelity"]
    assert details["quantized_layers"] and 0 < figures["kl_divergence"] < 0.01
    assert figures["kl_divergence"] == pytest.approx(float(kl), rel=0.02)
    agreement = (expected.argmax(-1) == actual.argmax(-1)).float().mean()
    assert figures["top_token_agreement"] == pytest.approx(float(agreement), abs=0.005)
    assert figures["perplexity"] == pytest.approx(float(served.loss.exp()), rel=1e-4)
    assert figures["source_perplexity"] == pytest.approx(float(source.loss.exp()), rel=1e-4)


def test_one_block_is_in_memory_at_a_time(tiny_model):
    config = json.loads((tiny_model / "config.json").read_text())
    model = StreamedModel(tiny_model, Weights.in_folder(config, tiny_model)).model
    loaded = []
    model.model.layers[1].mlp.register_forward_hook(
        lambda *_: loaded.extend(name for name, weight in model.named_parameters() if not weight.is_meta)
    )
    model(torch.tensor([[0, 50]]), use_cache=False)
    assert loaded and all(name.startswith("model.layers.1.") for name in loaded)


def kl_of(store, model, scheme):
    store.delete("art")
    return build(store, admit(model), scheme)[1]["fidelity"]["kl_divergence"]


def test_calibration_beats_rounding_on_text_that_it_has_not_seen(store, tiny_model):
    assert set(CALIBRATION.chats).isdisjoint(FIDELITY.chats)
    assert kl_of(store, tiny_model, "w4a16_gptq") < 0.9 * kl_of(store, tiny_model, "w4a16")


def test_rounded_activations_count(store, tiny_model):
    assert kl_of(store, tiny_model, "w8a8") > 1.2 * kl_of(store, tiny_model, "w8a16")


def test_past_the_limit_a_scheme_fails_with_its_figures(store, tiny_model):
    with pytest.raises(TiltyardError, match=r"w4a16 is past the KL limit of 1e-06 \(KL .*top token.*perplexity"):
        build(store, admit(tiny_model), "w4a16", max_kl=1e-6)
    assert not [file for file in store.files("art") if not file.key.endswith("rejected.json")]
    assert build(store, admit(tiny_model), "w4a16", max_kl=1)[1]["scheme"] == "w4a16"


def test_a_fallback_is_made_only_when_needed(store, tiny_model):
    source = admit(tiny_model)
    unused = Build(source=source, scheme="none", artifact="unused")
    safer = Build(source=source, scheme="w8a16", artifact="safer", max_kl=1e-5, fallback=unused)
    work(spec(source, "w4a16", max_kl=1e-5, fallback=safer), store)
    assert [name for name in ("art", "safer", "unused") if checkpoint.read_manifest(store, name)] == ["safer"]


def test_a_tensor_that_the_artifact_lacks_is_named(store, tiny_model, monkeypatch):
    def lossy_save(shard, path):
        save_file({name: tensor for name, tensor in shard.items() if "1.mlp.up_proj" not in name}, path)

    monkeypatch.setattr(draft, "save_shard", lossy_save)
    with pytest.raises(TiltyardError, match=r"layers\.1\.mlp\.up_proj\.weight"):
        build(store, admit(tiny_model), "w8a16")
    assert not list(store.files("art"))


def test_weights_that_overflow_are_found(store, model):
    tensors = load_file(model / "model.safetensors")
    save_file({name: tensor * 1e30 if "norm" in name else tensor for name, tensor in tensors.items()}, model / "new")
    (model / "new").replace(model / "model.safetensors")
    with pytest.raises(TiltyardError, match="NaN or infinite logits"):
        build(store, admit(model), "none")
