import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tiltyard.measurement.client import ServerClient


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        with self.server.lock:
            self.server.bodies.append(body)
            number = len(self.server.bodies)
        reply = self.server.fault(number) or (200, healthy_answer(self.path, body))
        if reply == "hang up":
            return
        status, answer = reply
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


def healthy_answer(route, body):
    if route == "/info":
        return {"name": "m", "hardware": {"engine": "e", "processor": "p", "cores": 2, "gpu_counts": {"A100": 1}}}
    return {"input_tokens": body["input_tokens"], "output_tokens": body["output_tokens"], "candidates": 2}


class StandIn(ThreadingHTTPServer):
    """Answers as a model server would, unless `fault(request number)` returns a status and body. It may also wait."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.bodies = []
        self.lock = threading.Lock()
        self.fault = lambda number: None


@pytest.fixture
def server():
    with StandIn() as stand_in:
        threading.Thread(target=stand_in.serve_forever, args=(0.01,), daemon=True).start()
        yield stand_in
        stand_in.shutdown()


@pytest.fixture
def client(server):
    with ServerClient(server.endpoint, timeout=60) as opened:
        yield opened
