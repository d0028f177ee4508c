import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.services import KEPT_KERNELS
from tests.support.waiting import free_port

SERVER = [sys.executable, "-m", "tiltyard.server"]


def wait_for(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def last_line_of_failure(*arguments):
    done = subprocess.run([*SERVER, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=120)
    assert done.returncode == 1
    return done.stdout.decode().splitlines()[-1]


def test_serves_on_an_inherited_socket_and_drains_when_stopped(make_spec, tmp_path):
    (tmp_path / "spec.json").write_text(make_spec(tuning=KEPT_KERNELS).model_dump_json())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = ["--fd", str(fd), "--metrics-port", str(metrics_port := free_port())]
        process = subprocess.Popen([*SERVER, tmp_path / "spec.json", *options], pass_fds=[fd])
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client, ThreadPoolExecutor(8) as pool:
        try:
            wait_for(lambda: client.get("/ready").status_code == 200, process)
            assert client.post("/chat", json={}).json()["model_name"] == "tiny_v1"
            # The metrics' port runs no chat, whatever it is asked.
            assert "model_name" not in client.post(f"http://127.0.0.1:{metrics_port}/chat", json={}).text
            counted = client.get(f"http://127.0.0.1:{metrics_port}/metrics").text
            assert 'tiltyard_requests_total{route="/chat",status="200"} 1.0' in counted
            body = {"prompt": "a", "n": 8, "max_tokens": 60, "ignore_eos": True}
            requests = [pool.submit(client.post, "/v1/completions", json=body) for _ in range(8)]

            def all_arrived():
                answered = sum(request.done() for request in requests)
                return f"tiltyard_requests_in_flight {8 - answered}.0" in client.get("/metrics").text

            wait_for(all_arrived, process)
            process.terminate()
            assert process.wait(60) == 0
            assert [request.result(30).status_code for request in requests] == [200] * 8
        finally:
            process.kill()
            process.wait(30)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"artifact": "absent"}, "artifact absent is missing"),
        ({"engine": "vllm", "generation_params": {"temperature": 3}}, "vLLM takes no temperature above 2"),
    ],
)
def test_a_spec_that_cannot_be_served_ends_with_its_cause(make_spec, tmp_path, fields, cause):
    (tmp_path / "spec.json").write_text(make_spec(**fields).model_dump_json())
    assert last_line_of_failure(tmp_path / "spec.json", "--port", "0").startswith(f"error: {cause}")


def test_a_bad_spec_or_a_taken_port_ends_with_its_cause(make_spec, tmp_path):
    spec = tmp_path / "spec.json"
    assert last_line_of_failure(spec).startswith("error: cannot read")
    spec.write_text("{}")
    assert "name: is required" in last_line_of_failure(spec)
    spec.write_text(make_spec().model_dump_json())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert last_line_of_failure(spec, "--port", str(taken.getsockname()[1])).startswith("error: cannot listen on")


def test_the_app_and_the_prompt_import_nothing_heavy():
    heavy = "{'torch', 'transformers', 'airflow', 'tiltyard.records', 'tiltyard.settings'}"
    script = f"import sys, tiltyard.server.__main__; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).strip() == "[]"
