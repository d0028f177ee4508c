"""These tests import vLLM, and need no GPU. Run them with tests/vllm/run."""

import os
import sys

import pytest

from tiltyard.server.engines.vllm.launch import SETTINGS, Launch
from tiltyard.server.spec import ServerSpec

os.environ.update(SETTINGS)  # vLLM reads some of them as it is imported


@pytest.fixture(scope="session")
def make_launch(tiny_model):
    def make(folder=tiny_model, **fields):
        spec = ServerSpec(name="tiny_v1", store="unused", artifact="unused", engine="vllm", **fields)
        return Launch(spec, folder, port=8123, context_length=1088, memory_share=0.75)

    return make


@pytest.fixture
def parse(monkeypatch):
    """Runs vLLM's own command line up to the point where it would serve."""
    from vllm.entrypoints.cli import main as cli
    from vllm.entrypoints.cli.serve import ServeSubcommand

    def parsed(launch):
        served = []
        monkeypatch.setattr(ServeSubcommand, "cmd", staticmethod(served.append))
        monkeypatch.setattr(sys, "argv", launch.command())
        cli.main()
        [arguments] = served
        arguments.model = arguments.model_tag
        return arguments

    return parsed
