import gc
import json
import logging
import os
import shutil
from pathlib import Path

import pytest

from tests.support import services, tiny_models

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

# No test may find the developer's own platform, cloud account, cluster or collector.
_FOREIGN = ("TILTYARD_", "AIRFLOW", "OTEL_")
for name in [name for name in os.environ if name.startswith(_FOREIGN) and "_TEST_" not in name]:
    del os.environ[name]
os.environ.pop("KUBECONFIG", None)
os.environ.update(AWS_EC2_METADATA_DISABLED="true", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
os.environ.update(LANGSMITH_TRACING_V2="false")
# As the platform sets it. With OpenMP's default, torch is many times slower beside other busy processes.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# Among the objects of torch, transformers and Airflow, searching for garbage would take a sixth of the tests' time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()
    logging.getLogger().setLevel(logging.WARNING)  # importing Airflow lowers it


@pytest.fixture(scope="session")
def shared_file():
    def find(name):
        if not (SHARED_DATA / name).exists():
            pytest.skip(f"{name} is not in {SHARED_DATA}")
        return SHARED_DATA / name

    return find


@pytest.fixture(scope="session")
def published(shared_file):
    """Five published Chaiverse pages, each with `record` and `stress_rounds`."""
    return json.loads(shared_file("chaiverse-records.json").read_text())


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny_models.causal(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture(scope="session")
def tiny_adapter(tmp_path_factory, tiny_model):
    return tiny_models.adapter(tmp_path_factory.mktemp("models") / "tiny-adapter", tiny_model)


@pytest.fixture(scope="session")
def tiny_dora(tmp_path_factory, tiny_model):
    return tiny_models.adapter(tmp_path_factory.mktemp("models") / "tiny-dora", tiny_model, use_dora=True)


@pytest.fixture(scope="session")
def tiny_reward(tmp_path_factory):
    return tiny_models.classifier(tmp_path_factory.mktemp("models") / "tiny-reward")


@pytest.fixture(scope="session")
def tiny_judge(tmp_path_factory):
    labels = ["contradiction", "neutral", "entailment"]
    return tiny_models.classifier(tmp_path_factory.mktemp("models") / "tiny-judge", "bert", labels)


@pytest.fixture(scope="session")
def vocabulary():
    from tiltyard.modeling.vocabulary import Vocabulary

    return Vocabulary(tiny_models.tokenizer())


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    with services.postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


def migrated(url):
    from tiltyard.records.database import Database

    (opened := Database(url)).migrate()
    opened.engine.dispose()
    return opened.url.database


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    return migrated(f"sqlite:///{tmp_path_factory.mktemp('template') / 'records.db'}")


@pytest.fixture(scope="session")
def postgres_template(postgres_server):
    with postgres_server.database() as url:
        yield migrated(url)


@pytest.fixture
def postgres_address(postgres_server):
    """Where `database_url` reaches PostgreSQL. The records' tests put PgBouncer there."""
    return postgres_server.address


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """Each kind of database in turn. It is empty, or for `database` a copy of a migrated one, which is quicker."""
    is_copied = "database" in request.fixturenames
    if request.param == "sqlite":
        if is_copied:
            shutil.copyfile(request.getfixturevalue("sqlite_template"), tmp_path / "records.db")
        yield f"sqlite:///{tmp_path / 'records.db'}"
    else:
        template = request.getfixturevalue("postgres_template") if is_copied else "template1"
        with (server := request.getfixturevalue("postgres_server")).database(template) as url:
            yield url.replace(server.address, request.getfixturevalue("postgres_address"))


@pytest.fixture
def database(database_url):
    from tiltyard.records.database import Database

    opened = Database(database_url)
    opened.migrate()
    yield opened
    opened.engine.dispose()


@pytest.fixture
def provider(yard, monkeypatch):
    from tests.support.provider import StandInProvider

    with StandInProvider().running() as running:
        running.add_to(yard, monkeypatch)
        yield running


@pytest.fixture
def yard(tmp_path, database, database_url, tiny_model, monkeypatch):
    from tests.support.yard import FakeServers, Yard
    from tiltyard.pipeline.platform import Platform
    from tiltyard.settings import Settings

    settings = {"database_url": database_url, "reconcile_grace_seconds": 0, "memory_gb": 20, "folder_roots": ["/"]}
    platform = Platform(Settings(home=tmp_path, **settings))
    platform.db, platform.servers = database, FakeServers()
    monkeypatch.setattr("tiltyard.pipeline.deployments.deploy.await_completion", FakeServers.await_completion)
    monkeypatch.setattr("tiltyard.pipeline.deployments.revive.refused_variants", lambda _: platform.servers.refused)
    return Yard(platform, tiny_model)
