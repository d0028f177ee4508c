"""A hub on loopback that serves one folder, and fails on demand."""

import hashlib
import json
import math
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from huggingface_hub import constants

REPO = "owner/model"
COMMIT = "c0ffee00" * 5


@dataclass
class Hub:
    folder: Path
    api_fault: tuple[int, str] | None = None  # status and X-Error-Code
    file_fault: tuple[int, str] | None = None
    faults_left: float = math.inf
    fault_headers: dict[str, str] = field(default_factory=dict)
    honours_ranges: bool = True
    is_private: bool = False
    authorizations: set[str | None] = field(default_factory=set)
    bytes_sent: int = 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        hub.authorizations.add(self.headers["Authorization"])
        is_api = self.path.startswith("/api/")
        if (fault := hub.api_fault if is_api else hub.file_fault) and hub.faults_left:
            hub.faults_left -= 1
            return self.answer(fault[0], b"", {"X-Error-Code": fault[1]} | hub.fault_headers)
        if is_api:
            siblings = [{"rfilename": path.name} for path in hub.folder.iterdir()]
            info = {"id": REPO, "sha": COMMIT, "siblings": siblings, "private": hub.is_private}
            return self.answer(200, json.dumps(info).encode(), {})
        place, _, name = self.path.rpartition("/")
        if place != f"/{REPO}/resolve/{COMMIT}":
            return self.answer(404, b"", {})
        content = (hub.folder / name).read_bytes()
        if not (self.headers["Range"] and hub.honours_ranges):
            return self.answer(200, content, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": COMMIT})
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        return self.answer(206, part, {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}"})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.hub.bytes_sent += len(body)
            with suppress(ConnectionError):
                self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = Hub(folder)
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()
