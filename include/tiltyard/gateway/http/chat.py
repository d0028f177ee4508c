"""POST /v1/chat/completions and /v1/completions: what an app gets back, and what is stored."""

import math
import time
from contextlib import suppress
from functools import cached_property

from aiohttp import web
from pydantic_core import to_json

from tiltyard import tracing
from tiltyard.errors import InputError, Overloaded, RequestFailed, Unanswerable
from tiltyard.gateway.cache import Snapshot
from tiltyard.gateway.errors import JudgeAway, Refusal, past_the_context, unknown_model
from tiltyard.gateway.http.access import NOTE_HEADERS, read_body
from tiltyard.gateway.http.bodies import AppBody, GatewayChat, GatewayCompletion
from tiltyard.gateway.state import ARRIVED_AT, GATEWAY, KEY, REFUSAL
from tiltyard.records.gateway import erasure
from tiltyard.records.gateway.completions import Completion, Tried, new_id, origin_of
from tiltyard.router.answer import TEXT_PARTS, Answer, Document, said_in
from tiltyard.router.router import Router, joined
from tiltyard.submission.aliases import ARENA
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.validation import brief

_UNBUFFERED = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


async def chat_completions(request: web.Request) -> web.StreamResponse:
    return await _complete(request, GatewayChat)


async def text_completions(request: web.Request) -> web.StreamResponse:
    return await _complete(request, GatewayCompletion)


async def _complete(request: web.Request, kind: type[AppBody]) -> web.StreamResponse:
    gateway, data = request.app[GATEWAY], await request.read()
    body = read_body(kind, data)
    if (key := request[KEY]).models is not None and body.model not in key.models:
        cause = f"the key {key.name} may ask only for {', '.join(key.models)}, and not for {brief(body.model)}"
        raise Refusal(403, "model_not_allowed", cause, "model")
    if body.model == ARENA:
        snapshot = await gateway.cache.current(lambda known: len(known.pairing.live) > 1)
    else:
        snapshot = await gateway.cache.current(lambda known: body.model in known.table)
        if body.model not in snapshot.table:
            raise unknown_model(body.model)
    tracing.note({"gen_ai.request.model": body.model})  # by now a name of ours, and not any text
    chat = _Chat(request, body, snapshot)
    try:
        return await chat.respond()
    finally:
        chat.store(len(data))
        chat.report()


