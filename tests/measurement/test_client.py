import socket
import threading

import pytest

from tiltyard.errors import RequestFailed
from tiltyard.measurement.client import ServerClient
from tiltyard.submission.scores.measurements import Workload


def test_the_hardware_is_read(client):
    assert client.hardware().gpu_counts == {"A100": 1}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((503, {"detail": "still\nloading"}), "answered 503: still loading$"),
        ((422, {"detail": [{"input": "private"}]}), "answered 422$"),
        ((502, b"<html>"), "answered 502$"),
        ((200, b"<html>"), "malformed"),
        ((200, {}), "malformed"),
        ("hang up", "connection to the server broke"),
    ],
)
def test_a_failure_names_its_cause(server, client, fault, cause):
    server.fault = lambda number: fault
    with pytest.raises(RequestFailed, match=cause):
        client.hardware()


def test_a_silent_server_times_out(server):
    finished = threading.Event()
    server.fault = lambda number: finished.wait(30) and "hang up"
    with ServerClient(server.endpoint, 0.1) as client, pytest.raises(RequestFailed, match=r"within 0\.1 s"):
        client.hardware()
    finished.set()


def test_a_closed_port_fails_and_proxy_settings_are_ignored(server, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        with ServerClient(closed, 5) as client, pytest.raises(RequestFailed, match="cannot connect"):
            client.hardware()
        monkeypatch.setenv("http_proxy", closed)
        monkeypatch.setenv("no_proxy", "")
        with ServerClient(server.endpoint, 30) as client:
            assert client.hardware().cores == 2


def test_a_profile_of_other_lengths_fails(server, client):
    server.fault = lambda number: (200, {"input_tokens": 8, "output_tokens": 3, "candidates": 2})
    with pytest.raises(RequestFailed, match="8 tokens in and 3 out, not 8 and 4"):
        client.profile("text", Workload(input_tokens=8, output_tokens=4, best_of=2))
