"""Each is a context that gives a `generate` for `workload.seconds_per_request`."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from benchmarks.serving.workload import BEST_OF_8, fresh_ids, over_http
from tiltyard.runtime.deploy import await_completion
from tiltyard.runtime.local_servers import LocalServers
from tiltyard.server.engines.vllm.launch import MODEL_NAME

OPENVINO = Path(__file__).with_name("openvino")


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
            client.pid = json.loads((scratch / "servers" / "bench" / "launch.json").read_text())["process"]["pid"]
            yield client
    finally:
        servers.remove("bench")


def gguf(source_folder):
    environment = os.environ | {"PROJECT_PYTHON": sys.executable}
    return Path(
        subprocess.check_output([OPENVINO / "install", source_folder], env=environment, text=True).splitlines()[-1]
    )


@contextmanager
def openvino(source_folder):
    """Gives `generate` and `predict`."""
    model = gguf(source_folder)
    command = [model.parents[1] / "venv" / "bin" / "python", OPENVINO / "peer.py", model]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as peer:

        def ask(**question):
            print(json.dumps(question), file=peer.stdin, flush=True)
            return json.loads(peer.stdout.readline())

        def generate(prompts, replies):
            return ask(prompts=prompts, n=replies.candidates, max_tokens=replies.tokens)

        assert peer.stdout.readline() == "ready\n"
        ask(prompts=[fresh_ids()], n=BEST_OF_8.candidates, max_tokens=4)
        yield generate, lambda ids: ask(prompt=ids)


@contextmanager
def bare_vllm(server):
    """The `vllm serve` below our server, asked directly and plainly. A second one would differ in speed by itself."""
    [vllm] = [child for child in psutil.Process(server.pid).children() if "serve" in child.cmdline()]
    [port] = [flag.removeprefix("--port=") for flag in vllm.cmdline() if flag.startswith("--port=")]
    headers = {"Authorization": f"Bearer {vllm.environ()['VLLM_API_KEY']}"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=900, trust_env=False) as client:
        yield over_http(client, MODEL_NAME)
