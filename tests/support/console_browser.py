"""The console's app in Chromium, with a stand-in for Airflow's login."""

from contextlib import contextmanager

from tests.support.browser import new_page
from tests.support.login import mounted
from tests.support.serving import served


@contextmanager
def console_page(app, user="owner", **context_options):
    """`page.goto("arena")` opens /tiltyard/arena. A script's error or a breach of the CSP fails the test."""
    with served(mounted(app)) as url, new_page(base_url=f"{url}/tiltyard/", **context_options) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.context.add_cookies([{"name": "_token", "value": user, "url": url}])
        yield page
    assert errors == []
