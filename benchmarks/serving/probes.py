"""The figures that concern Tiltyard's server alone."""

import re
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import torch
from prometheus_client.parser import text_string_to_metric_families
from transformers import AutoModelForCausalLM

from benchmarks.serving.workload import BEST_OF_8, INPUT_TOKENS, fresh_ids, timed
from tiltyard.measurement.prompts import fresh_prompt
from tiltyard.modeling.cpu_kernels import native
from tiltyard.modeling.hardware import CPU_INFO, has_bf16
from tiltyard.modeling.tokenizer import load_tokenizer
from tiltyard.modeling.vocabulary import Vocabulary
from tiltyard.quantizer.chat_text import FIDELITY
from tiltyard.server.engines.transformers.batcher import IDLE_SECONDS
from tiltyard.server.engines.transformers.engine import TransformersEngine

NEW_TURN_TOKENS = 96  # a whole reply and a message


def follow_up(client):
    def prefill(ids):
        return timed(lambda: client.post("/v1/completions", json={"prompt": ids, "max_tokens": 1}).raise_for_status())

    cold, warm = [], []
    for _ in range(3):
        ids = fresh_ids()
        cold.append(prefill(ids))
        warm.append(prefill(ids[:-NEW_TURN_TOKENS] + fresh_ids(NEW_TURN_TOKENS)))
    cold, warm = statistics.median(cold), statistics.median(warm)
    return f"prefill {cold:.2f} s cold, {warm:.2f} s with {NEW_TURN_TOKENS} new tokens: {cold / warm:.1f} times faster"


def first_streamed_token(client):
    def once():
        body, started = (
            {"prompt": fresh_ids(), "max_tokens": 256, "ignore_eos": True, "stream": True},
            time.perf_counter(),
        )
        with client.stream("POST", "/v1/completions", json=body) as answer:
            next(answer.raise_for_status().iter_lines())
            return time.perf_counter() - started

    return f"the first text of a streamed reply arrives after {statistics.median(once() for _ in range(7)):.2f} s"


def overhead(client):
    def engine_seconds():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return next(s.value for family in families for s in family.samples if s.name == "tiltyard_engine_seconds_sum")

    def once():
        history = [{"sender": sender, "message": fresh_prompt(16)} for sender in ("Bot", "user") * 15]
        before, body = engine_seconds(), {"memory": fresh_prompt(50), "chat_history": history}
        seconds = timed(lambda: client.post("/chat", json=body).raise_for_status())
        return seconds - (engine_seconds() - before)

    return f"a full /chat, less the engine's time: {1000 * statistics.median(once() for _ in range(5)):.1f} ms"


def overload(client, capacity):
    def resident():
        time.sleep(IDLE_SECONDS + 1)
        return psutil.Process(client.pid).memory_info().rss / 1e6

    def send(_):
        return client.post(
            "/v1/completions", json={"prompt": fresh_ids(12), "n": BEST_OF_8.candidates, "max_tokens": 8}
        ).status_code

    before = resident()
    with ThreadPoolExecutor(10 * capacity) as clients:
        statuses = Counter(clients.map(send, range(10 * capacity)))
    return (
        f"{10 * capacity} requests at once: {dict(statuses)}; memory {before:.0f} MB before, {resident():.0f} MB after"
    )


def peak_memory(client):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{client.pid}/status").read_text().splitlines())
    return f"peak memory {int(status['VmHWM'].split()[0]) * 1024 / 1e9:.2f} GB"


@torch.inference_mode()
def divergence(artifact_folder):
    """Over a prefill and then decoding steps, on the fidelity check's chats."""
    tokenizer = load_tokenizer(artifact_folder)
    rows = torch.tensor(FIDELITY.rows(tokenizer, None))
    start = rows.shape[1] - 32
    stock = AutoModelForCausalLM.from_pretrained(artifact_folder, dtype=torch.float32)
    expected = stock(rows).logits[:, start - 1 :].log_softmax(-1)
    decoder = TransformersEngine(artifact_folder, Vocabulary(tokenizer)).decoder
    caches, logits, _ = zip(*(decoder.prefill(row[:start].tolist(), 32) for row in rows), strict=True)
    steps = [torch.cat(logits)]
    for tokens in rows[:, start:].T.tolist():
        steps.append(
            torch.cat(decoder.step([(cache, [0], [token]) for cache, token in zip(caches, tokens, strict=True)]))
        )
    kl = (expected.exp() * (expected - torch.stack(steps, 1).log_softmax(-1))).sum(-1)
    return f"KL from stock transformers on the same artifact: mean {kl.mean():.1e}, highest {kl.max():.1e}"


def processor():
    """A virtual machine's name for it may say little."""
    facts = {
        name.strip(): value.strip()
        for name, _, value in (line.partition(":") for line in CPU_INFO.read_text().splitlines())
    }
    features = [
        flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16") if flag in facts["flags"].split()
    ]
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']}; {', '.join(features)})"


def kernels(server_log):
    return re.findall(r"linear kernels: .*", server_log.read_text())[-1]


def floor(facts, config, replies, concurrency):
    """Seconds a request if arithmetic and memory ran at the best that is reached here, and all else were free."""
    square, long = torch.randn(2048, 2048), torch.randn(2**27)
    products = {"fp32": partial(torch.mm, square, square)}
    if has_bf16():  # elsewhere these two are emulated, and take minutes
        products["bf16"] = partial(torch.mm, *[square.bfloat16()] * 2)
        products["int8"] = partial(torch._int_mm, *[square.to(torch.int8)] * 2)  # noqa: SLF001
    if native.library():
        products["int16"] = partial(native.Fixed16Linear(square, None), square)
    seconds, kind = min((timed(product), kind) for kind, product in products.items() for _ in range(8))
    flops = 2 * 2048**3 / seconds
    bandwidth = long.nbytes / min(timed(long.sum) for _ in range(5))
    head = config.vocab_size * config.hidden_size  # tied to the embedding, and kept in 16 bits
    blocks = facts.num_parameters - head
    attention = 4 * facts.num_layers * facts.attention_heads * facts.head_size * INPUT_TOKENS
    prefill = INPUT_TOKENS * (2 * blocks + attention / 2) / flops
    arithmetic = replies.candidates * (2 * facts.num_parameters + attention) / flops
    traffic = ((blocks + 2 * head) / concurrency + 4 * facts.cache.values_per_token * INPUT_TOKENS) / bandwidth
    return prefill + replies.tokens * max(
        arithmetic, traffic
    ), f"{flops / 1e9:.0f} {kind} GOP/s, {bandwidth / 1e9:.0f} GB/s"
