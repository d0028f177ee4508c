"""What the gateway adds to a chat, in front of a server that answers at once.

python -m benchmarks.gateway. The load, the server and the gateway share this machine's cores.
"""

import asyncio
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import quantiles
from unittest.mock import patch

import aiohttp
import httpx
import psutil
import uvloop

from tests.support import tiny_models
from tests.support.gateways import GatewayProcess, live_at, new_key
from tests.support.waiting import free_port, until
from tests.support.yard import FakeServers, Yard
from tiltyard.pipeline.platform import Platform
from tiltyard.records.gateway import keys
from tiltyard.settings import Settings

MESSAGES = [{"role": ("user", "assistant")[turn % 2], "content": "The quick brown fox. " * 10} for turn in range(9)]


@contextmanager
def process(command, url, **options):
    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as child:
        try:
            until(answers, 180)
            yield
        finally:
            child.kill()


class Load:
    def __init__(self, url, key, model):
        self._url, self._headers = f"{url}/chat/completions", {"Authorization": f"Bearer {key}"}
        self._body = {"model": model, "messages": MESSAGES}

    def run(self, work, **fields):
        """Returns the answers' seconds, the count of each status, and the seconds of it all."""
        seconds, statuses, data = [], Counter(), json.dumps(self._body | fields)

        async def main():
            headers = self._headers | {"Content-Type": "application/json"}
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:

                async def ask():
                    started = time.perf_counter()
                    try:
                        async with session.post(self._url, data=data) as answer:
                            await answer.read()
                        statuses[answer.status] += 1
                    except aiohttp.ClientError as error:
                        statuses[type(error).__name__] += 1
                    seconds.append(time.perf_counter() - started)

                await work(ask)

        started = time.perf_counter()
        uvloop.run(main())
        return seconds, statuses, time.perf_counter() - started


def at_rate(rate, seconds):
    async def work(ask):
        started = time.perf_counter()
        async with asyncio.TaskGroup() as requests:
            for number in range(rate * seconds):
                await asyncio.sleep(max(0, started + number / rate - time.perf_counter()))
                requests.create_task(ask())

    return work


def clients(count, seconds):
    async def work(ask):
        async def client(deadline):
            while time.perf_counter() < deadline:
                await ask()

        await asyncio.gather(*(client(time.perf_counter() + seconds) for _ in range(count)))

    return work


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as running:
        folder, port = Path(running.enter_context(tempfile.TemporaryDirectory())), free_port()
        server = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "tests.support.quick_server", str(port), '{"slow": 10.0}']
        running.enter_context(process(command, server))

        platform = Platform(Settings(home=folder, memory_gb=20, folder_roots=[folder]))
        platform.db.migrate()
        platform.servers, yard = FakeServers(), Yard(platform, tiny_models.causal(folder / "model"))
        with patch("tiltyard.pipeline.deployments.deploy.await_completion", FakeServers.await_completion):
            quick, slow = (live_at(yard, f"{server}/{name}") for name in ("quick", "slow"))
        gateway = running.enter_context(GatewayProcess(platform, new_key(yard, rate_limit=1e6)))

        ours = Load(gateway.url, gateway.key, quick)
        loads = {"Direct": Load(f"{server}/quick/v1", "", "quick"), "Tiltyard": ours}
        print(
            "| | Median at 100 a second, ms | 99th percentile, ms | Requests a second, 32 clients |\n|---|---|---|---|"
        )
        rates = {}
        for name, load in loads.items():
            load.run(clients(4, 3))
            seconds, steady, _ = load.run(at_rate(100, 20))
            _, busy, took = load.run(clients(32, 10))
            assert {*steady, *busy} == {200}, (name, steady, busy)
            cuts, rates[name] = quantiles(seconds, n=100), busy[200] / took
            print(f"| {name} | {1000 * cuts[49]:.2f} | {1000 * cuts[98]:.2f} | {rates[name]:,.0f} |")

        _, statuses, _ = ours.run(clients(1000, 5), model=slow, stream=True)
        peak = int(Path(f"/proc/{gateway.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
        print(f"1,000 open streams: {dict(statuses)}, with a peak of {peak:.0f} MB")
        _, statuses, _ = Load(gateway.url, new_key(yard, "usual", 50), quick).run(at_rate(500, 10))
        print(f"Ten times a key's limit: {dict(statuses)}")
        _, statuses, _ = ours.run(at_rate(2048, 10), model=slow)
        print(f"Ten times what it holds, to a model that takes 10 s: {dict(statuses)}")
        print(f"Its memory is then {psutil.Process(gateway.process.pid).memory_info().rss / 1e6:.0f} MB")
        gateway.stop()
        with platform.db.read() as db:
            print("Chats stored:", {key.name: key.requests for key in keys.find(db)})


if __name__ == "__main__":
    main()
