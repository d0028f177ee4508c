"""What Tiltyard's server adds to vLLM."""

from benchmarks.serving import contenders, probes
from benchmarks.serving.workload import BEST_OF_8, fresh_ids, medians, over_http, rounds_in_turn, spread

ROUNDS = {1: 6, 4: 2}  # by concurrency


def compare(spec, scratch, row):
    with contenders.tiltyard(spec, scratch) as client, contenders.bare_vllm(client) as bare:
        ours = over_http(client, spec.name)
        ours([fresh_ids()], BEST_OF_8)
        seconds = rounds_in_turn({"Tiltyard, over HTTP": ours, "bare vllm serve": bare}, BEST_OF_8, ROUNDS)
        for name, rounds in seconds.items():
            row(name, *medians(rounds))
        pairs = zip(*map(medians, seconds.values()), strict=True)
        row("overhead, in percent", *(100 * (over / alone - 1) for over, alone in pairs))
        print(f"bare rounds took {spread(seconds['bare vllm serve'])} s a request")
        print(probes.overhead(client))
