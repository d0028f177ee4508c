"""Schemathesis against the real app and a tiny model. Set TILTYARD_TEST_EXAMPLES for a longer search."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

EXAMPLES = int(os.environ.get("TILTYARD_TEST_EXAMPLES", 15))
# One valid body for each, since a short search may not come upon one.
ROUTES = {
    "/chat": {},
    "/v1/models/{name}:predict": {"instances": [{}]},
    "/profile": {"text": "Hello", "input_tokens": 1, "output_tokens": 1},
    "/v1/completions": {"prompt": "Hello"},
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hello"}]},
}


@pytest.fixture(scope="module")
def schema(serve):
    app = serve(generation_params={"max_output_tokens": 2, "best_of": 2, "max_input_tokens": 256}).app
    return schemathesis.openapi.from_asgi("/openapi.json", app)


def test_every_route_with_a_body_is_searched_and_the_others_answer(schema):
    paths = schema.raw_schema["paths"]
    assert {path for path in paths if "post" in paths[path]} == set(ROUTES)
    for path in paths.keys() - ROUTES:
        assert schema[path]["GET"].Case().call_and_validate().status_code == 200


@pytest.mark.parametrize("path", ROUTES)
def test_no_request_gets_a_5xx(schema, path):
    operation, statuses = schema[path]["POST"], set()

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode]), st.booleans())
    @example(operation.Case(body=ROUTES[path], path_parameters={"name": ""} if "{" in path else None), False)
    def send(case, misnamed):
        # A made-up model name is refused before the rest of the body matters.
        if not misnamed:
            case.path_parameters = {"name": "tiny_v1"} if case.path_parameters else case.path_parameters
            if isinstance(case.body, dict):
                case.body.pop("model", None)
        response = case.call(timeout=120)
        assert response.status_code < 500, response.text
        assert 'data: {"error"' not in response.text
        statuses.add(response.status_code)

    send()
    assert 200 in statuses


@pytest.mark.parametrize(
    ("body", "cause"),
    [("[" * 100_000, "recursion limit"), (r'{"memory": "\ud800"}', "not valid JSON")],
    ids=["deep", "surrogate"],
)
def test_what_a_schema_cannot_describe_is_refused(client, body, cause):
    response = client.post("/chat", content=body)
    assert response.status_code == 422 and cause in response.json()["error"]
