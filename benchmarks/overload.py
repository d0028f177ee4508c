"""A server of known capacity, offered more than that through a gateway.

python -m benchmarks.overload. The server is the real program, with an engine that takes a fixed time.

It answers 4 chats a second. Chats arrive at random times, and each has 5 s.
"""

import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, aclosing
from pathlib import Path
from statistics import quantiles
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import aiohttp
import httpx
import uvloop

from benchmarks.gateway import process
from tests.support import tiny_models
from tests.support.gateways import HELLO, GatewayProcess, live_at, new_key
from tests.support.waiting import free_port, until
from tests.support.yard import FakeServers, Yard
from tiltyard.artifacts import checkpoint
from tiltyard.pipeline.deployments.specs import LONG_QUEUE
from tiltyard.pipeline.platform import Platform
from tiltyard.router.answer import Answer
from tiltyard.router.upstream import Route, Upstream
from tiltyard.server import __main__ as server_program
from tiltyard.server.engine import Candidate, Pulse
from tiltyard.server.spec import ServerSpec
from tiltyard.settings import Settings
from tiltyard.submission.runs import now

SLOTS, REPLY_SECONDS = 4, 1.0
CAPACITY = SLOTS / REPLY_SECONDS
LIMIT_SECONDS = 5  # short, so that a run is many times as long
LOAD_SECONDS, FLOOD_SECONDS, TASKS = 30, 15, 64


class PacedEngine:
    context_length, vocabulary_size, max_temperature, concurrency, reused_tokens = 2048, 10**6, 2, SLOTS, 0
    hardware = SimpleNamespace(gpu_counts={})

    def pulse(self):
        return Pulse(0, has_work=False, is_halted=False)

    async def generate(self, prompt_ids, sampling, listener=None, adapter=None):
        await asyncio.sleep(REPLY_SECONDS)
        return [Candidate("Hello", [1], -1.0, "stop")] * sampling.n

    async def run(self, work):
        return work()


class Outcome(NamedTuple):
    status: int | str
    seconds: float
    ended: float  # since the load began


async def offer(gateway, model, rate, seconds):
    """Open loop, with Poisson arrivals. A client leaves when its time is up."""
    arrivals, began = random.Random(0), time.perf_counter()

    async def ask(delay):
        await asyncio.sleep(delay)
        sent = time.perf_counter()
        try:
            async with asyncio.timeout(LIMIT_SECONDS), session.post(url, json=body) as answer:
                await answer.read()
            status = answer.status
            assert status != 429 or int(answer.headers["Retry-After"]) >= 1
        except TimeoutError:
            status = "timeout"
        return Outcome(status, time.perf_counter() - sent, time.perf_counter() - began)

    url, body = f"{gateway.url}/chat/completions", {"model": model, "messages": HELLO}
    headers = {"Authorization": f"Bearer {gateway.key}"}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        return await asyncio.gather(*(ask(arrivals.uniform(0, seconds)) for _ in range(round(rate * seconds))))


async def beside_tasks(server, load):
    """The load's outcomes, and how many replies the tasks got meanwhile. A task that fails ends the benchmark."""
    replies = 0

    async def task():
        nonlocal replies
        while True:
            await upstream.ask(Route("paced", now(), server), {"messages": HELLO}, Answer())
            replies += 1

    # With a task's usual time, as their queue is longer than the app's limit.
    upstream = Upstream(Settings().request_timeout_seconds, is_patient=True)
    async with aclosing(upstream), asyncio.TaskGroup() as group:
        tasks = [group.create_task(task()) for _ in range(TASKS)]
        outcomes = await load
        for each in tasks:
            each.cancel()
    return outcomes, replies


def milliseconds(outcomes, status):
    seconds = [each.seconds for each in outcomes if each.status == status]
    cuts = quantiles(seconds, n=100, method="inclusive")
    return " / ".join(f"{1000 * each:,.0f}" for each in (cuts[49], cuts[98], max(seconds)))


def report_overload(gateway, model):
    print("| Offered | Answered in time, of capacity | Outcomes | A 429, ms: p50 / p99 / max |\n|---|---|---|---|")
    for times in (1.5, 10):
        outcomes = uvloop.run(offer(gateway, model, times * CAPACITY, LOAD_SECONDS))
        # Only while the load lasts: the queue's remains would lift it above 100%.
        answered = sum(each.status == 200 and each.ended <= LOAD_SECONDS + REPLY_SECONDS for each in outcomes)
        share, statuses = answered / (CAPACITY * LOAD_SECONDS), Counter(each.status for each in outcomes)
        counts = f"{statuses.pop(200, 0)} answers, {statuses.pop(429, 0)} 429s, {statuses.pop('timeout', 0)} timeouts"
        assert not statuses, statuses
        print(f"| {times:g} times | {share:.1%} | {counts} | {milliseconds(outcomes, 429)} |")


def report_flood(gateway, model, server):
    def describe(outcomes):
        return f"{dict(Counter(each.status for each in outcomes))}, {milliseconds(outcomes, 200)} ms (p50 / p99 / max)"

    load = gateway, model, CAPACITY / 2, FLOOD_SECONDS
    print(f"An app at half the capacity, alone: {describe(uvloop.run(offer(*load)))}")
    outcomes, replies = uvloop.run(beside_tasks(server, offer(*load)))
    print(f"Beside {TASKS} patient clients, which got {replies} replies: {describe(outcomes)}")


def main():
    with ExitStack() as running:
        folder, port = Path(running.enter_context(tempfile.TemporaryDirectory())), free_port()
        platform = Platform(Settings(home=folder, memory_gb=20, folder_roots=[folder]))
        platform.db.migrate()
        platform.servers, yard = FakeServers(), Yard(platform, tiny_models.causal(folder / "model"))
        server = f"http://127.0.0.1:{port}"
        with patch("tiltyard.pipeline.deployments.deploy.await_completion", FakeServers.await_completion):
            model = live_at(yard, server)

        files = [checkpoint.add_file(platform.store, "paced", path, path.name) for path in yard.model.iterdir()]
        checkpoint.seal(platform.store, "paced", files, {})
        tuning = {"queue": LONG_QUEUE, "kernels": "plain"}
        spec = ServerSpec(name=model, store=platform.store.url, artifact="paced", tuning=tuning)
        (folder / "spec.json").write_text(spec.model_dump_json())
        options = [folder / "spec.json", "--port", str(port), "--scratch", folder / "scratch"]
        running.enter_context(process([sys.executable, "-m", "benchmarks.overload", *options], server))
        gateway = running.enter_context(GatewayProcess(platform, new_key(yard), request_timeout_seconds=LIMIT_SECONDS))
        until(lambda: httpx.get(f"{server}/ready", timeout=60, trust_env=False).is_success, 180)

        print(f"The server answers {CAPACITY:g} a second, and a request has {LIMIT_SECONDS} s")
        report_overload(gateway, model)
        report_flood(gateway, model, server)


if __name__ == "__main__":
    if sys.argv[1:]:  # the server's own arguments
        with patch("tiltyard.server.startup._load_engine", return_value=PacedEngine()):
            server_program.main()
    else:
        main()
