import uuid

import pytest
from fastapi.testclient import TestClient

from tiltyard.artifacts import checkpoint
from tiltyard.artifacts.location import open_store
from tiltyard.server.http.app import create_app
from tiltyard.server.metrics import Metrics
from tiltyard.server.roster import Roster
from tiltyard.server.spec import ServerSpec


@pytest.fixture(scope="session")
def make_spec(tmp_path_factory, tiny_model, tiny_reward):
    """Specs over a store with the artifacts `model` and `reward`."""
    store = open_store(str(tmp_path_factory.mktemp("store")))
    for artifact, folder in (("model", tiny_model), ("reward", tiny_reward)):
        files = [checkpoint.add_file(store, artifact, path, path.name) for path in folder.iterdir()]
        checkpoint.seal(store, artifact, files, {})
    defaults = {"name": "tiny_v1", "store": store.url, "artifact": "model"}
    params = {"max_input_tokens": 1024, "max_output_tokens": 8, "best_of": 8}
    return lambda **fields: ServerSpec(**defaults | {"generation_params": params} | fields)


@pytest.fixture(scope="session")
def serve(make_spec, tmp_path_factory):
    def client(**fields):
        metrics = Metrics()
        roster = Roster(make_spec(**fields), tmp_path_factory.mktemp("scratch"), metrics)
        return TestClient(create_app(metrics, roster))

    return client


@pytest.fixture(scope="session")
def serve_folder(serve, make_spec):
    """Under its own chat template, with one candidate."""

    def client(folder, generation_params=(), **fields):
        store, name = open_store(make_spec().store), uuid.uuid4().hex
        checkpoint.seal(
            store, name, [checkpoint.add_file(store, name, path, path.name) for path in folder.iterdir()], {}
        )
        params = {"stopping_words": [], "max_output_tokens": 16} | dict(generation_params)
        return serve(artifact=name, generation_params=params, **{"formatter": {"chat_template_enabled": True}} | fields)

    return client


@pytest.fixture(scope="session")
def client(serve):
    return serve()
