"""Models that the router reaches without a connection."""

from tests.support.quick_server import USAGE
from tiltyard.router.upstream import Upstream


def reply_with(monkeypatch, write, **fields):
    """`await write(route, body, say)` gives each whole reply. `await say(piece)` streams, if a stream was asked for."""

    async def ask(upstream, route, body, answer):
        async def say(piece):
            if answer.listener:
                await answer.add({"choices": [{"index": 0, "delta": {"content": piece}, "finish_reason": None}]})

        choice = {"index": 0, "message": {"content": await write(route, body, say)}, "finish_reason": "stop"}
        inputs = {"model_input": last_message(body), "reward_input": ""}
        await answer.add({"model": route.submission_id, "choices": [choice], "usage": USAGE} | inputs | fields)

    monkeypatch.setattr(Upstream, "ask", ask)


def last_message(body):
    return body["messages"][-1]["content"] if body["messages"] else ""
