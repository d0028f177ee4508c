"""The console's app in Chromium, with a stand-in for Airflow's login."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.support.browser import new_page
from tests.support.login import mounted
from tests.support.waiting import until


@contextmanager
def console_page(app, user="owner", **context_options):
    """`page.goto("arena")` opens /tiltyard/arena. A script's error or a breach of the CSP fails the test."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(mounted(app), log_config=None, timeout_graceful_shutdown=2))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            until(lambda: server.started)
            with new_page(base_url=f"{url}/tiltyard/", **context_options) as page:
                errors = []
                page.on("pageerror", lambda error: errors.append(error))
                page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
                page.context.add_cookies([{"name": "_token", "value": user, "url": url}])
                yield page
            assert errors == []
        finally:
            server.should_exit = True
            thread.join(30)
