"""What a response format costs: SmolLM2 writes the same number of tokens freely, and under a schema.

python -m benchmarks.schema [--vllm PROGRAM]. A schema also lengthens the prompt, so free decoding is timed with both
prompts. The three take turns, so a busy spell slows all.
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
from tiltyard.modeling.tool_prompt import with_schema
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.messages import Conversation
from tiltyard.submission.structure import Structure
from tiltyard.submission.templates import PRESETS

TOKENS, ROUNDS = 128, 7
# Text, an enumeration and numbers, in a list that is too long to end.
_PARTS = [SCHEMAS[question] for question in SCHEMAS if question.startswith(("Greet", "Is ", "Ada"))]
_ROW = {"type": "array", "prefixItems": _PARTS, "items": False, "minItems": len(_PARTS)}
_SCHEMA = {"type": "array", "items": _ROW, "minItems": 50}
CONSTRAINED = asking_for(_SCHEMA, "Describe a café's guests.")
_FREE = {"messages": CONSTRAINED["messages"], "ignore_eos": True}
_INSTRUCTION = with_schema(Conversation(), Structure(schema=_SCHEMA)).memory
BODIES = _FREE, _FREE | {"messages": [{"role": "system", "content": _INSTRUCTION}, *_FREE["messages"]]}, CONSTRAINED


def tokens_per_second(client, body, concurrency):
    """Of whole requests, so the grammar's compilation counts too."""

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
        chatting = {"formatter": PRESETS["chat_template"], "generation_params": GenerationParams(stopping_words=[])}
        with contenders.tiltyard(spec.model_copy(update=chatting), Path(scratch)) as client:
            *_, free, held = (TOKENS / tokens_per_second(client, body, 1) for body in BODIES)
            print(f"A server's first schema takes {held - free:.1f} s more")
            for level in (1, 4):
                rounds = [[tokens_per_second(client, body, level) for body in BODIES] for _ in range(ROUNDS)]
                rates = ", ".join(f"{median(each):.0f}" for each in zip(*rounds, strict=True))
                print(f"Concurrency {level}, tokens/s with the short prompt, the long one and the schema: {rates}")
                for column, prompt in enumerate(("short", "same")):
                    least, *_, most = losses = sorted(1 - each[-1] / each[column] for each in rounds)
                    print(f"  {median(losses):.1%} slower than with the {prompt} prompt ({least:.0%} to {most:.0%})")


if __name__ == "__main__":
    main()
