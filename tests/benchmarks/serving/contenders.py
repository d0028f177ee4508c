"""Each is a context that gives a `generate` for `workload.seconds_per_request`."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import torch
from transformers import AutoModelForCausalLM

from tests.benchmarks.serving.workload import CANDIDATES, INPUT_TOKENS, OUTPUT_TOKENS, TOP_K, fresh_ids, over_http
from tests.support.waiting import free_port, until
from tiltyard.runtime.deploy import await_completion
from tiltyard.runtime.local import LocalServers
from tiltyard.server.vllm.launch import MODEL_NAME, Launch


@contextmanager
def tiltyard(spec, scratch):
    """Started as the platform starts it. Gives an HTTP client."""
    servers = LocalServers(scratch / "servers")
    try:
        endpoint = servers.start("bench", spec, None)
        await_completion(servers, "bench", spec.name, 1800)
        with httpx.Client(
            base_url=endpoint, timeout=900, trust_env=False, limits=httpx.Limits(max_connections=None)
        ) as client:
            client.pid = servers._launch("bench").process.pid
            yield client
    finally:
        servers.remove("bench")


@contextmanager
def stock(source_folder):
    """On the source's weights in 32 bits, which is faster on a CPU than on the artifact's."""
    model = AutoModelForCausalLM.from_pretrained(source_folder, dtype=torch.float32)
    lengths = {"max_new_tokens": OUTPUT_TOKENS, "min_new_tokens": OUTPUT_TOKENS}

    def generate(prompts):
        ids = torch.tensor(prompts)
        options = {"do_sample": True, "top_k": TOP_K, "num_return_sequences": CANDIDATES}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **options, **lengths)[:, INPUT_TOKENS:].numel()

    model(torch.tensor([fresh_ids(64)]))
    yield generate


@contextmanager
def openvino(source_folder):
    here = Path(__file__).with_name("openvino")
    environment = os.environ | {"PROJECT_PYTHON": sys.executable}
    model = Path(
        subprocess.check_output([here / "install", source_folder], env=environment, text=True).splitlines()[-1]
    )
    command = [model.parents[1] / "venv" / "bin" / "python", here / "peer.py", model]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as peer:

        def generate(prompts, max_tokens=OUTPUT_TOKENS):
            print(
                json.dumps({"prompts": prompts, "n": CANDIDATES, "max_tokens": max_tokens}), file=peer.stdin, flush=True
            )
            return json.loads(peer.stdout.readline())["tokens"]

        assert peer.stdout.readline() == "ready\n"
        generate([fresh_ids()], max_tokens=4)
        yield generate


@contextmanager
def bare_vllm(spec, artifact_folder):
    """With the flags that our server gives it."""
    launch = Launch(spec, artifact_folder, free_port(), INPUT_TOKENS + OUTPUT_TOKENS, None)
    headers = {"Authorization": f"Bearer {launch.api_key}"}
    client = httpx.Client(base_url=f"http://127.0.0.1:{launch.port}", headers=headers, timeout=900, trust_env=False)

    def is_up():
        assert vllm.poll() is None, "vLLM ended"
        with suppress(httpx.TransportError):
            return client.get("/v1/models").is_success

    with client, subprocess.Popen(launch.command(), env=launch.environment(os.environ)) as vllm:
        try:
            until(is_up, 1800, pause=1)
            yield over_http(client, MODEL_NAME)
        finally:
            vllm.terminate()
