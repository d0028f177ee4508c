import json
import secrets
from pathlib import Path

import pytest

from tests.faults.trial import Trials
from tests.support import services
from tests.support.installation import Installation
from tiltyard.records.database import Database


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """Servers of these tests' own, since they stop them."""
    folder = tmp_path_factory.mktemp("outside")
    with services.postgres(folder / "postgres") as postgres, services.seaweedfs(folder / "s3") as s3:
        s3.client().create_bucket(Bucket="models")
        yield postgres, s3


@pytest.fixture(scope="module")
def trials(tmp_path_factory, outside):
    (postgres, s3), home = outside, tmp_path_factory.mktemp("home")
    tiltyard = Installation(
        home,
        database_url=postgres.url,
        memory_gb=40,
        reconcile_minutes=0,
        reconcile_grace_seconds=0,
        sweep_schedule="",
        notifier="tests.support.notifier.FileNotifier",
        notifier_arguments=json.dumps(
            {"path": str(home / "notices.jsonl"), "message": "{{ notice.kind }}: {{ notice.text }}"}
        ),
    )
    hub_token = f"hf_{secrets.token_hex(16)}"
    store = {"conn_type": "aws", "login": s3.access_key, "password": s3.secret_key}
    tiltyard.environment |= {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "AIRFLOW_CONN_TILTYARD_S3": json.dumps(
            store | {"extra": {"endpoint_url": s3.endpoint, "region_name": "us-east-1"}}
        ),
        "AIRFLOW_CONN_TILTYARD_HUGGINGFACE": json.dumps({"conn_type": "generic", "password": hub_token}),
    }
    tiltyard.secrets = [hub_token, s3.secret_key, postgres.url.split(":")[2].partition("@")[0]]
    tiltyard.records = Database(postgres.url)
    tiltyard.stored = lambda: sorted(
        item["Key"] for item in s3.client().list_objects_v2(Bucket="models").get("Contents", [])
    )
    try:
        with tiltyard.configured(artifact_store="s3://models"):
            tiltyard.records.migrate()
            tiltyard("up")
            # Left paused: the runs that they gather would only compete for the processors.
            for name in ("profiling", "family_friendly", "battles"):
                tiltyard.api.patch(f"/api/v2/dags/tiltyard_{name}", json={"is_paused": True}).raise_for_status()
            yield Trials(tiltyard, tmp_path_factory.mktemp("models"))
    finally:
        tiltyard("down")
        tiltyard.records.engine.dispose()
