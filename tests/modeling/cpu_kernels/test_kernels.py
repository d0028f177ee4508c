import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.quantizer.building import admit, build
from tests.support import tiny_models
from tiltyard.artifacts.folder import FolderStore
from tiltyard.modeling.cpu_kernels import cache as kernel_cache
from tiltyard.modeling.cpu_kernels import linear, native
from tiltyard.modeling.hardware import has_bf16
from tiltyard.modeling.loading import load_model
from tiltyard.pipeline.scores.judges import family_friendly_judge
from tiltyard.server.engines.transformers.shared_kv import Cache, Part

IDS = torch.arange(5, 45)[None]
needs_native = pytest.mark.skipif(native.library() is None, reason="no C compiler, or no AVX2")


@pytest.fixture(autouse=True)
def nothing_kept():
    kernel_cache.keep_in(None)
    yield
    kernel_cache.keep_in(None)


@needs_native
@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 24, 7), (7, 50, 64), (8, 1, 33), (102, 200, 576)])
def test_the_int8_kernel_is_as_exact_as_floats(rows, outputs, inputs):
    scale, bias, x = torch.rand(outputs) / 100, torch.randn(outputs), torch.randn(1, inputs, rows).mT
    weight = torch.randint(-128, 128, (outputs, inputs)) * scale[:, None]
    expected = torch.nn.functional.linear(x, weight, bias)
    torch.testing.assert_close(native.Int8Linear(weight, bias, scale)(x), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module", params=["AVX2", "AVX512"])
def compiled(request):
    """The kernels for each width of vector. A fault in their source must fail here, and not skip."""
    if not shutil.which("cc") or torch.backends.cpu.get_cpu_capability() not in (request.param, "AVX512"):
        pytest.skip(f"no C compiler, or no {request.param}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)
        kernel_cache.keep_in(None)
        return native.library.__wrapped__()


@pytest.mark.parametrize(("heads", "kv_heads", "size"), [(9, 3, 64), (4, 4, 8), (8, 1, 24)])
@pytest.mark.parametrize("prompt", [1, 150, 400])
def test_native_attention_equals_torchs(compiled, monkeypatch, heads, kv_heads, size, prompt):
    monkeypatch.setattr(native, "library", lambda: compiled)
    caches = [Cache(prompt + 40, torch.device("cpu")) for _ in range(2)]
    for owners in [[-1] * prompt, [-1] * 5, [*range(10)], [*range(10)], [0, 3, 9], [3]]:
        query, key, value = (
            3 * torch.randn(1, len(owners), count, size).transpose(1, 2) for count in (heads, *[kv_heads] * 2)
        )
        outputs = []
        for cache, is_native in zip(caches, (True, False), strict=True):
            cache.owners[cache.filled : cache.filled + len(owners)] = torch.tensor(owners)
            outputs.append(Part(cache, owners, owners, is_native).attend(0, 0.3, query, key, value))
            cache.filled += len(owners)
        torch.testing.assert_close(*outputs, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    "kernel", [*(pytest.param(name, marks=needs_native) for name in ("int8", "int16", "fixed16")), "fp16", "plain"]
)
@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_each_kernel_gives_the_plain_logits(tmp_path, monkeypatch, family, kernel):
    folder = tiny_models.causal(tmp_path / "model", family, hidden_size=256, intermediate_size=512)
    artifact, _ = build(FolderStore(tmp_path / "store"), admit(folder), "w8a16")
    trial = linear.trial

    def rigged(matrices):
        if kernel not in (working := trial(matrices)):
            assert kernel == "fp16"
            pytest.skip("torch has no packed kernel for this processor")
        return {name: (1, 1) if name == kernel else (9, 9) for name in working}

    monkeypatch.setattr(linear, "trial", rigged)
    tuned, plain = (load_model(AutoModelForCausalLM, artifact, tuned=tuned) for tuned in (True, False))
    assert {each.kernels for each in tuned.modules() if isinstance(each, linear.TunedLinear)} == {(kernel, kernel)}
    torch.testing.assert_close(tuned(IDS).logits, plain(IDS).logits, atol=2e-3, rtol=0)


def test_each_phase_gets_its_own_kernel_only_for_a_clear_gain():
    matrix = linear.Matrix(torch.ones(8, 8), None, None)
    if "fp16" not in linear.trial([matrix]):
        pytest.skip("torch has no packed kernel for this processor")
    assert linear.TunedLinear(matrix, {"int8": (1, 1), "fp16": (2, 9), "plain": (4, 8)}).kernels[0] == "fp16"
    assert linear.TunedLinear(matrix, {"fp16": (1, 9), "plain": (2, 8)}).kernels == ("fp16", "fp16")
    assert linear.TunedLinear(matrix, {"fp16": (1, 9), "plain": (2, 3)}).kernels == ("fp16", "plain")


def test_a_kernel_that_is_wrong_or_cannot_hold_the_weights_is_left_out(monkeypatch):
    monkeypatch.setitem(linear.KERNELS, "int8", lambda matrix: lambda rows: rows @ matrix.weight.T * 1.01)
    assert linear.trial([linear.Matrix(torch.full((8, 8), 1e6), None, None)]).keys() - linear.ROUNDING == {"plain"}


def test_without_a_compiler_there_is_no_native_library(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert native.library.__wrapped__() is None


def has_vnni():
    return native.library() is not None and native.library().has_vnni()


def fixed16(weight, bias, scale):
    return native.Fixed16Linear(weight, bias)


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        pytest.param(native.VnniLinear, 1e-4, marks=pytest.mark.skipif(not has_vnni(), reason="no VNNI")),
        pytest.param(native.Int16Linear, 2e-4, marks=needs_native),
        pytest.param(fixed16, 2e-3, marks=needs_native),
    ],
)
@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 48, 16), (7, 50, 64), (9, 1, 32), (134, 200, 8192)])
def test_an_integer_kernel_errs_only_by_rounding(kind, error, rows, outputs, inputs):
    scale, bias, x = torch.rand(outputs) / 100, torch.randn(outputs), torch.randn(rows, inputs)
    weight = torch.randint(-128, 128, (outputs, inputs)) * scale[:, None]
    weight[-1], weight[0], x[0] = 0, -128 * scale[0], 3  # a dead output, and the largest sum that there can be
    kernel, expected = kind(weight, bias, scale), torch.nn.functional.linear(x, weight, bias)
    assert ((kernel(x) - expected).norm(dim=1) < error * expected.norm(dim=1).clamp(min=1)).all()
    assert torch.equal(kernel(x[-1:]), kernel(x)[-1:]) and torch.equal(kernel(0 * x[:1])[0], bias)
    for poison in (torch.nan, torch.inf):
        x[-1, -1] = poison
        assert kernel(x).isfinite().all(1).tolist() == [True] * (rows - 1) + [False]


