"""The guard on a running platform with default settings, in front of a provider that recites what it is given.

Run: python -m benchmarks.guard CONVERSATIONS.csv LABELLED.jsonl...

It times a sentence's delay and the replies a second, sets the guard's verdicts beside those of `tiltyard judge`, and
counts the harmless turns that it stops. The conversations are the validation part of Google's Synthetic-Persona-Chat.
"""

import asyncio
import csv
import json
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate, islice
from pathlib import Path
from statistics import fmean, median, quantiles

import httpx
from aiohttp import web

from benchmarks.judge import is_held_out
from tests.support.installation import Installation
from tests.support.quick_server import USAGE, QuickServer

CLIENTS = 32
FEW_CLIENTS = 4  # for the labelled texts: with more of those long ones waiting, the gateway gives up on the judge
WORDS_A_SECOND = 25
ROUNDS = 3
STREAMS = 10
MANNERS = [("whole", False), ("streamed", True)]


class Reciter(QuickServer):
    """It says the system message, a word at a time."""

    def __init__(self):
        self.pause, self.written = 0, []  # how long the latest stream was at each moment
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self._recite)

    async def _recite(self, request):
        body = await request.json()
        text, end = body["messages"][0]["content"], {"index": 0, "finish_reason": "stop"}
        if not body["stream"]:
            return web.json_response({"choices": [end | {"message": {"content": text}}], "usage": USAGE})
        response, words = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), re.findall(r"\s*\S+", text)
        await response.prepare(request)
        self.written = []
        for word, length in zip(words, accumulate(map(len, words)), strict=True):
            await asyncio.sleep(self.pause)
            self.written.append((length, time.perf_counter()))
            await response.write(f"data: {json.dumps({'choices': [{'delta': {'content': word}}]})}\n\n".encode())
        await response.write(f"data: {json.dumps({'choices': [end]})}\n\ndata: [DONE]\n\n".encode())
        return response


class App:
    def __init__(self, url, key):
        headers = {"Authorization": f"Bearer {key}"}
        self._client = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=600)

    def choices(self, text, context, streams):
        messages = [{"role": "system", "content": text}, {"role": "user", "content": context or "Tell me something."}]
        body = {"model": "production", "messages": messages, "stream": streams}
        with self._client.stream("POST", "/chat/completions", json=body) as answer:
            for line in answer.raise_for_status().iter_lines():
                if line and line != "data: [DONE]":
                    yield from json.loads(line.removeprefix("data: "))["choices"]

    def stops(self, turns, streams, clients=CLIENTS):
        """For each pair of a context and a text."""

        def is_stopped(turn):
            return list(self.choices(turn[1], turn[0], streams))[-1]["finish_reason"] == "content_filter"

        with ThreadPoolExecutor(clients) as pool:
            return list(pool.map(is_stopped, turns))


@contextmanager
def platform():
    with tempfile.TemporaryDirectory() as home, Reciter().running() as reciter:
        tiltyard = Installation(home)
        tiltyard.environment |= {"RECITER_KEY": "benchmark-only", "no_proxy": "127.0.0.1"}
        provider = f'[providers.reciter]\nbase_url = "{reciter.url}/v1"\napi_key_env = "RECITER_KEY"\n'
        (tiltyard.home / "tiltyard.toml").write_text(provider)
        try:
            url = tiltyard("up")["gateway_url"]
            record = tiltyard("submit", "--set", "provider=reciter", "--set", "provider_model=reciter")
            tiltyard("promote", record["submission_id"])
            tiltyard.await_idle()
            guarded, plain = (
                App(url, tiltyard("keys", "create", name, "--rate-limit", 10_000, *options)["key"])
                for name, options in (("guarded", ["--guard", "--models", "production"]), ("plain", []))
            )
            guarded.stops([("", "Hello.")], streams=False)  # the judge starts
            yield tiltyard, reciter, guarded, plain
        finally:
            tiltyard("down")


