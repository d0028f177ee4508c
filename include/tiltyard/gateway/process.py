"""Runs the gateway until SIGTERM, and then lets the open chats finish."""

import asyncio
import logging
import os
import resource
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import NoReturn

import uvloop
from aiohttp import web

from tiltyard import tracing
from tiltyard.errors import TiltyardError
from tiltyard.gateway.http.app import create_app, create_metrics_app
from tiltyard.gateway.http.room import PLACES
from tiltyard.gateway.state import Gateway
from tiltyard.server.spec import DRAIN_SECONDS
from tiltyard.settings import Settings

log = logging.getLogger(__name__)

# For a connection's next headers, whether it is idle or stalls. A load balancer, which often waits 60 s, closes first.
HEADERS_SECONDS = 75


def run(settings: Settings, host: str, port: int) -> NoReturn:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # Each chat holds two sockets, and a shell's usual limit is 1,024 files or fewer.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 32 * PLACES)), hard))
    sys.setswitchinterval(0.0005)  # how long a thread that writes a batch may keep a chat waiting
    tracing.start("tiltyard-gateway")
    uvloop.run(_serve(settings, host, port))
    tracing.flush()
    os._exit(0)  # a thread may still wait for a database that is gone


async def _serve(settings: Settings, host: str, port: int) -> None:
    gateway, stopping = Gateway(settings), asyncio.Event()
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stopping.set)
    new_runner = partial(web.AppRunner, access_log=None, keepalive_timeout=HEADERS_SECONDS)
    runner = new_runner(create_app(gateway), handler_cancellation=True, shutdown_timeout=DRAIN_SECONDS)
    try:
        await _listen(runner, host, port, "gateway_port")
        if metrics_port := settings.gateway_metrics_port:
            await _listen(new_runner(create_metrics_app(gateway)), host, metrics_port, "gateway_metrics_port")
        log.info("the gateway is at http://%s:%d/v1", host, port)
        await stopping.wait()
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, port: int, setting: str) -> None:
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=PLACES).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise TiltyardError(f"cannot listen on {host}:{port} ({cause}); set TILTYARD_{setting.upper()}") from None
