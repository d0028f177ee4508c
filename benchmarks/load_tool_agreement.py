"""Our level against GuideLLM's on one server.

python -m benchmarks.load_tool_agreement ENDPOINT MODEL_NAME GUIDELLM_PROGRAM
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import tempfile
from pathlib import Path

import httpx

from tiltyard.measurement.client import ServerClient
from tiltyard.measurement.curve import measure_curve
from tiltyard.measurement.level import Clients
from tiltyard.measurement.prompts import WORDS, fresh_prompt
from tiltyard.submission.scores.measurements import Workload

WORKLOAD = Workload(input_tokens=128, output_tokens=16, best_of=8)
SAMPLING = {"n": WORKLOAD.best_of, "max_tokens": WORKLOAD.output_tokens, "ignore_eos": True}
CONCURRENCY, REQUESTS = 2, 24
TIMEOUT = 600
HTTP = httpx.Client(timeout=TIMEOUT, trust_env=False, headers={"Connection": "close"})
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "NO_PROXY": "*"}


def text(words):
    """The same words in a new order: as many tokens each time, and no shared prefix."""
    chosen = list(itertools.islice(itertools.cycle(WORDS.split()), words))
    return " ".join(random.sample(chosen, words))


def post(endpoint, route, body):
    return HTTP.post(endpoint + route, json=body).raise_for_status().json()


def words_for_workload(endpoint, model):
    """/v1/completions does not cut a prompt, so ask the server how many words make the input length."""
    words = WORKLOAD.input_tokens // 4
    for _ in range(3):
        usage = post(endpoint, "/v1/completions", {"model": model, "prompt": text(words), "max_tokens": 1})["usage"]
        words = round(words * WORKLOAD.input_tokens / usage["prompt_tokens"])
    return words


def ours(request):
    [level] = measure_curve(Clients(request), WORKLOAD, batches=[CONCURRENCY], samples=REQUESTS, precision=0.01).levels
    return level.latency_mean, level.throughput


def guidellm(program, endpoint, model, words, folder):
    prompts, report = folder / "prompts.jsonl", folder / "report.json"
    prompts.write_text("".join(json.dumps({"prompt": text(words)}) + "\n" for _ in range(REQUESTS)))
    backend = {"kind": "openai_http", "target": endpoint, "model": model, "request_format": "/v1/completions"}
    options = {
        "--backend": backend | {"stream": False, "http2": False, "extras": {"body": SAMPLING}},
        "--profile": {"kind": "concurrent", "streams": CONCURRENCY},
        "--constraint": {"kind": "max_requests", "count": REQUESTS},
        "--data": {"kind": "json_file", "path": str(prompts)},
        "--output": {"kind": "json", "path": str(report)},
    }
    command = [program, "run", *(part for name, value in options.items() for part in (name, json.dumps(value)))]
    environment = os.environ | OFFLINE | {"HF_DATASETS_CACHE": str(folder)}
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    if run.returncode:
        raise SystemExit(f"GuideLLM failed:\n{run.stdout[-2000:]}{run.stderr[-2000:]}")
    metrics = json.loads(report.read_text())["benchmarks"][0]["metrics"]
    totals = metrics["request_totals"]
    if totals["errored"] or not totals["successful"]:
        raise SystemExit(f"GuideLLM's requests failed: {totals}")
    names = ("prompt_token_count", "output_token_count", "request_latency", "requests_per_second")
    tokens_in, tokens_out, latency, throughput = (metrics[name]["successful"]["mean"] for name in names)
    print(f"GuideLLM: {totals['successful']} answers, {tokens_in:.1f} tokens in and {tokens_out:.1f} out on average")
    return latency, throughput


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("endpoint", "model", "program"):
        parser.add_argument(name)
    options = parser.parse_args()
    endpoint, model = options.endpoint.rstrip("/"), options.model
    lengths = {"input_tokens": WORKLOAD.input_tokens, "output_tokens": WORKLOAD.output_tokens}
    candidates = post(endpoint, "/profile", {"text": fresh_prompt(WORKLOAD.input_tokens)} | lengths)["candidates"]
    if candidates != WORKLOAD.best_of:
        raise SystemExit(f"the server makes {candidates} candidates; start it with best_of {WORKLOAD.best_of}")
    words = words_for_workload(endpoint, model)
    with tempfile.TemporaryDirectory() as folder:
        results = {"GuideLLM, /v1/completions": guidellm(options.program, endpoint, model, words, Path(folder))}
    body = {"model": model} | SAMPLING
    results["ours, /v1/completions"] = ours(lambda: post(endpoint, "/v1/completions", body | {"prompt": text(words)}))
    with ServerClient(endpoint, TIMEOUT) as client:
        results["ours, /profile"] = ours(lambda: client.profile(fresh_prompt(WORKLOAD.input_tokens), WORKLOAD))
    their_latency, their_throughput = results["GuideLLM, /v1/completions"]
    for name, (latency, throughput) in results.items():
        print(
            f"{name:<26} mean {latency:.3f} s (ratio {latency / their_latency:.3f}), "
            f"{throughput:.3f} requests/s (ratio {throughput / their_throughput:.3f})"
        )


if __name__ == "__main__":
    main()
