"""From PEFT's files to our engine's logits, beside PEFT's own."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from tests.admission.test_adapters import edit
from tests.support import tiny_models
from tests.support.adapters import peft_model
from tiltyard.admission.check import check_model
from tiltyard.errors import TiltyardError
from tiltyard.quantizer import adapter as adapter_build
from tiltyard.quantizer.build import work
from tiltyard.quantizer.spec import AdapterBuild, Build, QuantizeSpec
from tiltyard.server.engines.transformers.engine import TransformersEngine

PROMPT = list(range(5, 45))


def build(store, folder, scheme="none", name="adapter"):
    """Returns the fidelity check's KL."""
    found = check_model(str(folder), None, context_tokens=64)
    assert found.ok, found.problems
    base = Build(source=found.facts.source, scheme=scheme, artifact="base")
    adapter = AdapterBuild(source=found.adapter.source, artifact=name, base=base)
    work(QuantizeSpec(builds=[base], adapter=adapter), store)
    return json.loads(store.read(adapter.fidelity_key("base")))["kl_divergence"]


def decoder_with(store, vocabulary, *names):
    decoder = TransformersEngine(store.local_folder("base"), vocabulary).decoder
    tensors = {name: load_file(store.local_folder(name) / "adapter_model.safetensors") for name in names}
    return decoder, [decoder.lora.load(name, tensors[name]) for name in names]


def expected(base, adapter, ids=PROMPT):
    return peft_model(base, adapter)(torch.tensor([ids])).logits[0, -1]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"use_rslora": True}),
        ("llama", {"rank_pattern": {"layers.1.*_proj": 7, "v_proj": 2}, "alpha_pattern": {"down_proj": 30}}),
        ("llama", {"target_modules": ["q_proj", "lm_head"], "layers_to_transform": [1]}),
        ("gpt2", {"target_modules": ["c_attn", "c_fc", "lm_head"]}),
        ("gemma2", {"target_modules": r".*\.[qv]_proj"}),
        ("phi3", {}),
        ("llama", {"init_lora_weights": "mica"}),
        ("llama", {"init_lora_weights": "nora", "bias": "all"}),
        ("hybrid", {}),
    ],
)
def test_our_engine_computes_what_peft_does(store, tmp_path, vocabulary, family, options):
    base = (
        tiny_models.hybrid(tmp_path / "base") if family == "hybrid" else tiny_models.causal(tmp_path / "base", family)
    )
    adapter = tiny_models.adapter(tmp_path / "adapter", base, **options)
    assert build(store, adapter) < 1e-6
    decoder, [loaded] = decoder_with(store, vocabulary, "adapter")
    with torch.inference_mode():
        adapted, plain = (decoder.prefill(PROMPT, 1, each)[1][0] for each in (loaded, None))
        torch.testing.assert_close(adapted, expected(base, adapter), atol=1e-4, rtol=0)
        torch.testing.assert_close(plain, expected(base, None), atol=1e-4, rtol=0)
    assert (adapted - plain).abs().max() > 0.01


def test_adapters_and_the_base_mix_in_one_step_and_share_no_prefix(store, tiny_model, tmp_path, vocabulary):
    folders = [tiny_models.adapter(tmp_path / f"a{seed}", tiny_model, seed, r=2 + seed) for seed in range(2)]
    for folder in folders:
        build(store, folder, name=folder.name)
    decoder, (first, second) = decoder_with(store, vocabulary, "a0", "a1")
    with torch.inference_mode():
        started = [decoder.prefill(PROMPT, 2, adapter) for adapter in (first, None, second, first)]
        assert [known for *_, known in started] == [0, 0, 0, len(PROMPT) - 1]
        stepped = decoder.step([(cache, [0, 1], [50, 60]) for cache, *_ in started])
        for logits, folder in zip(stepped, (folders[0], None, folders[1], folders[0]), strict=True):
            peft = torch.stack([expected(tiny_model, folder, [*PROMPT, token]) for token in (50, 60)])
            torch.testing.assert_close(logits, peft, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "rename",
    [
        ("base_model.model.", "base_model.model.language_model."),
        ("model.layers", "model.language_model.layers"),
        ("base_model.model.", "base_model.model._orig_mod."),
        (".weight", ".default.weight"),
    ],
)
def test_a_known_prefix_is_mapped(store, tiny_adapter, tmp_path, rename):
    renamed = shutil.copytree(tiny_adapter, tmp_path / "renamed")
    edit(renamed, lambda tensors: {name.replace(*rename): tensor for name, tensor in tensors.items()})
    build(store, tiny_adapter, name="plain")
    assert build(store, renamed) < 1e-6
    assert store.read("adapter/adapter_model.safetensors") == store.read("plain/adapter_model.safetensors")


def test_an_adapter_saved_as_a_pickle_is_read(store, tiny_adapter, tmp_path):
    folder = shutil.copytree(tiny_adapter, tmp_path / "pickled", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(load_file(tiny_adapter / "adapter_model.safetensors"), folder / "adapter_model.bin")
    assert build(store, folder) < 1e-6


@pytest.mark.parametrize(
    ("part", "factor", "cause"),
    [("base_layer", 2, "is not its base's"), ("lora_B", 0, "all zeros"), ("lora_A", float("nan"), "NaN")],
)
def test_an_adapter_that_cannot_be_what_its_author_meant_fails(store, tiny_model, tmp_path, part, factor, cause):
    adapter = tiny_models.adapter(tmp_path / "adapter", tiny_model, target_modules=["q_proj", "lm_head"])
    edit(adapter, lambda tensors: {name: each * factor if part in name else each for name, each in tensors.items()})
    with pytest.raises(TiltyardError, match=cause):
        build(store, adapter)
    assert not any(store.files("adapter"))


def test_the_check_sees_a_conversion_that_differs_from_peft(store, tiny_adapter, monkeypatch):
    monkeypatch.setattr(adapter_build.AdapterConfig, "scale", lambda *_: 0.5)
    assert build(store, tiny_adapter) > 1e-3
