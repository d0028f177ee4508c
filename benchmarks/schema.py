"""What a response format costs: SmolLM2 writes the same number of tokens freely, and under a schema.

python -m benchmarks.schema [--vllm PROGRAM]. Rounds of the two alternate, so a busy spell slows both.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.serving import contenders
from benchmarks.serving.__main__ import REPO, prepared
from tests.support.structured_chats import SCHEMAS, asking_for
from tiltyard.submission.templates import PRESETS

TOKENS, ROUNDS = 128, 7
# Text, an enumeration and numbers, in a list that is too long to end.
_PARTS = [SCHEMAS[question] for question in SCHEMAS if question.startswith(("Greet", "Is ", "Ada"))]
_ROW = {"type": "array", "prefixItems": _PARTS, "items": False, "minItems": len(_PARTS)}
CONSTRAINED = asking_for({"type": "array", "items": _ROW, "minItems": 50}, "Describe a café's guests.")
BODIES = {"free": {"messages": CONSTRAINED["messages"], "ignore_eos": True}, "schema": CONSTRAINED}


def tokens_per_second(client, body, concurrency):
    """Of whole requests, so the schema's place in the prompt and its compilation count too."""

    def ask(_):
        answer = client.post("/v1/chat/completions", json=body | {"max_tokens": TOKENS}).raise_for_status().json()
        assert answer["usage"]["completion_tokens"] == TOKENS

    started = time.perf_counter()
    with ThreadPoolExecutor(concurrency) as pool:
        list(pool.map(ask, range(concurrency)))
    return TOKENS * concurrency / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--vllm")
    with tempfile.TemporaryDirectory() as scratch:
        _, spec, _ = prepared(REPO, Path(scratch), parser.parse_args().vllm)
        with contenders.tiltyard(
            spec.model_copy(update={"formatter": PRESETS["chat_template"]}), Path(scratch)
        ) as client:
            first = [TOKENS / tokens_per_second(client, body, 1) for body in BODIES.values()]
            print("The first request takes {:.2f} s freely, and {:.2f} s with a schema".format(*first))
            print("| Concurrency | Free, tokens/s | Schema, tokens/s | Slower by | By round |\n|---|---|---|---|---|")
            for level in (1, 4):
                rounds = [[tokens_per_second(client, body, level) for body in BODIES.values()] for _ in range(ROUNDS)]
                free, held = map(median, zip(*rounds, strict=True))
                losses = sorted(1 - second / first for first, second in rounds)
                spread = f"{losses[0]:.0%} to {losses[-1]:.0%}"
                print(f"| {level} | {free:.0f} | {held:.0f} | {median(losses):.1%} | {spread} |")


if __name__ == "__main__":
    main()
