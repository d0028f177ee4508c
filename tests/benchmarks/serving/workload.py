import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

INPUT_TOKENS, CANDIDATES, OUTPUT_TOKENS, TOP_K = 1024, 8, 64, 40


def fresh_ids(count=INPUT_TOKENS):
    return [random.randrange(100, 30_000) for _ in range(count)]


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_per_request(generate, concurrency, rounds):
    """The median round. `generate` answers a list of prompts together, and returns how many tokens it made."""

    def one_round():
        assert generate([fresh_ids() for _ in range(concurrency)]) == concurrency * CANDIDATES * OUTPUT_TOKENS

    return statistics.median(timed(one_round) for _ in range(rounds)) / concurrency


def rounds_in_turn(engines, rounds):
    """For each engine and concurrency, each round's seconds a request. A machine that drifts treats all alike."""
    seconds = {name: {level: [] for level in rounds} for name in engines}
    for level, count in rounds.items():
        for number in range(count):
            for name in list(engines)[:: -1 if number % 2 else 1]:
                seconds[name][level].append(seconds_per_request(engines[name], level, 1))
    return seconds


def medians(by_concurrency):
    return [statistics.median(rounds) for rounds in by_concurrency.values()]


def spread(by_concurrency):
    return " and ".join(f"{min(rounds):.2f} to {max(rounds):.2f}" for rounds in by_concurrency.values())


def over_http(client, model):
    def complete(ids):
        body = {"model": model, "prompt": ids, "n": CANDIDATES, "max_tokens": OUTPUT_TOKENS, "top_k": TOP_K}
        answer = client.post("/v1/completions", json=body | {"ignore_eos": True}).raise_for_status()
        return answer.json()["usage"]["completion_tokens"]

    def generate(prompts):
        with ThreadPoolExecutor(len(prompts)) as clients:
            return sum(clients.map(complete, prompts))

    return generate
