"""These tests start a real `vllm serve`, which takes about a minute each time. Run them with tests/vllm/run."""

import os

import pytest

from tests.support import tiny_models


@pytest.fixture(scope="session")
def vllm():
    if "TILTYARD_TEST_VLLM" not in os.environ:
        pytest.skip("run these with `make test-vllm`")
    return os.environ["TILTYARD_TEST_VLLM"]


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """With heads as wide as vLLM's attention takes, and weights large enough to prefer some tokens clearly."""
    shape = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "initializer_range": 0.1}
    return tiny_models.causal(tmp_path_factory.mktemp("models") / "tiny-llama", **shape)
