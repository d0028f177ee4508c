import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

INPUT_TOKENS, TOP_K = 1024, 40


class Replies(NamedTuple):
    """What each request asks for."""

    candidates: int
    tokens: int

    def __str__(self):
        return f"{self.candidates}x{self.tokens}"


ONE_REPLY = Replies(1, 256)  # as a submission with default settings
BEST_OF_8 = Replies(8, 64)  # as one with Chaiverse's
FIRST_TOKEN = Replies(1, 1)


def fresh_ids(count=INPUT_TOKENS):
    return [random.randrange(100, 30_000) for _ in range(count)]


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_per_request(generate, replies, concurrency):
    """Of one round. `generate` answers a list of prompts together, and returns how many tokens it made."""

    def one_round():
        made = generate([fresh_ids() for _ in range(concurrency)], replies)
        assert made == concurrency * replies.candidates * replies.tokens

    return timed(one_round) / concurrency


def rounds_in_turn(engines, replies, rounds):
    """For each engine and concurrency, each round's seconds a request. A machine that drifts treats all alike."""
    seconds = {name: {level: [] for level in rounds} for name in engines}
    for level, count in rounds.items():
        for number in range(count):
            for name in list(engines)[:: -1 if number % 2 else 1]:
                seconds[name][level].append(seconds_per_request(engines[name], replies, level))
    return seconds


def medians(by_concurrency):
    return [statistics.median(rounds) for rounds in by_concurrency.values()]


def spread(by_concurrency):
    return " and ".join(f"{min(rounds):.2f} to {max(rounds):.2f}" for rounds in by_concurrency.values())


def over_http(client, model):
    def generate(prompts, replies):
        def complete(ids):
            body = {"model": model, "prompt": ids, "n": replies.candidates, "max_tokens": replies.tokens}
            answer = client.post("/v1/completions", json=body | {"top_k": TOP_K, "ignore_eos": True})
            return answer.raise_for_status().json()["usage"]["completion_tokens"]

        with ThreadPoolExecutor(len(prompts)) as clients:
            return sum(clients.map(complete, prompts))

    return generate
