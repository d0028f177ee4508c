"""Running platforms to try faults on."""

import json
import secrets
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.faults.trial import Trials
from tests.support.installation import Installation
from tiltyard.records.database import Database


@contextmanager
def on_one_machine(home, models, **settings):
    """SQLite and a folder, all in the home."""
    tiltyard = _installation(home, settings)
    with _running(tiltyard, f"sqlite:///{home / 'records.db'}"):
        yield Trials(tiltyard, models, stored=tiltyard.stored_files)


@contextmanager
def on_services(home, models, outside, **settings):
    """A new database in PostgreSQL and a new bucket in S3, reached with secrets that must show up nowhere."""
    s3, bucket, hub_token = outside["s3"], f"models-{uuid.uuid4().hex[:8]}", f"hf_{secrets.token_hex(16)}"
    s3.client().create_bucket(Bucket=bucket)
    store = {"conn_type": "aws", "login": s3.access_key, "password": s3.secret_key}
    place = {"endpoint_url": s3.endpoint, "region_name": "us-east-1"}

    def stored():
        return sorted(item["Key"] for item in s3.client().list_objects_v2(Bucket=bucket).get("Contents", []))

    with outside["database"].database() as url:
        tiltyard = _installation(home, settings | {"database_url": url})
        tiltyard.environment |= {
            "AIRFLOW_CONN_TILTYARD_S3": json.dumps(store | {"extra": place}),
            "AIRFLOW_CONN_TILTYARD_HUGGINGFACE": json.dumps({"conn_type": "generic", "password": hub_token}),
        }
        with tiltyard.configured(artifact_store=f"s3://{bucket}"), _running(tiltyard, url):
            hidden = [hub_token, s3.secret_key, tiltyard.records.url.password]
            yield Trials(tiltyard, models, stored, hidden)


def _installation(home, settings):
    notices = {"path": str(home / "notices.jsonl"), "message": "{{ notice.kind }}: {{ notice.text }}"}
    tiltyard = Installation(
        home,
        memory_gb=40,
        reconcile_minutes=0,
        reconcile_grace_seconds=0,
        sweep_schedule="",
        notifier="tests.support.notifier.FileNotifier",
        notifier_arguments=json.dumps(notices),
        **settings,
    )
    tiltyard.environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    return tiltyard


@contextmanager
def _running(tiltyard, database_url):
    tiltyard.records = Database(database_url)
    try:
        tiltyard("up")
        yield
    finally:
        tiltyard("down")
        tiltyard.records.engine.dispose()
