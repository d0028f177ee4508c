"""The search on simulated servers with the published curves: `python -m benchmarks.profile_search`.

Latencies are independent and normal, with a spread of 9%. The seeds were not used in development.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.measurement.simulation import VirtualServer, profile, shaped_like
from tiltyard.measurement.throughput import TARGET_SECONDS, estimate_throughput

PUBLISHED = Path(__file__).parents[2] / "shared" / "data" / "chaiverse-records.json"
PUBLISHED_SAMPLES = 200
SEEDS = range(10_000, 10_500)  # apart from those of the tests, on which the search was developed


@dataclass(frozen=True)
class Trial:
    truth: float
    within_3_percent: float
    covered: float
    requests: list[int]
    published_requests: int


def trial(latencies, seeds):
    sizes, means = ([level[key] for level in latencies] for key in ("batch_size", "latency_mean"))
    truth = np.interp(TARGET_SECONDS, means, sizes) / TARGET_SECONDS
    close, covered, requests = [], [], []
    for seed in seeds:
        server = VirtualServer(shaped_like(latencies), seed)
        found = estimate_throughput(profile(server).levels)
        close.append(bool(found) and abs(found.value / truth - 1) <= 0.03)
        covered.append(bool(found) and abs(found.value - truth) <= found.margin())
        requests.append(server.requests)
    return Trial(truth, np.mean(close), np.mean(covered), requests, PUBLISHED_SAMPLES * len(latencies))


def published_curves(pages):
    return [page["record"]["latencies"] for page in pages if "throughput_3p7s" in page["record"]]


if __name__ == "__main__":
    if not PUBLISHED.exists():
        raise SystemExit(f"the published curves are not at {PUBLISHED}")
    for curve in published_curves(json.loads(PUBLISHED.read_text())):
        result = trial(curve, SEEDS)
        mean = np.mean(result.requests)
        print(
            f"true {result.truth:.3f}: {result.within_3_percent:.1%} of {len(SEEDS)} seeds within 3%, "
            f"{result.covered:.1%} covered, {mean:.0f} requests on average and {max(result.requests)} at most, "
            f"against {result.published_requests} ({mean / result.published_requests:.0%})"
        )
