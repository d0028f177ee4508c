"""A loopback stand-in for a judging model's OpenAI-compatible API."""

import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


def completion(text, finish_reason="stop", **choice):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish_reason, **choice}]})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        case = self.server.read(body["messages"][-1]["content"])
        self.server.seen.append({"path": self.path, "key": self.headers["Authorization"], "case": case, **body})
        status, text, *headers = self.server.answer(case)
        with suppress(ConnectionError):
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(answer, monkeypatch, read=json.loads):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen, server.answer, server.read = f"http://127.0.0.1:{server.server_port}", [], answer, read
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
