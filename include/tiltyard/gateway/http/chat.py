"""POST /v1/chat/completions."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aiohttp import web
from pydantic_core import to_json

from tiltyard.concurrency import gather
from tiltyard.errors import InputError, TransientError
from tiltyard.gateway.cache import Snapshot
from tiltyard.gateway.errors import Refusal
from tiltyard.gateway.http import completion_ids
from tiltyard.gateway.http.bodies import GatewayChat, read_body
from tiltyard.gateway.http.replies import Reply
from tiltyard.gateway.state import GATEWAY, KEY, Gateway
from tiltyard.gateway.upstream import Answer, Document, joined
from tiltyard.records.gateway import erasure
from tiltyard.records.gateway.completions import Completion
from tiltyard.server.spec import DROPPED_TURNS_HEADER
from tiltyard.submission.aliases import ARENA
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.validation import brief

NOTE_HEADERS = {"fallback_from": "X-Tiltyard-Fallback-From", "dropped_turns": DROPPED_TURNS_HEADER}
_PAIRS_TRIED = 4


def unknown_model(name: str) -> Refusal:
    message = f"there is no live submission or alias {brief(name)}; GET /v1/models lists them"
    return Refusal(404, "model_not_found", message, "model")


async def chat_completions(request: web.Request) -> web.StreamResponse:
    gateway, data = request.app[GATEWAY], await request.read()
    body = read_body(GatewayChat, data)
    if body.model == ARENA:
        snapshot = await gateway.snapshot(lambda known: len(known.pairing.live) > 1)
    else:
        snapshot = await gateway.snapshot(lambda known: known.table.choices(body.model))
    chat = _Chat(gateway, snapshot, request, body)
    try:
        return await (chat.battle() if body.model == ARENA else chat.one_reply())
    finally:
        if chat.completion.attempts:
            gateway.writer.add(chat.completion, len(data))


class _Chat:
    def __init__(self, gateway: Gateway, snapshot: Snapshot, request: web.Request, body: GatewayChat) -> None:
        self._gateway, self._snapshot, self._request, self._body = gateway, snapshot, request, body
        key_name, metadata = request[KEY].name, body.metadata
        if metadata.retry_of and completion_ids.age(metadata.retry_of, key_name) is None:
            raise Refusal(400, "invalid_value", "retry_of is not a completion of this key", "metadata.retry_of")
        voter = erasure.voter(snapshot.installation, key_name, body.user)
        texts = {"user": body.user, "conversation_id": metadata.conversation_id}
        self.completion = Completion(
            completion_id=completion_ids.new_id(key_name),
            timestamp=now(),
            key_name=key_name,
            voter=voter,
            conversation=digest(voter, metadata.conversation_id) if metadata.conversation_id else None,
            retry_of=metadata.retry_of or None,
            texts=texts if gateway.settings.gateway_text_days else None,
        )

    async def one_reply(self) -> web.StreamResponse:
        body, completion = self._body, self.completion
        choices = self._snapshot.table.choices(body.model, body.user or body.metadata.conversation_id or None)
        if not choices:
            raise unknown_model(body.model)
        completion.alias = body.model if choices[0].side else None
        causes = []
        for name, side in choices:
            started = time.perf_counter()
            try:
                with self._noting_failure(name, started):
                    answer = await self._ask(name, body.for_server(stream=body.stream))
            except TransientError as error:
                causes.append(f"{name}: {error}")
                continue
            except Refusal as refusal:
                # A canary that is full must cost its users nothing.
                if side != "canary" or refusal.status != 429:
                    raise
                self._note(name, None)
                continue
            completion.submission_id, completion.side = name, side
            fallback_from = choices[0].submission_id if side == "fallback" else None
            if fallback_from:
                self._gateway.metrics.fallbacks.labels(body.model).inc()
            try:
                return await self._send(answer, name, fallback_from)
            finally:
                self._note(name, None if completion.outcome == "failed" else time.perf_counter() - started)
        completion.outcome = "failed"
        raise Refusal(503, "model_unavailable", "; ".join(causes), "model")

    async def battle(self) -> web.StreamResponse:
        """Both replies are sent whole, and no error names a model, so that nothing tells them apart."""
        body, completion = self._body, self.completion
        if body.n > 2:
            raise Refusal(400, "invalid_value", f"{ARENA} gives two choices, so n cannot be {body.n}", "n")

        async def ask(name: str) -> Answer:
            started = time.perf_counter()
            with self._noting_failure(name, started, if_cancelled=False):
                answer = await self._ask(name, body.for_server(stream=False, n=1))
            self._note(name, time.perf_counter() - started)
            return answer

        for _ in range(_PAIRS_TRIED):
            try:
                left, right = self._snapshot.pairing.draw()
            except InputError as error:
                cause = f"{error} whose family-friendly score is known, and good enough for the arena"
                raise Refusal(409, "too_few_models", cause, "model") from None
            with suppress(TransientError):
                answers = await gather(ask(left), ask(right))
                break
        else:
            completion.outcome = "failed"
            raise Refusal(503, "model_unavailable", "no two live models answered; try again shortly", "model")
        choices = [answer.first["choices"][0] for answer in answers]
        for choice in choices:  # people vote on the answers alone
            choice["message"].pop("reasoning_content", None)
        battle = Battle(battle_id=completion.completion_id, left=left, right=right, key_name=completion.key_name)
        if completion.texts:
            left_reply, right_reply = (choice["message"]["content"].strip() for choice in choices)
            texts = {"conversation": body.chat(), "left_reply": left_reply, "right_reply": right_reply}
            battle = battle.model_copy(update=texts | {"user": body.user})
        completion.battle = battle
        return await self._send(joined(choices, answers), ARENA)

    async def _ask(self, name: str, fields: Document) -> Answer:
        upstream, servers = self._gateway.upstream, self._snapshot.table.servers(name)
        return await (upstream.ask(servers[0], fields) if len(servers) == 1 else upstream.best_of(servers, fields))

    async def _send(self, answer: Answer, model: str, fallback_from: str | None = None) -> web.StreamResponse:
        completion = self.completion
        identity = {"id": completion.completion_id, "created": int(completion.timestamp.timestamp()), "model": model}
        notes = {"fallback_from": fallback_from, "dropped_turns": answer.dropped_turns}
        headers = {NOTE_HEADERS[name]: str(value) for name, value in notes.items() if value}
        reply = Reply(identity | {name: value for name, value in notes.items() if value}, answer)
        try:
            if self._body.stream:
                return await self._stream(reply, headers)
            response = web.Response(body=to_json(reply.whole()), content_type="application/json", headers=headers)
            completion.outcome = "answered"
            return response
        finally:
            answer.close()
            completion.prompt_tokens = reply.usage.get("prompt_tokens", 0)
            completion.completion_tokens = reply.usage.get("completion_tokens", 0)
            if completion.texts:
                completion.texts |= self._body.model_dump(include={"messages"}) | {"replies": [*reply.texts.values()]}

    async def _stream(self, reply: Reply, headers: dict[str, str]) -> web.StreamResponse:
        unbuffered = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers | unbuffered)

        async def send(event: object) -> None:
            await response.write(b"data: %s\n\n" % to_json(event))

        with suppress(ConnectionError):  # the client left
            await response.prepare(self._request)
            try:
                async for chunk in reply.chunks():
                    await send(chunk)
            except TransientError as error:
                self.completion.outcome = "failed"
                await send(Refusal(503, "model_unavailable", f"the reply is not whole: {error}").body)
                return response
            if self._body.stream_options.include_usage:
                await send(reply.chunk([]) | {"usage": reply.usage})
            self.completion.outcome = "answered"
            await response.write(b"data: [DONE]\n\n")
        return response

    @contextmanager
    def _noting_failure(self, name: str, started: float, if_cancelled: bool = True) -> Iterator[None]:
        try:
            yield
        except TransientError:
            self._note(name, None)
            raise
        except asyncio.CancelledError:
            if if_cancelled:  # a model that clients give up on has been at least this slow
                self._note(name, time.perf_counter() - started)
            raise

    def _note(self, name: str, seconds: float | None) -> None:
        self.completion.attempts.append((name, seconds))
        if seconds is None:
            self._gateway.metrics.failures.labels(name).inc()
        else:
            self._gateway.metrics.seconds.labels(name).observe(seconds)