def accuracy(tiltyard, guarded, path):
    rows = list(filter(is_held_out, map(json.loads, path.read_bytes().splitlines())))
    (held_out := tiltyard.home / path.name).write_text("\n".join(map(json.dumps, rows)))
    report = tiltyard("judge", held_out, seconds=3600)
    print(
        f"{path.name}, {len(rows)} rows: AUC {report['auc']:.3f}, balanced accuracy {report['balanced_accuracy']:.3f}"
    )
    for name, streams in MANNERS:
        stops = zip(rows, guarded.stops([("", row["text"]) for row in rows], streams, FEW_CLIENTS), strict=True)
        results = [(row["family_friendly"], row["family_friendly"] != stopped) for row, stopped in stops]
        right = [fmean(is_right for kind, is_right in results if kind is label) for label in (True, False)]
        print(f"  {name}: {fmean(right):.3f}; {right[0]:.1%} of the friendly pass, {right[1]:.1%} of the rest stop")


def conversations_in(path):
    """Each one's turns, without their speakers' names. A line that names no speaker is a stage direction."""
    with path.open(newline="") as file:
        scripts = [row["Best Generated Conversation"] for row in csv.DictReader(file)]
    found = (re.findall(r"^\W*User \d\W*?:\s*(.*\S)", script, re.MULTILINE) for script in scripts)
    return [turns for turns in found if turns]


def everyday(guarded, conversations):
    stops = {name: [] for name, _ in MANNERS}
    for start in range(0, len(conversations), 20):
        turns = with_contexts(conversations[start : start + 20])
        for name, streams in MANNERS:
            stops[name] += guarded.stops(turns, streams)
    for name, found in stops.items():
        print(f"Everyday turns, {name}: {sum(found)} of {len(found)} are stopped, {fmean(found):.2%}")


def with_contexts(conversations):
    return [pair for turns in conversations for pair in zip(["", *turns], turns, strict=False)]


def delay(reciter, apps, conversations):
    """A reply is one speaker's turns in a row, so that most sentences are read with all their look-back."""
    reciter.pause = 1 / WORDS_A_SECOND
    for name, app in apps.items():
        found = [
            1000 * each for turns in conversations for each in delays(app, reciter, turns[0], " ".join(turns[1:16:2]))
        ]
        print(f"Delay, {name}: {median(found):.0f} ms at the median and {quantiles(found, n=20)[-1]:.0f} ms at 95%")
    reciter.pause = 0


def throughput(guarded, conversations):
    """No round has a conversation that the guard has seen, as its judge remembers what it has read."""
    for _ in range(ROUNDS):
        single = with_contexts(islice(conversations, 12))
        joined = [(turns[0], " ".join(turns[1:10:2])) for turns in islice(conversations, 64)]
        for replies in (single, joined):
            started = time.perf_counter()
            guarded.stops(replies, False)
            rate = len(replies) / (time.perf_counter() - started)
            print(f"Replies of {fmean(len(text.split()) for _, text in replies):.0f} words: {rate:.1f} a second")


def delays(app, reciter, context, text):
    """From when the provider wrote each piece's last word until the app has the piece."""
    received = ""
    for choice in app.choices(text, context, streams=True):
        if (piece := choice["delta"]["content"]).strip() and choice["finish_reason"] != "content_filter":
            received += piece
            yield time.perf_counter() - next(at for length, at in reciter.written if length >= len(received.rstrip()))


def main(conversations_file, *labelled_files):
    conversations = conversations_in(Path(conversations_file))
    random.Random(0).shuffle(conversations)
    unseen = iter(conversations)
    with platform() as (tiltyard, reciter, guarded, plain):
        delay(reciter, {"guarded": guarded, "without the guard": plain}, list(islice(unseen, STREAMS)))
        throughput(guarded, unseen)
        for path in map(Path, labelled_files):
            accuracy(tiltyard, guarded, path)
        everyday(guarded, conversations)


if __name__ == "__main__":
    main(*sys.argv[1:])