@pytest.fixture
def wide_artifact(tmp_path):
    folder = tiny_models.causal(tmp_path / "model", hidden_size=256, intermediate_size=512)
    return build(FolderStore(tmp_path / "store"), admit(folder), "w8a16")[0]


@pytest.mark.parametrize(("error", "kept"), [(1e-4, "bf16"), (30, "plain")])
def test_a_kernel_that_rounds_is_judged_by_the_whole_models_predictions(wide_artifact, monkeypatch, error, kept):
    monkeypatch.setattr(linear, "trial", lambda matrices: {"bf16": (1, 1), "plain": (9, 9)})
    monkeypatch.setitem(linear.KERNELS, "bf16", lambda matrix: lambda rows: rows @ matrix.weight.T * (1 + error))
    assert linear.kernels_in(load_model(AutoModelForCausalLM, wide_artifact)) == {kept}


@pytest.mark.skipif(not has_bf16(), reason="no bfloat16 instructions")
def test_the_bf16_kernel_is_as_exact_as_its_type():
    matrix, rows = linear.Matrix(torch.randn(50, 64), torch.randn(50), None), torch.randn(1, 7, 64)
    torch.testing.assert_close(
        linear.KERNELS["bf16"](matrix)(rows), linear.KERNELS["plain"](matrix)(rows), atol=0.2, rtol=0
    )


@needs_native
def test_only_the_first_start_compiles_and_tries_the_kernels(wide_artifact, tmp_path, monkeypatch):
    kernel_cache.keep_in(tmp_path / "cache")
    native.library.__wrapped__()
    first = linear.kernels_in(load_model(AutoModelForCausalLM, wide_artifact))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(linear, "trial", None)
    assert native.library.__wrapped__() and linear.kernels_in(load_model(AutoModelForCausalLM, wide_artifact)) == first


def test_the_judge_shares_the_servers_compiled_kernels(yard, tiny_judge):
    kernel_cache.keep_in(yard.platform.settings.home / "cache" / "kernels")
    kernel_cache.cached("library", lambda: b"a server's")
    kernel_cache.keep_in(None)
    yard.configure(family_friendly_judge=str(tiny_judge))
    family_friendly_judge(yard.platform)
    assert kernel_cache.cached("library", lambda: b"compiled again") == b"a server's"
