"""The manual's curl examples, held to the routes and bodies of the API and of the gateway."""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

import jsonschema
import pytest
from fastapi import FastAPI

from tiltyard.console.api.app import add_routes, api_routers
from tiltyard.gateway.http.bodies import GatewayChat, GatewayCompletion
from tiltyard.gateway.http.feedback import FeedbackBody
from tiltyard.gateway.http.moderations import ModerationBody
from tiltyard.submission.request import edit_request, parse_request

DOCS = Path(__file__).parents[1] / "docs"
GATEWAY_BODIES = {
    "/chat/completions": GatewayChat,
    "/completions": GatewayCompletion,
    "/moderations": ModerationBody,
    "/feedback": FeedbackBody,
}
# The OpenAPI document gives these bodies as any object.
REQUEST_READERS = {
    "/api/check": parse_request,
    "/api/forecast": parse_request,
    "/api/models/submit": parse_request,
    "/api/models/submit_blend": lambda body: parse_request({"submission_type": "blend"} | body),
    "/api/models/{submission_id}/resubmit": lambda body: edit_request(parse_request({"model_repo": "a/b"}), body),
}


class Example(NamedTuple):
    method: str
    path: str
    query: dict
    body: dict | None


def examples(address):
    """All but those that show an error, whose bodies may be wrong on purpose."""
    manual = "\n".join(page.read_text() for page in sorted(DOCS.glob("*.md")))
    blocks = re.finditer(r'```sh\n(curl [^`]*)```(?!\n\n```\w+\n\{\s*"error")', manual)
    for words in (shlex.split(block[1].replace("\\\n", "")) for block in blocks):
        for url in (urlsplit(word.removeprefix(address)) for word in words if word.startswith(address)):
            body = json.loads(words[words.index("--json") + 1]) if "--json" in words else None
            method = "post" if {"--json", "--data-binary", "POST"} & set(words) else "get"
            yield pytest.param(Example(method, url.path, parse_qs(url.query), body), id=f"{method} {url.path}")


@pytest.fixture(scope="module")
def document():
    app = FastAPI()
    for router in api_routers():
        add_routes(app, router)
    return app.openapi()


def route_of(document, method, path):
    found = [
        route
        for route, methods in document["paths"].items()
        if method in methods and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", route), f"/api{path}")
    ]
    assert found, f"the API has no {method} {path}"
    return found[0]


@pytest.mark.parametrize("example", list(examples("$API")))
def test_an_example_fits_its_route_of_the_api(document, example):
    route = route_of(document, example.method, example.path)
    operation = document["paths"][route][example.method]
    assert set(example.query) <= {each["name"] for each in operation.get("parameters", [])}
    described = operation.get("requestBody", {}).get("content", {}).get("application/json")
    assert (example.body is None) == (described is None)
    if route in REQUEST_READERS:
        REQUEST_READERS[route](example.body)
    elif described:
        jsonschema.validate(example.body, described["schema"] | {"components": document["components"]})


@pytest.mark.parametrize("example", [each for each in examples("$GATEWAY") if each.values[0].body])
def test_an_example_fits_its_route_of_the_gateway(example):
    GATEWAY_BODIES[example.path].model_validate(example.body)


def test_the_manual_names_every_route_of_the_api(document):
    pages = "\n".join(page.read_text() for page in DOCS.glob("api*.md"))
    named = {(method.lower(), f"/{path}") for method, path in re.findall(r"`(GET|POST) (\w[^`]*)`", pages)}
    shown = named | {each.values[0][:2] for each in examples("$API")}
    covered = {(method, route_of(document, method, path)) for method, path in shown - {("get", "/openapi.json")}}
    assert covered == {(method, route) for route, methods in document["paths"].items() for method in methods}


def test_every_route_of_the_gateway_that_takes_a_body_has_an_example():
    assert {each.values[0].path for each in examples("$GATEWAY") if each.values[0].body} == set(GATEWAY_BODIES)
