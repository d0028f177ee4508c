import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.quantizer.building import admit, build
from tests.support import tiny_models
from tiltyard.artifacts.folder import FolderStore
from tiltyard.server import kernels, native
from tiltyard.server.loading import load_model
from tiltyard.server.shared_kv import Cache, _Part

IDS = torch.arange(5, 45)[None]
needs_native = pytest.mark.skipif(native.library() is None, reason="no C compiler, or no AVX2")


@needs_native
@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 24, 7), (7, 50, 64), (8, 1, 33), (102, 200, 576)])
def test_the_int8_kernel_is_as_exact_as_floats(rows, outputs, inputs):
    scale, bias, x = torch.rand(outputs) / 100, torch.randn(outputs), torch.randn(1, inputs, rows).mT
    weight = torch.randint(-128, 128, (outputs, inputs)) * scale[:, None]
    expected = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(native.Int8Linear(weight, bias, scale)(x), expected, atol=1e-4, rtol=1e-4)


@needs_native
@pytest.mark.parametrize(("heads", "kv_heads", "size"), [(9, 3, 64), (4, 4, 8), (8, 1, 24)])
@pytest.mark.parametrize("prompt", [1, 150])
def test_native_attention_equals_torchs(heads, kv_heads, size, prompt):
    caches = [Cache(prompt + 40, torch.device("cpu")) for _ in range(2)]
    for owners in [[-1] * prompt, [-1] * 5, [*range(10)], [*range(10)], [0, 3, 9], [3]]:
        query, key, value = (
            3 * torch.randn(1, len(owners), count, size).transpose(1, 2) for count in (heads, *[kv_heads] * 2)
        )
        outputs = []
        for cache, is_native in zip(caches, (True, False), strict=True):
            cache.owners[cache.filled : cache.filled + len(owners)] = torch.tensor(owners)
            outputs.append(_Part(cache, owners, owners, is_native).attend(0, 0.3, query, key, value))
            cache.filled += len(owners)
        torch.testing.assert_close(*outputs, atol=2e-4, rtol=0)


@pytest.mark.parametrize("kernel", [pytest.param("int8", marks=needs_native), "fp16", "plain"])
@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_each_kernel_gives_the_plain_logits(tmp_path, monkeypatch, family, kernel):
    folder = tiny_models.causal(tmp_path / "model", family, hidden_size=256, intermediate_size=512)
    artifact, _ = build(FolderStore(tmp_path / "store"), admit(folder), "w8a16")
    trial = kernels._trial

    def rigged(matrices):
        if kernel not in (working := trial(matrices)):
            assert kernel == "fp16"
            pytest.skip("torch has no packed kernel for this processor")
        return {name: (1, 1) if name == kernel else (9, 9) for name in working}

    monkeypatch.setattr(kernels, "_trial", rigged)
    tuned, plain = (load_model(AutoModelForCausalLM, artifact, tuned=tuned) for tuned in (True, False))
    assert {each.kernels for each in tuned.modules() if isinstance(each, kernels.TunedLinear)} == {(kernel, kernel)}
    torch.testing.assert_close(tuned(IDS).logits, plain(IDS).logits, atol=2e-3, rtol=0)


def test_each_phase_gets_its_own_kernel_only_for_a_clear_gain():
    matrix = kernels.Matrix(torch.ones(8, 8), None, None)
    if "fp16" not in kernels._trial([matrix]):
        pytest.skip("torch has no packed kernel for this processor")
    assert kernels.TunedLinear(matrix, {"int8": (1, 1), "fp16": (2, 9), "plain": (4, 8)}).kernels[0] == "fp16"
    assert kernels.TunedLinear(matrix, {"fp16": (1, 9), "plain": (2, 8)}).kernels == ("fp16", "fp16")
    assert kernels.TunedLinear(matrix, {"fp16": (1, 9), "plain": (2, 3)}).kernels == ("fp16", "plain")


def test_a_kernel_that_is_wrong_or_cannot_hold_the_weights_is_left_out(monkeypatch):
    monkeypatch.setitem(kernels.KERNELS, "int8", lambda matrix: lambda rows: rows @ matrix.weight.T * 1.01)
    assert list(kernels._trial([kernels.Matrix(torch.full((8, 8), 1e6), None, None)])) == ["plain"]


def test_without_a_compiler_there_is_no_native_library(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert native.library.__wrapped__() is None
