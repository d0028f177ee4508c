"""What Tiltyard's server adds to vLLM."""

import statistics
import sys

from tests.benchmarks.serving import contenders, probes
from tests.benchmarks.serving.workload import fresh_ids, over_http, seconds_per_request

ROUNDS = {1: 6, 4: 2}  # by concurrency


def compare(spec, scratch, row):
    """The two take rounds in turn, so that a machine whose speed drifts treats both alike."""
    with contenders.tiltyard(spec, scratch) as client, contenders.bare_vllm(client) as bare:
        both = {"Tiltyard, over HTTP": over_http(client, spec.name), "bare vllm serve": bare}
        seconds = {name: {level: [] for level in ROUNDS} for name in both}
        both["Tiltyard, over HTTP"]([fresh_ids()])
        for level, rounds in ROUNDS.items():
            for number in range(rounds):
                for name in list(both)[:: -1 if number % 2 else 1]:
                    seconds[name][level].append(took := seconds_per_request(both[name], level, 1))
                    print(f"  {name}, {level} at once: {took:.2f} s", file=sys.stderr, flush=True)
        medians = {name: [statistics.median(each) for each in levels.values()] for name, levels in seconds.items()}
        for name, figures in medians.items():
            row(name, *figures)
        row(
            "overhead, in percent", *(100 * (ours / theirs - 1) for ours, theirs in zip(*medians.values(), strict=True))
        )
        spread = [f"{min(each):.2f} to {max(each):.2f}" for each in seconds["bare vllm serve"].values()]
        print(f"bare rounds took {' and '.join(spread)} s a request")
        print(probes.overhead(client))
