"""What the metrics' port says, as models come, sleep and go."""

import httpx
import pytest

from tests.support.databases import on_sqlite
from tests.support.gateways import live_at
from tests.support.waiting import free_port, until
from tiltyard.records import deployments, submissions, tables

pytestmark = on_sqlite


@pytest.fixture
def watched(start_gateway):
    def start(**settings):
        gateway = start_gateway(gateway_metrics_port=(port := free_port()), **settings)
        return gateway, lambda path="metrics": httpx.get(f"http://127.0.0.1:{port}/{path}", trust_env=False)

    return start


def change(yard, submission_id, **values):
    with yard.platform.db.write() as db:
        deployments.change(db, name := submissions.get(db, submission_id).deployment_id, **values)
    return name


def test_tokens_and_first_tokens_are_counted_until_the_model_goes(yard, models, watched):
    (gateway, get), name = watched(), models[0]
    for streams in (False, True):
        gateway.chat(name, stream=streams).raise_for_status()
    until(lambda: f'tiltyard_gateway_tokens_total{{key="app",submission="{name}",type="output"}} 6.0' in get().text)
    assert f'tiltyard_gateway_tokens_total{{key="app",submission="{name}",type="input"}} 14.0' in get().text
    assert f'tiltyard_gateway_first_token_seconds_count{{submission="{name}"}} 1.0' in get().text
    with yard.platform.db.write() as db:
        db.execute(tables.submissions.update().filter_by(submission_id=name).values(status="inactive"))
    until(lambda: f'submission="{name}"' not in get().text)
    assert f'submission="{models[1]}"' in get().text


def test_a_model_at_zero_is_reported_and_only_single_replicas_are_listed_for_scraping(yard, server, watched):
    idle, single, _ = (live_at(yard, f"{server.url}/a", replicas) for replicas in (1, 1, 2))
    name = change(yard, idle, serving="idle", endpoint=None, replicas=0, ready_replicas=0, wanted_replicas=1)
    change(yard, single, endpoint="http://127.0.0.1:1234")
    _, get = watched()
    assert {
        f'tiltyard_deployment_state{{deployment="{name}",state="idle"}} 1.0',
        f'tiltyard_deployment_state{{deployment="{name}",state="running"}} 0.0',
        f'tiltyard_deployment_ready_replicas{{deployment="{name}"}} 0.0',
        f'tiltyard_deployment_wanted_replicas{{deployment="{name}"}} 1.0',
        f'tiltyard_deployment_replica_shortage{{deployment="{name}"}} 1.0',
        f'tiltyard_submission_info{{deployment="{name}",submission="{idle}"}} 1.0',
    } <= set(get().text.splitlines())
    assert get("servers").json() == [{"targets": ["127.0.0.1:1234"]}]


def test_a_gateway_with_an_old_copy_of_the_records_reports_no_replicas(models, watched):
    _, get = watched(constants={"metrics.FRESH_SECONDS": 0})
    assert "tiltyard_gateway_table_age_seconds" in get().text and "tiltyard_deployment" not in get().text
