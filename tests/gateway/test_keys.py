import httpx
import pytest

from tests.support.databases import on_sqlite
from tests.support.gateways import new_key
from tests.support.waiting import free_port, until
from tiltyard.errors import InputError
from tiltyard.gateway.errors import Refusal
from tiltyard.gateway.http import access
from tiltyard.gateway.http.app import create_app
from tiltyard.records.gateway import keys


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_every_route_but_health_refuses_a_missing_wrong_or_revoked_key(yard, start_gateway):
    gateway, key = start_gateway(gateway_metrics_port=(metrics_port := free_port())), new_key(yard, "other")
    client = httpx.Client(base_url=gateway.url.removesuffix("/v1"), trust_env=False)
    assert client.get("/v1/models", headers=bearer(key)).is_success, "a new key works at once"
    with yard.platform.db.append() as db:
        keys.revoke(db, "other")
    until(lambda: client.get("/v1/models/a", headers=bearer(key)).status_code == 401)

    routes = {(route.method, route.resource.canonical) for route in create_app(None).router.routes()}
    for method, path in routes | {("GET", "/metrics"), ("OPTIONS", "/v1/models"), ("POST", "/v1/responses")}:
        for headers in ({}, bearer("ty-wrong"), bearer(key), {"Authorization": f"Basic {gateway.key}"}):
            assert client.request(method, path, headers=headers).status_code == (200 if "health" in path else 401)
    assert client.get("/metrics", headers=bearer(gateway.key)).status_code == 404
    metrics = httpx.get(f"http://127.0.0.1:{metrics_port}/metrics", trust_env=False).text
    assert 'tiltyard_gateway_requests_total{key="",route="/v1/feedback",status="401"} 4' in metrics


def test_only_a_hash_is_stored_and_a_name_is_free_again_once_revoked(yard):
    first = new_key(yard)
    with pytest.raises(InputError, match="revoke it first"):
        new_key(yard)
    with yard.platform.db.append() as db:
        assert first not in str(db.exec_driver_sql("SELECT * FROM gateway_keys").all())
        keys.revoke(db, "app")
    second = new_key(yard)
    with yard.platform.db.read() as db:
        assert list(keys.valid_by_hash(db)) == [keys.hash_of(second)]


@on_sqlite
def test_each_key_has_its_own_rate(yard, gateway, monkeypatch):
    slow = bearer(new_key(yard, "slow", rate_limit=0.001))
    first, second = (gateway.client.get("/models", headers=slow) for _ in range(2))
    assert (first.status_code, second.status_code, second.json()["error"]["code"]) == (200, 429, "rate_limit_exceeded")
    assert int(second.headers["Retry-After"]) > 800 and gateway.client.get("/models").is_success

    with yard.platform.db.read() as db:
        key = keys.get(db, "slow").model_copy(update={"rate_limit": 50})
    limits, taken = access.RateLimits(), 0
    for step in range(2001):
        monkeypatch.setattr(access.time, "monotonic", lambda step=step: step / 1000)
        try:
            limits.take(key)
            taken += 1
        except Refusal:
            continue
    monkeypatch.undo()
    assert taken in (149, 150), "a full bucket, and two seconds"


@on_sqlite
def test_a_browser_of_a_listed_origin_is_let_through(start_gateway):
    gateway = start_gateway(gateway_origins="https://app.example")

    def preflight(origin):
        asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-stainless-os"}
        return httpx.options(f"{gateway.url}/chat/completions", headers=asked | {"Origin": origin}, trust_env=False)

    listed, other = preflight("https://app.example"), preflight("https://other.example")
    assert (listed.status_code, listed.headers["Access-Control-Allow-Headers"]) == (204, "x-stainless-os")
    assert other.status_code == 401 and "Access-Control-Allow-Origin" not in other.headers
    refusal = gateway.client.get("/absent", headers={"Origin": "https://app.example"})
    assert refusal.headers["Access-Control-Allow-Origin"] == "https://app.example"
