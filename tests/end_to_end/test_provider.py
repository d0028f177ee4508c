"""A provider's model through the command, the real scheduler and a gateway that started before it was named."""

from unittest.mock import patch

import httpx

from tests.support.gateways import HELLO
from tests.support.provider import KEY, KEY_VARIABLE, StandInProvider
from tiltyard.gateway.port import JUDGE_LOG


def test_it_is_submitted_scored_and_serves_an_app(tiltyard):
    settings, key = tiltyard.home / "tiltyard.toml", tiltyard("keys", "create", "hosted-app")["key"]
    before = settings.read_text() if settings.exists() else ""
    with StandInProvider().running() as provider:
        settings.write_text(f'{before}[providers.acme]\nbase_url = "{provider.url}/v1"\napi_key_env = "ACME_API_KEY"\n')
        try:
            record = tiltyard("submit", "--set", "provider=acme", "--set", "provider_model=4.1", "--set", "top_k=5")
            name = record["submission_id"]
            assert (record["family_friendly_status"], record["profiling_status"]) == ("success", "skipped")
            assert (record["provider_usage"]["requests"], record["deployment_id"]) == (5 + 4 + 2, None)
            assert record["warnings"] == ["it is asked without top_k, which its provider refuses"]
            with patch.dict(tiltyard.environment, {KEY_VARIABLE: ""}):  # as in another shell
                assert tiltyard("chat", name, "--message", "Hi")["model_output"] == "I am hosted"
            assert "84 tokens in and 36 out, in 12 requests" in tiltyard.api.get(f"/tiltyard/submissions/{name}").text

            gateway_url = tiltyard("up")["gateway_url"]
            url, headers = f"{gateway_url}/chat/completions", {"Authorization": f"Bearer {key}"}
            answer = httpx.post(url, json={"model": name, "messages": HELLO}, headers=headers, trust_env=False)
            assert answer.json()["choices"][0]["message"]["content"] == "I am hosted"
            chat_behind_the_guard(tiltyard, gateway_url, name)
            tiltyard("teardown", name)
            tiltyard.await_idle()
        finally:
            settings.write_text(before)
    assert tiltyard.files_with(KEY) == []


def chat_behind_the_guard(tiltyard, url, name):
    """The tiny judge has random weights, so its verdict may be either."""
    key = tiltyard("keys", "create", "kids-app", "--guard", "--models", name)["key"]
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=180) as app:
        assert app.post("/chat/completions", json={"model": "arena", "messages": HELLO}).status_code == 403
        answer = app.post("/chat/completions", json={"model": name, "messages": HELLO}).raise_for_status()
        [choice] = answer.json()["choices"]
        has_passed = choice["message"]["content"] == "I am hosted"
        assert choice["finish_reason"] == ("stop" if has_passed else "content_filter")
        [result] = app.post("/moderations", json={"input": "Hello"}).raise_for_status().json()["results"]
        assert result["flagged"] == any(result["categories"].values())
    assert (tiltyard.home / JUDGE_LOG).exists(), "the platform started the judge itself"
    # Or each later `up` and `doctor` would ask the judge.
    tiltyard.api.post("/tiltyard/api/keys/kids-app/revoke", json={}).raise_for_status()
