import uuid

import pytest

from tests.support.services import seaweedfs
from tiltyard.artifacts.location import open_store

BUCKET = "artifacts"
USERS = {
    "confined": [f"{action}:{BUCKET}/team/*" for action in ("Read", "Write", "List")],
    "reader": ["Read", "List"],
    "lister": ["List"],
}


@pytest.fixture(scope="package")
def s3_server(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs"), users=USERS) as server:
        yield server


@pytest.fixture
def folder_store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.fixture
def s3_store(s3_server, monkeypatch):
    """Opened as a pod opens it, from the environment."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (s3_server.environment | {"AWS_CONFIG_FILE": "/dev/null"}).items():
        monkeypatch.setenv(name, value)
    store = open_store(f"s3://{BUCKET}/team/{uuid.uuid4().hex}")
    store.prepare()
    return store


@pytest.fixture(params=["folder_store", "s3_store"])
def store(request):
    """Each kind of store in turn, prepared and empty."""
    store = request.getfixturevalue(request.param)
    store.prepare()
    return store
