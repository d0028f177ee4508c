"""64 submissions from one file on one server: its memory, and its throughput beside the same traffic to one of them.

Run: python -m benchmarks.shared_server

The 16 adapters have rank 16 on every projection. Four clients send 64 best-of-8 requests to one submission, and one
to each of the 64, in alternating blocks of 16.
"""

import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.serving.workload import BEST_OF_8, fresh_ids, over_http
from tests.support.adapters import SMOLLM2, random_adapter
from tests.support.installation import Installation

SUBMISSIONS, EVERY_NTH_IS_AN_ADAPTER, CONCURRENCY, BLOCK = 64, 4, 4, 16


def submit_all(tiltyard, folder):
    variants = [
        {"temperature": 0.5 + n / 100}
        | ({} if (n + 1) % EVERY_NTH_IS_AN_ADAPTER else {"model_repo": str(random_adapter(folder / f"adapter-{n}", n))})
        for n in range(SUBMISSIONS)
    ]
    # Short replies keep 64 stress checks short. The traffic that is timed brings its own lengths.
    request = {"model_repo": SMOLLM2, "best_of": 1, "max_output_tokens": 4, "variants": variants}
    (file := folder / "variants.json").write_text(json.dumps(request))
    started = time.monotonic()
    records = tiltyard("submit", "--file", file, "--wait", "deployed", seconds=7200)
    assert len({record["deployment_id"] for record in records}) == len(tiltyard.servers()) == 1
    adapters = sum(record["base_repo"] is not None for record in records)
    print(f"{len(records)} live, {adapters} of them adapters, after {time.monotonic() - started:.0f} s", flush=True)
    return [record["endpoint"] for record in records]


def seconds_for(endpoints):
    def ask(endpoint):
        with httpx.Client(base_url=endpoint, timeout=600, trust_env=False) as client:
            assert over_http(client, None)([fresh_ids()], BEST_OF_8) == BEST_OF_8.candidates * BEST_OF_8.tokens

    started = time.perf_counter()
    with ThreadPoolExecutor(CONCURRENCY) as clients:
        list(clients.map(ask, endpoints))
    return time.perf_counter() - started


def compare(endpoints):
    """In alternating blocks, so that a busy moment harms both alike."""
    seconds_for(endpoints[:CONCURRENCY])
    blocks = [
        (seconds_for(endpoints[:1] * BLOCK), seconds_for(endpoints[start : start + BLOCK]))
        for start in range(0, len(endpoints), BLOCK)
    ]
    one, spread = (len(endpoints) / sum(seconds) for seconds in zip(*blocks, strict=True))
    print(f"to one: {one:.3f} requests/s; spread: {spread:.3f}, or {spread / one:.1%}")
    print("  by block: " + ", ".join(f"{alone / mixed:.1%}" for alone, mixed in blocks))


def main():
    with tempfile.TemporaryDirectory() as folder:
        tiltyard = Installation(Path(folder, "home"), reconcile_minutes=0, sweep_schedule="")
        try:
            tiltyard("up")
            tiltyard.pause_scores()
            compare(submit_all(tiltyard, Path(folder)))
            [server] = [process for process in tiltyard.processes() if "tiltyard.server" in process.cmdline()]
            peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.pid}/status").read_text())
            print(f"the server's peak memory: {int(peak[1]) * 1024 / 1e9:.2f} GB")
        finally:
            tiltyard("down")


if __name__ == "__main__":
    main()
