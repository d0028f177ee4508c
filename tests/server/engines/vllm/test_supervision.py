"""The server's own process, with vLLM under it."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Queue

import httpx
import pytest

from tests.support.waiting import until
from tiltyard.errors import TiltyardError
from tiltyard.server.engines.vllm.process import VllmProcess


@pytest.fixture
def running(make_spec, stand_in, tmp_path):
    @contextmanager
    def run():
        (tmp_path / "spec.json").write_text(
            make_spec(engine="vllm", tuning={"drain_seconds": 1}, vllm_command=stand_in.command).model_dump_json()
        )
        with socket.create_server(("127.0.0.1", 0)) as listener, (tmp_path / "log").open("w") as log:
            url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
            command = [sys.executable, "-m", "tiltyard.server", tmp_path / "spec.json", "--fd", str(fd)]
            server = subprocess.Popen(command, pass_fds=[fd], stdout=log, stderr=log)
        try:
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield server, client
        finally:
            server.kill()
            server.wait(30)

    return run


def last_line(tmp_path):
    return (tmp_path / "log").read_text().splitlines()[-1]


def test_a_vllm_that_cannot_start_ends_the_server_with_the_root_cause(running, stand_in, tmp_path):
    stand_in.behave(fault="no start")
    with running() as (server, _):
        assert server.wait(180) == 1
    assert last_line(tmp_path) == "error: vLLM exited with status 1: OutOfMemoryError: CUDA out of memory."
    assert "See root cause above" in (tmp_path / "log").read_text()
    until(lambda: not stand_in.survivors(), 5)


def test_a_vllm_that_dies_mid_request_ends_the_server_with_the_root_cause(running, stand_in, tmp_path):
    with running() as (server, client):
        until(lambda: client.get("/ready").is_success, 180)
        stand_in.behave(fault="crash")
        with suppress(httpx.TransportError):
            assert client.post("/chat", json={}).status_code == 500
        assert server.wait(30) == 1
    assert last_line(tmp_path) == "error: vLLM exited with status 0: OutOfMemoryError: CUDA out of memory."
    until(lambda: not stand_in.survivors(), 5)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_busy_vllm_that_ignores_sigterm_does_not_outlive_the_server(running, stand_in, ending, status):
    with ThreadPoolExecutor(1) as pool, running() as (server, client):
        until(lambda: client.get("/ready").is_success, 180)
        stand_in.behave(fault="hang")
        pool.submit(client.post, "/v1/completions", json={"prompt": [7]})
        until(lambda: stand_in.read("body")["prompt"] == [7])
        assert len(stand_in.survivors()) == 2
        server.send_signal(ending)
        assert server.wait(30) == status
        until(lambda: not stand_in.survivors(), 5)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("kill -9 $$", "vLLM was killed by SIGKILL, perhaps for lack of memory"),
        ("printf 'cannot load libcuda \\377'; exit 127", "vLLM exited with status 127: cannot load libcuda \ufffd"),
        ("kill -ALRM $$", "vLLM was ended by signal 14: no output"),
    ],
)
def test_an_end_without_a_traceback_is_described(script, cause):
    deaths = Queue()
    VllmProcess(deaths.put).start(["/bin/sh", "-c", script], os.environ)
    assert str(deaths.get(timeout=30)) == cause


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(TiltyardError, match=r"cannot run .*/absent: No such file.* set vllm_command"):
        VllmProcess(print).start([str(tmp_path / "absent")], {})
