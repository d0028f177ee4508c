import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.quantizer.building import admit, build
from tests.support import tiny_models
from tiltyard.artifacts.folder import FolderStore
from tiltyard.modeling.cpu_kernels import linear, native, native_layers
from tiltyard.modeling.loading import load_model
from tiltyard.modeling.lora import tensor_names
from tiltyard.server.engines.transformers.shared_kv import ATTENTION, SharedDecoder

pytestmark = pytest.mark.skipif(native.library() is None, reason="no C compiler, or no AVX2")

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
MODELS = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE}),
    "mistral": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 40}),
}


@pytest.fixture(autouse=True)
def exact_kernel_for_every_layer(monkeypatch):
    monkeypatch.setattr(linear, "MIN_WEIGHTS", 0)
    monkeypatch.setattr(linear, "trial", lambda matrices: {"int8": (1, 1), "plain": (9, 9)})


def artifact(folder, family, scheme="w8a16", **config):
    source = tiny_models.causal(folder / "model", family, initializer_range=0.2, **config)
    model = AutoModelForCausalLM.from_pretrained(source)
    for parameter in model.parameters():
        if parameter.dim() == 1:  # norms start as ones and biases as zeros, which would hide a mix-up
            parameter.data = torch.rand_like(parameter) + 0.5
    model.save_pretrained(source)
    return build(FolderStore(folder / "store"), admit(source), scheme)[0]


def decoder(folder, tuned):
    return SharedDecoder(load_model(AutoModelForCausalLM, folder, ATTENTION, tuned=tuned), 10**7, tuned)


def random_lora(model, rank, suffix):
    tensors = {}
    for path, layer in model.named_modules():
        if path.endswith(suffix):
            matrices = torch.randn(rank, layer.in_features) / 8, torch.randn(layer.out_features, rank) / 8
            tensors.update(zip(tensor_names(path), matrices, strict=True))
    return tensors


def logits_of_a_mixed_batch(decoder, loras):
    long, short = [0, *range(40, 110)], [0, 70, 71]
    odd, partial = (decoder.lora.load(name, tensors) for name, tensors in loras.items())
    requests = [(long, None), (long, odd), (short, partial), ([*long[:60], 90, 91], odd), ([0], None)]
    caches, logits, known = zip(*(decoder.prefill(prompt, 20, adapter) for prompt, adapter in requests), strict=True)
    assert known == (0, 0, 0, 60, 0)
    for step, running in enumerate([[0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], [0, 2, 5], [2]]):
        logits += decoder.step([(cache, running, [100 + 10 * each + step for each in running]) for cache in caches])
    return torch.cat(logits)


@pytest.mark.parametrize("name", MODELS)
def test_one_call_computes_what_transformers_layers_do_with_adapters_in_the_batch(tmp_path, name):
    family, config = MODELS[name]
    folder = artifact(tmp_path, family, **config)
    ours, theirs = decoder(folder, tuned=True), decoder(folder, tuned=False)
    ours.model.base_model.layers[0].forward = None
    loras = {"odd": random_lora(theirs.model, 21, "_proj"), "partial": random_lora(theirs.model, 3, "1.mlp.up_proj")}
    with torch.inference_mode():
        actual, expected = (logits_of_a_mixed_batch(each, loras) for each in (ours, theirs))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gemma", {}),
        ("llama", {"hidden_act": "gelu"}),
        ("llama", {"intermediate_size": 100}),
        ("llama", {"scheme": "none"}),
    ],
)
def test_any_other_model_keeps_transformers_layers(tmp_path, family, options):
    assert not native_layers.fits(load_model(AutoModelForCausalLM, artifact(tmp_path, family, **options)))