class _Chat:
    def __init__(self, request: web.Request, body: AppBody, snapshot: Snapshot) -> None:
        self._request, self._body, self._pairing = request, body, snapshot.pairing
        self._gateway, key_name, metadata = request.app[GATEWAY], request[KEY].name, body.metadata
        if metadata.retry_of and origin_of(metadata.retry_of, key_name) is None:
            raise Refusal(400, "invalid_value", "retry_of is not a completion of this key", "metadata.retry_of")
        self._is_chat = isinstance(body, GatewayChat)
        self._guard = self._gateway.guard(body.user_turn) if request[KEY].guard else None
        screen = self._guard.screen if self._guard else None
        self._router = Router(snapshot.table, self._gateway.upstream, self._gateway.demand, screen)
        self._answer: Answer | None = None  # once it has begun
        self._head: Document = {}  # what each of its chunks repeats
        self._is_judge_away = False
        self._begun: set[int] = set()  # the choices that have had a chunk
        voter = erasure.voter(snapshot.installation, key_name, body.user)
        texts = {"user": body.user, "conversation_id": metadata.conversation_id}
        self._completion = Completion(
            completion_id=new_id(key_name),
            timestamp=now(),
            key_name=key_name,
            voter=voter,
            conversation=digest(voter, metadata.conversation_id) if metadata.conversation_id else None,
            retry_of=metadata.retry_of or None,
            texts=texts if self._gateway.settings.gateway_text_days else None,
            alias=body.model if body.model in snapshot.table.aliases else None,
        )

    @cached_property
    def _stream(self) -> web.StreamResponse:
        return web.StreamResponse(headers=_UNBUFFERED)

    async def respond(self) -> web.StreamResponse:
        body = self._body
        listener = self._pass_on if body.stream else None
        with suppress(ConnectionError):  # the client left
            try:
                if body.model == ARENA:
                    answer = Answer()
                    await answer.add(await self._battle())
                    if listener:
                        await listener(answer, answer.completion)
                else:
                    user = body.user or body.metadata.conversation_id or None
                    answer = await self._router.chat(body.model, body.for_server(), user, listener)
            except RequestFailed as error:
                if not self._answer:
                    raise await self._refusal(error) from None
                cause = error.summary if self._guard else error  # its detail may hold the rest of the reply
                return await self._fail(Refusal(503, "model_unavailable", f"the reply is not whole: {cause}"))
            except JudgeAway as refusal:
                self._is_judge_away = True
                return await self._fail(refusal)
            if not body.stream:
                return self._whole(answer)
            if body.stream_options.include_usage and "usage" in answer.fields:
                await self._send(self._head | {"choices": [], "usage": answer.fields["usage"]})
            self._note_answered()
            await self._stream.write(b"data: [DONE]\n\n")
        return self._stream

    async def _fail(self, refusal: Refusal) -> web.StreamResponse:
        """A stream that has begun has its status already, so it ends with the error."""
        self._completion.outcome = "failed"
        if not self._answer:
            raise refusal
        self._request[REFUSAL] = refusal
        await self._send(refusal.body)
        return self._stream

    def _note_answered(self) -> None:
        shown = self._router.attempts[-2 if self._body.model == ARENA else -1 :]
        self._completion.outcome = "filtered" if any(each.guard == "filtered" for each in shown) else "answered"

    def report(self) -> None:
        """The tokens are all that were spent, as on a second draft or by a blend's other members."""
        tracing.note({f"gen_ai.response.{name}": self._head.get(name) for name in ("id", "model")})
        for work in self._router.spent:
            for kind, field in (("input", "prompt_tokens"), ("output", "completion_tokens")):
                tokens = self._gateway.metrics.tokens.labels(work.submission_id, self._completion.key_name, kind)
                tokens.inc((work.usage or {}).get(field, 0))

    def store(self, text_bytes: int) -> None:
        completion, metrics = self._completion, self._gateway.metrics
        may_have_left = not (self._body.model == ARENA or self._is_judge_away)
        for attempt in self._router.attempts:
            name = attempt.submission_id
            if attempt.has_failed:
                completion.attempts.append(Tried(name, None, attempt.guard))
                metrics.failures.labels(name).inc()
            # A model that its client gave up on has been at least this slow. In a battle, the other may be to blame.
            elif attempt.is_whole or attempt.stopped or (may_have_left and not attempt.error):
                completion.attempts.append(Tried(name, attempt.seconds, attempt.guard))
                metrics.seconds.labels(name).observe(attempt.seconds)
            if attempt.guard:
                metrics.guarded.labels(name, attempt.guard).inc()
        if completion.texts and (stopped := [each for attempt in self._router.attempts for each in attempt.stopped]):
            completion.texts["stopped"] = [each.model_dump() for each in stopped]
        completion.spent = self._router.spent
        if answer := self._answer:
            usage = answer.fields.get("usage") or {}
            completion.prompt_tokens = usage.get("prompt_tokens", 0)
            completion.completion_tokens = usage.get("completion_tokens", 0)
            if completion.texts:
                completion.texts["replies"] = [answer.text(index).lstrip() for index in sorted(answer.choices)]
        if completion.texts and completion.texts.keys() & {"replies", "stopped"}:
            completion.texts |= self._body.model_dump(include={"messages", "prompt"})
        if completion.attempts or self._is_judge_away:
            self._gateway.writer.add(completion, text_bytes)

    async def _battle(self) -> Document:
        """Both replies are sent whole, so that nothing tells them apart."""
        body, completion = self._body, self._completion
        if not isinstance(body, GatewayChat):
            raise Refusal(400, "invalid_value", f"{ARENA} compares chats; use /v1/chat/completions", "model")
        if body.n > 2:
            raise Refusal(400, "invalid_value", f"{ARENA} gives two choices, so n cannot be {body.n}", "n")
        try:
            left, right = await self._router.battle(self._pairing, body.for_server())
        except InputError as error:
            cause = f"{error} whose family-friendly score is known, and good enough for the arena"
            raise Refusal(409, "too_few_models", cause, "model") from None
        names = {"left": left.submission_id, "right": right.submission_id, "key_name": completion.key_name}
        completion.battle = Battle(battle_id=completion.completion_id, **names)
        # A vote on the safe text counts for the ratings, and would teach a judge nothing.
        if completion.texts and "filtered" not in (left.guard, right.guard):
            replies = {"left_reply": left.answer.text().strip(), "right_reply": right.answer.text().strip()}
            texts = replies | {"conversation": body.conversation(), "user": body.user}
            completion.battle = completion.battle.model_copy(update=texts)
        answers = [left.answer, right.answer]
        for answer in answers:  # people vote on the answers alone
            answer.choices[0]["message"].pop("reasoning_content", None)
        return joined([(answer, answer.choices[0]) for answer in answers], answers)

    async def _refusal(self, error: RequestFailed) -> Refusal:
        if isinstance(error, Overloaded):
            cause = "the model has no room for another request; try again shortly"
            return Refusal(429, "model_overloaded", cause, retry_after=math.ceil(error.retry_after or 1))
        if isinstance(error, Unanswerable):
            cause = await self._guard.detail_of(error) if self._guard else error.detail
            if (tokens := error.context_length) is not None:
                return past_the_context(f"{tokens} tokens" if tokens else "exceeded", cause)
            return Refusal(400, "invalid_value", cause)
        self._completion.outcome = "failed"
        if self._body.model == ARENA:  # it names no model
            return Refusal(503, "model_unavailable", "no two live models answered; try again shortly", "model")
        causes = [f"{each.submission_id}: {each.error.summary}" for each in self._router.attempts if each.error]
        return Refusal(503, "model_unavailable", "; ".join(causes), "model", math.ceil(error.retry_after or 1))

    def _begin(self, answer: Answer) -> dict[str, str]:
        """Notes who answers, and returns the headers that say so."""
        completion, attempts = self._completion, self._router.attempts
        notes = {name: answer.fields[name] for name in NOTE_HEADERS if answer.fields.get(name)}
        if self._body.model != ARENA:
            completion.submission_id, completion.side = attempts[-1].submission_id, attempts[-1].side
        if completion.side == "fallback":
            notes["fallback_from"] = attempts[0].submission_id
            self._gateway.metrics.fallbacks.labels(self._body.model).inc()
        kind = f"chat.completion{'.chunk' * self._body.stream}" if self._is_chat else "text_completion"
        created, model = int(completion.timestamp.timestamp()), completion.submission_id or ARENA
        self._answer = answer
        self._head = {"id": completion.completion_id, "object": kind, "created": created, "model": model} | notes
        return {
            NOTE_HEADERS[name]: ", ".join(note) if isinstance(note, list) else str(note) for name, note in notes.items()
        }

    def _whole(self, answer: Answer) -> web.Response:
        headers, choices = self._begin(answer), []
        for served in answer.completion["choices"]:
            said = _parts(served["message"])
            text = said["content"].lstrip() or (None if said.keys() & {"tool_calls", "refusal"} else "")
            message = {"role": "assistant"} | said | {"content": text}
            choices.append(_choice(served, {"message": message} if self._is_chat else {"text": said["content"]}))
        self._note_answered()
        document = self._head | {"choices": choices, "usage": answer.fields.get("usage")}
        return web.Response(body=to_json(document), content_type="application/json", headers=headers)

    async def _pass_on(self, answer: Answer, event: Document) -> None:
        """A chunk, or a whole answer in one piece."""
        if not self._answer:
            self._stream.headers.update(self._begin(answer))
            waited = time.monotonic() - self._request[ARRIVED_AT]
            self._gateway.metrics.first_token.labels(self._head["model"]).observe(waited)
            await self._stream.prepare(self._request)
        for served in event["choices"]:
            new = _parts(said_in(served))
            said = {"delta": self._delta(answer, served["index"], new)} if self._is_chat else {"text": new["content"]}
            await self._send(self._head | {"choices": [_choice(served, said)]})

    def _delta(self, answer: Answer, index: int, delta: Document) -> Document:
        # Without the space that opens a model's text.
        if len(answer.choices[index]["message"]["content"].lstrip()) <= len(delta["content"]):
            delta["content"] = delta["content"].lstrip()
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": number} | call for number, call in enumerate(calls)]
        if index not in self._begun:
            self._begun.add(index)
            delta["role"] = "assistant"
        return delta

    async def _send(self, event: object) -> None:
        await self._stream.write(b"data: %s\n\n" % to_json(event))


def _parts(said: Document) -> Document:
    return {"content": ""} | {part: said[part] for part in (*TEXT_PARTS, "tool_calls") if said.get(part)}


def _choice(served: Document, said: Document) -> Document:
    return {"index": served["index"], **said, "finish_reason": served["finish_reason"], "logprobs": None}
