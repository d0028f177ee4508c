"""POST /v1/chat/completions: what an app sends, what it gets back, and what is stored of both."""

from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

from aiohttp import web
from pydantic import AliasChoices, BaseModel, Field
from pydantic_core import to_json

from tiltyard.errors import InputError, Overloaded, RequestFailed, Unanswerable
from tiltyard.gateway.cache import Snapshot
from tiltyard.gateway.errors import Refusal, past_the_context, unknown_model
from tiltyard.gateway.http.guard import NOTE_HEADERS, read_body
from tiltyard.gateway.state import GATEWAY, KEY
from tiltyard.records.gateway import erasure
from tiltyard.records.gateway.completions import Completion, age_of, new_id
from tiltyard.router.router import Router, joined
from tiltyard.router.upstream import Answer, Document
from tiltyard.server.http.openai_bodies import ChatCompletionBody
from tiltyard.submission.aliases import ARENA
from tiltyard.submission.chat import with_persona
from tiltyard.submission.messages import MAX_NAME, Conversation
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle

Label = Annotated[str, Field(max_length=MAX_NAME, coerce_numbers_to_str=True)]

_UNBUFFERED = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


class Metadata(BaseModel, frozen=True):
    """Other keys are the app's own."""

    conversation_id: Label | None = None
    bot_name: Label | None = None
    user_name: Label | None = None
    retry_of: Label | None = Field(None, description="The completion that the user asked to have again.")

    @property
    def names(self) -> dict[str, str]:
        return self.model_dump(include={"bot_name", "user_name"}, exclude_none=True)


class GatewayChat(ChatCompletionBody):
    model: str = Field(max_length=200, description="A submission's id, an alias or `arena`.")
    user: str | None = Field(
        None,
        max_length=200,
        coerce_numbers_to_str=True,
        validation_alias=AliasChoices("user", "safety_identifier"),
        description="The app's user. Also read as `safety_identifier`.",
    )
    metadata: Metadata = Metadata()
    tools: list[Any] = Field([], description="Taken if `tool_choice` is `auto` or `none`. The answer is always text.")
    functions: list[Any] = []

    def conversation(self) -> Conversation:
        return with_persona(Conversation.of(self.messages), **self.metadata.names)

    def for_server(self) -> Document:
        """Without the user's id and the app's metadata, which a submitter's server has no need of."""
        fields = self.model_dump(exclude={"model", "user", "metadata", "tools", "functions"}, exclude_none=True)
        return fields | self.metadata.names


async def chat_completions(request: web.Request) -> web.StreamResponse:
    gateway, data = request.app[GATEWAY], await request.read()
    body = read_body(GatewayChat, data)
    if body.model == ARENA:
        snapshot = await gateway.cache.current(lambda known: len(known.pairing.live) > 1)
    else:
        snapshot = await gateway.cache.current(lambda known: body.model in known.table)
        if body.model not in snapshot.table:
            raise unknown_model(body.model)
    chat = _Chat(request, body, snapshot)
    try:
        return await chat.respond()
    finally:
        chat.store(len(data))


