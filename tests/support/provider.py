"""A stand-in for a hosted API, which is as strict as OpenAI's and can be told to fail."""

import json
import uuid
from types import SimpleNamespace

from aiohttp import web

from tests.support.quick_server import USAGE, QuickServer
from tiltyard.submission.provider import Provider

KEY, KEY_VARIABLE = "sk-not-a-real-key", "ACME_API_KEY"
HOSTED = {"provider": "acme", "provider_model": "chat-1"}
_KNOWN = {
    *("model", "messages", "prompt", "n", "stream", "stream_options", "max_tokens", "max_completion_tokens"),
    *("temperature", "top_p", "stop", "seed", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
}


def refusal(status, message, headers=None, **more):
    return web.json_response({"error": {"message": message} | more}, status=status, headers=headers)


def stream(*events, done=True):
    lines = [f"data: {json.dumps(event)}\r\n\r\n" for event in events] + ["data: [DONE]\r\n\r\n"] * done
    return web.Response(text=": a comment\r\n\r\n" + "".join(lines), content_type="text/event-stream")


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}], "usage": None}


def whole(reason="stop", usage=USAGE, **message):
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": reason}
    return web.json_response({"model": "chat-1-2027", "choices": [choice], "usage": usage})


def skip_waits(monkeypatch):
    """Returns the list of the seconds that the router would have waited."""
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("tiltyard.router.upstream.asyncio", SimpleNamespace(sleep=sleep))
    return waits


class StandInProvider(QuickServer):
    def __init__(self):
        self.seen, self.next_answers = [], []
        self.rule = lambda body: None  # may give an answer in place of the usual one
        self.app = web.Application()
        self.app.router.add_post("/{path:.*}", self._respond)

    def add_to(self, yard, monkeypatch):
        """Also in the settings' file, for a gateway."""
        monkeypatch.setenv(KEY_VARIABLE, KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        url = f"{self.url}/{uuid.uuid4().hex}/v1"  # the router remembers an address, and a port may come again
        yard.configure(providers={"acme": Provider(base_url=url, api_key_env=KEY_VARIABLE)})
        table = f'[providers.acme]\nbase_url = "{url}"\napi_key_env = "{KEY_VARIABLE}"\n'
        (yard.platform.settings.home / "tiltyard.toml").write_text(table)

    async def _respond(self, request):
        self.seen.append(body := await request.json())
        if request.headers.get("Authorization") != f"Bearer {KEY}":
            return refusal(401, "Incorrect API key provided")
        if self.next_answers:
            return self.next_answers.pop(0)
        if (ruled := self.rule(body)) is not None:
            return ruled
        if unknown := sorted(body.keys() - _KNOWN):
            return refusal(400, f"Unrecognized request argument supplied: {unknown[0]}", param=None)
        if "stream_options" in body and not body["stream"]:
            return refusal(400, "stream_options may be set only with stream", param="stream_options")
        if request.path.endswith("/v1/completions"):
            text = {"choices": [{"index": 0, "text": " and so on", "finish_reason": "length"}], "usage": USAGE}
            return stream(text) if body["stream"] else web.json_response(text)
        if not body["stream"]:
            return whole(content="I am hosted")
        pieces = chunk(role="assistant", content=""), chunk(content="I am"), chunk(content=" hosted"), chunk("stop")
        return stream(*pieces, {"choices": [], "usage": USAGE})
