"""Serve a model's variants: `python -m tiltyard.server SPEC.json`."""

import argparse
import asyncio
import logging
import os
import signal
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import uvicorn
from fastapi import FastAPI
from prometheus_client import CollectorRegistry, start_http_server
from pydantic import ValidationError

from tiltyard import tracing
from tiltyard.errors import InputError, TiltyardError
from tiltyard.modeling.heap import keep_freed_memory
from tiltyard.server import ending
from tiltyard.server.http.app import AllVariants, create_app, set_roster
from tiltyard.server.metrics import Metrics
from tiltyard.server.roster import Roster
from tiltyard.server.spec import ServerSpec
from tiltyard.validation import explain

log = logging.getLogger("tiltyard.server")

# Longer than clients keep an idle connection, so that none sends a request on one that is being closed.
KEEP_ALIVE_SECONDS = 75


def main() -> NoReturn:
    # As process 1 of a container, a program without a handler ignores SIGTERM.
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop_signal, lambda *_: ending.succeed())
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    os.environ.update(TQDM_DISABLE="1", DO_NOT_TRACK="1")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    keep_freed_memory()
    options = _parse_arguments()
    ending.outcome_file = options.outcome
    tracing.start("tiltyard-server")
    ending.before_exit(tracing.flush)
    try:
        asyncio.run(_serve(_read_spec(options.spec), _listen(options), options))
    except Exception as error:
        ending.fail(error)
    ending.succeed()


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tiltyard.server", description="Serve a model.")
    parser.add_argument("spec", type=Path, help="a JSON file that holds a ServerSpec")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--metrics-port", type=int, help="a second port, which serves the metrics and no model")
    parser.add_argument("--fd", type=int, help="a listening socket inherited from the parent, instead of host and port")
    parser.add_argument(
        "--listen-when-ready", action="store_true", help="for a replica whose inherited socket shares its port"
    )
    scratch = Path(tempfile.gettempdir(), f"tiltyard-server-{os.getuid()}")
    parser.add_argument("--scratch", type=Path, default=scratch, help="where checkpoints are downloaded to")
    parser.add_argument("--outcome", type=Path, help="a file for the cause of a failure, as JSON")
    parser.add_argument("--heartbeat", type=Path, help="a file to touch every second, once it is ready")
    return parser.parse_args()


def _read_spec(path: Path) -> ServerSpec:
    try:
        return ServerSpec.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"{path} is not a server spec: {explain(error)}") from None


def _listen(options: argparse.Namespace) -> socket.socket:
    try:
        if options.fd is not None:
            return socket.socket(fileno=options.fd)
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        # Opened again from its descriptor, a socket knows that it is TCP, and asyncio then turns Nagle's delay off.
        return socket.socket(fileno=socket.create_server((options.host, options.port), family=family).detach())
    except (OSError, OverflowError) as error:
        place = f"{options.host}:{options.port}" if options.fd is None else f"descriptor {options.fd}"
        raise TiltyardError(f"cannot listen on {place}: {error}") from None


def _serve_metrics(app: FastAPI, host: str, port: int) -> None:
    (registry := CollectorRegistry()).register(AllVariants(app))
    try:
        start_http_server(port, host, registry)
    except (OSError, OverflowError) as error:
        raise TiltyardError(f"cannot listen on {host}:{port}: {error}") from None


async def _serve(spec: ServerSpec, listener: socket.socket, options: argparse.Namespace) -> None:
    metrics = Metrics()
    app = create_app(metrics)
    if options.metrics_port:
        _serve_metrics(app, options.host, options.metrics_port)
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=spec.tuning.drain_seconds,
    )
    serve = partial(uvicorn.Server(config).serve, [listener])
    serving = None if options.listen_when_ready else asyncio.create_task(serve())
    started = time.monotonic()
    log.info("loading %s, to serve on port %d", spec.name, listener.getsockname()[1])
    try:
        # A thread that ends takes its OpenMP team with it. While a second team lives, the model's is slower to wake.
        with ThreadPoolExecutor(1) as loader:
            roster = await asyncio.wrap_future(loader.submit(Roster, spec, options.scratch, metrics))
        await roster.prove()
    except Exception as error:
        # Exit from here: unwinding would let the HTTP server log after the cause.
        ending.fail(error)
    set_roster(app, roster)
    app.state.following = asyncio.create_task(roster.follow_store())
    app.state.beating = options.heartbeat and asyncio.create_task(_beat(options.heartbeat))
    log.info("ready after %.1f s", time.monotonic() - started)
    await (serving or serve())


async def _beat(file: Path) -> NoReturn:
    """Local replicas share a port, so no probe could tell which of them is hung."""
    while True:
        with suppress(OSError):
            file.touch()
        await asyncio.sleep(1)


if __name__ == "__main__":
    main()