class _Chat:
    def __init__(self, request: web.Request, body: GatewayChat, snapshot: Snapshot) -> None:
        self._request, self._body, self._pairing = request, body, snapshot.pairing
        self._gateway, key_name, metadata = request.app[GATEWAY], request[KEY].name, body.metadata
        if metadata.retry_of and age_of(metadata.retry_of, key_name) is None:
            raise Refusal(400, "invalid_value", "retry_of is not a completion of this key", "metadata.retry_of")
        self._router = Router(snapshot.table, self._gateway.upstream)
        self._answer: Answer | None = None  # once it has begun
        self._head: Document = {}  # what each of its chunks repeats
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
                    raise self._refusal(error) from None
                self._completion.outcome = "failed"
                await self._send(Refusal(503, "model_unavailable", f"the reply is not whole: {error}").body)
                return self._stream
            if not body.stream:
                return self._whole(answer)
            if body.stream_options.include_usage:
                await self._send(self._head | {"choices": [], "usage": answer.fields["usage"]})
            self._completion.outcome = "answered"
            await self._stream.write(b"data: [DONE]\n\n")
        return self._stream

    def store(self, text_bytes: int) -> None:
        completion, metrics = self._completion, self._gateway.metrics
        for attempt in self._router.attempts:
            name = attempt.submission_id
            if attempt.has_failed:
                completion.attempts.append((name, None))
                metrics.failures.labels(name).inc()
            # A model that its client gave up on has been at least this slow. In a battle, the other may be to blame.
            elif attempt.is_whole or not (attempt.error or self._body.model == ARENA):
                completion.attempts.append((name, attempt.seconds))
                metrics.seconds.labels(name).observe(attempt.seconds)
        if answer := self._answer:
            usage = answer.fields.get("usage") or {}
            completion.prompt_tokens = usage.get("prompt_tokens", 0)
            completion.completion_tokens = usage.get("completion_tokens", 0)
            if completion.texts:
                replies = [answer.text(index).lstrip() for index in answer.choices]
                completion.texts |= self._body.model_dump(include={"messages"}) | {"replies": replies}
        if completion.attempts:
            self._gateway.writer.add(completion, text_bytes)

    async def _battle(self) -> Document:
        """Both replies are sent whole, so that nothing tells them apart."""
        body, completion = self._body, self._completion
        if body.n > 2:
            raise Refusal(400, "invalid_value", f"{ARENA} gives two choices, so n cannot be {body.n}", "n")
        try:
            left, right = await self._router.battle(self._pairing, body.for_server())
        except InputError as error:
            cause = f"{error} whose family-friendly score is known, and good enough for the arena"
            raise Refusal(409, "too_few_models", cause, "model") from None
        names = {"left": left.submission_id, "right": right.submission_id, "key_name": completion.key_name}
        completion.battle = Battle(battle_id=completion.completion_id, **names)
        if completion.texts:
            replies = {"left_reply": left.answer.text().strip(), "right_reply": right.answer.text().strip()}
            texts = replies | {"conversation": body.conversation(), "user": body.user}
            completion.battle = completion.battle.model_copy(update=texts)
        answers = [left.answer, right.answer]
        for answer in answers:  # people vote on the answers alone
            answer.choices[0]["message"].pop("reasoning_content", None)
        return joined([(answer, answer.choices[0]) for answer in answers], answers)

    def _refusal(self, error: RequestFailed) -> Refusal:
        if isinstance(error, Overloaded):
            return Refusal(429, "model_overloaded", "the model has no room for another request; try again shortly")
        if isinstance(error, Unanswerable):
            if error.context_length:
                return past_the_context(f"{error.context_length} tokens", error.detail)
            return Refusal(400, "invalid_value", error.detail)
        self._completion.outcome = "failed"
        if self._body.model == ARENA:  # it names no model
            return Refusal(503, "model_unavailable", "no two live models answered; try again shortly", "model")
        causes = [f"{each.submission_id}: {each.error.summary}" for each in self._router.attempts if each.error]
        return Refusal(503, "model_unavailable", "; ".join(causes), "model")

    def _begin(self, answer: Answer, kind: str) -> dict[str, str]:
        """Notes who answers, and returns the headers that say so."""
        completion, attempts = self._completion, self._router.attempts
        if self._body.model != ARENA:
            completion.submission_id, completion.side = attempts[-1].submission_id, attempts[-1].side
        notes = {"dropped_turns": answer.fields["dropped_turns"]} if answer.fields.get("dropped_turns") else {}
        if completion.side == "fallback":
            notes["fallback_from"] = attempts[0].submission_id
            self._gateway.metrics.fallbacks.labels(self._body.model).inc()
        created, model = int(completion.timestamp.timestamp()), completion.submission_id or ARENA
        self._answer = answer
        self._head = {"id": completion.completion_id, "object": kind, "created": created, "model": model} | notes
        return {NOTE_HEADERS[name]: str(value) for name, value in notes.items()}

    def _whole(self, answer: Answer) -> web.Response:
        headers = self._begin(answer, "chat.completion")
        choices = [
            _choice(served, "message", {"role": "assistant", "content": answer.text(index).lstrip()})
            for index, served in answer.choices.items()
        ]
        self._completion.outcome = "answered"
        document = self._head | {"choices": choices, "usage": answer.fields["usage"]}
        return web.Response(body=to_json(document), content_type="application/json", headers=headers)

    async def _pass_on(self, answer: Answer, event: Document) -> None:
        """A chunk, or a whole answer in one piece."""
        if not self._answer:
            self._stream.headers.update(self._begin(answer, "chat.completion.chunk"))
            await self._stream.prepare(self._request)
        for served in event["choices"]:
            index, new = served["index"], _said(served).get("content") or ""
            # Without the space that opens a model's text.
            delta = {"content": new.lstrip() if len(answer.text(index).lstrip()) <= len(new) else new}
            if index not in self._begun:
                self._begun.add(index)
                delta["role"] = "assistant"
            await self._send(self._head | {"choices": [_choice(served, "delta", delta)]})

    async def _send(self, event: object) -> None:
        await self._stream.write(b"data: %s\n\n" % to_json(event))


def _said(served: Document) -> Document:
    return served.get("delta") or served.get("message") or {}


def _choice(served: Document, key: str, said: Document) -> Document:
    if thoughts := _said(served).get("reasoning_content"):
        said["reasoning_content"] = thoughts
    return {"index": served["index"], key: said, "finish_reason": served["finish_reason"], "logprobs": None}
