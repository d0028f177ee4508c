"""Each is a context that gives a `generate` for `workload.seconds_per_request`."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
import torch
from transformers import AutoModelForCausalLM

from benchmarks.serving.workload import BEST_OF_8, INPUT_TOKENS, TOP_K, fresh_ids, over_http
from tests.support.services import TOOLS, Process
from tests.support.waiting import free_port
from tiltyard.modeling.loading import load_config
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.runtime.deploy import await_completion
from tiltyard.runtime.local_servers import LocalServers
from tiltyard.server.engines.vllm.launch import MODEL_NAME

OPENVINO = Path(__file__).with_name("openvino")
LLAMA_CPP = "llama.cpp=*=cpu*"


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


@contextmanager
def stock(source_folder):
    """On the source's weights in 32 bits, which is faster on a CPU than on the artifact's."""
    model = AutoModelForCausalLM.from_pretrained(source_folder, dtype=torch.float32)

    def generate(prompts, replies):
        ids, lengths = torch.tensor(prompts), {"max_new_tokens": replies.tokens, "min_new_tokens": replies.tokens}
        options = {"do_sample": True, "top_k": TOP_K, "num_return_sequences": replies.candidates}
        return model.generate(ids, attention_mask=torch.ones_like(ids), **options, **lengths)[:, INPUT_TOKENS:].numel()

    model(torch.tensor([fresh_ids(64)]))
    yield generate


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
def llama_cpp(source_folder, scratch):
    """Gives its name, `generate` and `predict`, or None where conda-forge's build cannot be had."""
    if not (program := (environment := TOOLS.parents[1] / "llama.cpp") / "bin" / "llama-server").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        with suppress(OSError):
            subprocess.run([*create, "--prefix", environment, LLAMA_CPP], stdout=subprocess.DEVNULL, check=False)
    if not program.exists():
        yield None
        return
    port, slots = free_port(), 4 * BEST_OF_8.candidates
    flags = {
        "host": "127.0.0.1",
        "port": port,
        "parallel": slots,
        "ctx-size": 8192,
        "threads": os.cpu_count(),
        "cache-ram": 0,
        "slot-save-path": scratch,  # without which no slot can be erased
    }
    command = [program, "--model", gguf(source_folder), "--kv-unified", "--no-webui", "--offline"]
    command += [str(word) for name, value in flags.items() for word in (f"--{name}", value)]
    # It answers 500 to a reply that is not valid UTF-8, which random prompts bring about.
    tokenizer = load_tokenizer(source_folder)
    banned = [[token, False] for token in range(len(tokenizer)) if "\ufffd" in tokenizer.decode([token])]
    sampling = {"top_k": TOP_K, "top_p": 1, "min_p": 0, "ignore_eos": True, "logit_bias": banned}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False) as client:

        def is_ready():
            with suppress(httpx.TransportError):
                return client.get("/health").is_success

        def complete(replies, ids):
            body = {"prompt": ids, "n_cmpl": replies.candidates, "n_predict": replies.tokens}
            answers = client.post("/completion", json=body | sampling).raise_for_status().json()
            return sum(answer["tokens_predicted"] for answer in (answers if replies.candidates > 1 else [answers]))

        def generate(prompts, replies):
            for slot in range(slots):  # idle ones keep their prompts, which would fill the cache
                client.post(f"/slots/{slot}", params={"action": "erase"}).raise_for_status()
            with ThreadPoolExecutor(len(prompts)) as clients:
                return sum(clients.map(partial(complete, replies), prompts))

        def predict(ids):
            size = load_config(source_folder).vocab_size
            answer = client.post("/completion", json={"prompt": ids, "n_predict": 1, "n_probs": size, "temperature": 0})
            logits = torch.full((size,), -100.0)
            top = answer.raise_for_status().json()["completion_probabilities"][0]["top_logprobs"]
            logits[[each["id"] for each in top]] = torch.tensor([max(each["logprob"], -100) for each in top])
            return logits

        with Process(command, scratch / "llama.log", is_ready, signal.SIGKILL):
            predict(fresh_ids(64))
            has_avx2 = "AVX2 = 1" in (scratch / "llama.log").read_text(errors="replace")
            yield f"llama.cpp's server{'' if has_avx2 else ', without AVX2'}", generate, predict


@contextmanager
def bare_vllm(server):
    """The `vllm serve` below our server, asked directly and plainly. A second one would differ in speed by itself."""
    [vllm] = [child for child in psutil.Process(server.pid).children() if "serve" in child.cmdline()]
    [port] = [flag.removeprefix("--port=") for flag in vllm.cmdline() if flag.startswith("--port=")]
    headers = {"Authorization": f"Bearer {vllm.environ()['VLLM_API_KEY']}"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=900, trust_env=False) as client:
        yield over_http(client, MODEL_NAME)
