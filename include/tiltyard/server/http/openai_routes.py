"""OpenAI's routes. Every chat that a server answers goes through `prepare_chat`."""

import asyncio
import math
import random
import string
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from tiltyard.modeling.tool_prompt import ID_LENGTH
from tiltyard.server.engine import Candidate, Listener, Sampling
from tiltyard.server.http.chat_stream import MAY_STREAM, Progress, event, stream_events
from tiltyard.server.http.exchange import ModelRoute, json_body, read_json, service_for, validate
from tiltyard.server.http.openai_bodies import CompletionBody, SamplingBody, ServerChatBody
from tiltyard.server.service import ModelService
from tiltyard.server.spec import DROPPED_TURNS_HEADER
from tiltyard.submission.chat import Cuts

Document = dict[str, Any]

listing = APIRouter()
router = APIRouter(route_class=ModelRoute)

COMPLETION_DEFAULTS = Sampling(max_tokens=16)
STARTED = int(time.time())
_schema_threads = ThreadPoolExecutor(4, "schemas")  # so that no plain chat waits while a slow schema is tried


@dataclass(frozen=True)
class Completion:
    """One that is ready to run."""

    head: Document  # what is known beforehand, which each chunk of a stream repeats
    run: Callable[[Listener | None], Awaitable[Document]]  # gives the rest


@listing.get("/v1/models")
async def models(request: Request) -> dict[str, Any]:
    service = service_for(request)
    model = {"id": service.spec.name, "object": "model", "created": STARTED, "owned_by": "tiltyard"}
    return {"object": "list", "data": [model | {"max_model_len": service.engine.context_length}]}


@router.post("/v1/completions", openapi_extra=json_body(CompletionBody), responses=MAY_STREAM)
async def completions(request: Request) -> Response:
    """The engine alone: no formatter, no reward and none of the submission's settings."""
    body = validate(CompletionBody, read_json(request))
    service = service_for(request, body.model)

    async def run(listener: Listener | None) -> Document:
        prompt_ids, candidates = await service.complete_each(body.prompts, body.sampling(COMPLETION_DEFAULTS), listener)
        choices = [_choice(index, each.finish_reason) | {"text": each.text} for index, each in enumerate(candidates)]
        return {"choices": choices, "usage": _usage(len(prompt_ids), candidates)}

    completion = Completion(_head("cmpl", "text_completion", service.spec.name), run)
    return await _respond(completion, body, lambda new, _: {"text": new.text})


@router.post("/v1/chat/completions", openapi_extra=json_body(ServerChatBody), responses=MAY_STREAM)
async def chat_completions(request: Request) -> Response:
    """The submission with its formatter, settings and reward, answering with its best `n` candidates."""
    body = validate(ServerChatBody, read_json(request))
    completion = await prepare_chat(service_for(request, body.model), body)
    response = await _respond(completion, body, lambda new, first: {"delta": _message(new.text, new.reasoning, first)})
    if dropped := completion.head.get("dropped_turns"):
        response.headers[DROPPED_TURNS_HEADER] = str(dropped)
    return response


async def prepare_chat(service: ModelService, body: ServerChatBody) -> Completion:
    sampling = body.sampling(service.sampling)
    if sampling.temperature > 0 and body.top_p != 0:
        sampling = replace(sampling, n=max(body.n, service.spec.generation_params.best_of))
    asked = body.conversation(), sampling, body.template_kwargs, not body.allow_truncation
    structure = body.structure()
    threads = _schema_threads if structure.is_constrained or structure.has_strict_tool else None
    prepared = await asyncio.get_running_loop().run_in_executor(threads, service.prepare, *asked, body.n, structure)
    prompt = prepared.model_input

    async def run(listener: Listener | None) -> Document:
        ranking = await service.rank(prepared, listener)
        choices = [
            _chat_choice(index, each) | {"reward": reward if math.isfinite(reward) else None}
            for index, (each, reward) in enumerate(zip(ranking.candidates, ranking.scores, strict=True))
        ]
        inputs = {"model_input": prompt.text, "reward_input": prepared.reward_input} if body.include_inputs else {}
        others = {"runners_up": choices[body.n :]} if body.include_runners_up else {}
        usage = _usage(ranking.input_tokens, ranking.candidates)
        return {"choices": choices[: body.n], "usage": usage} | inputs | others

    head = _head("chatcmpl", "chat.completion.chunk" if body.stream else "chat.completion", service.spec.name)
    cuts = Cuts(dropped_turns=prompt.dropped_turns, truncated=list(prompt.truncated))
    return Completion(head | cuts.model_dump(), run)


async def _respond(
    completion: Completion, body: SamplingBody, content: Callable[[Progress, bool], Document]
) -> Response:
    """`content` is what a chunk holds, given what its choice has gained and whether that is its first."""
    if not body.stream:
        return JSONResponse(completion.head | await completion.run(None))
    sent: dict[int, Progress] = {}

    def gain(now: Progress) -> Progress:
        _, text, reasoning = sent.get(now.number, (now.number, "", ""))
        return Progress(now.number, now.text[len(text) :], now.reasoning[len(reasoning) :])

    def advance(now: Progress) -> Document:
        added = content(gain(now), now.number not in sent)
        sent[now.number] = now
        return added

    def of_progress(now: Progress) -> Iterator[str]:
        if (new := gain(now)).text or new.reasoning:
            yield event(completion.head | {"choices": [_choice(now.number, None) | advance(now)]})

    def of_result(rest: Document) -> Iterator[str]:
        """A choice's last chunk also has what only the end tells, such as its reward."""
        choices, usage = rest.pop("choices"), rest.pop("usage")
        for choice in choices:
            message = choice.pop("message", None) or {"content": choice["text"]}
            last = advance(Progress(choice["index"], message["content"] or "", message.get("reasoning_content", "")))
            if calls := message.get("tool_calls"):  # each whole, as only its end shows that it is a call
                last["delta"]["tool_calls"] = [{"index": index} | call for index, call in enumerate(calls)]
            yield event(completion.head | rest | {"choices": [choice | last]})
        if body.stream_options.include_usage:
            yield event(completion.head | {"choices": [], "usage": usage})
        yield "data: [DONE]\n\n"

    return await stream_events(
        completion.run, of_progress, of_result, lambda cause: {"message": cause, "type": "server_error"}
    )


def _head(prefix: str, kind: str, model: str) -> Document:
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def _choice(index: int, finish_reason: str | None) -> Document:
    return {"index": index, "finish_reason": finish_reason, "logprobs": None}


def _chat_choice(index: int, candidate: Candidate) -> Document:
    message: Document = _message(candidate.text, candidate.reasoning)
    if not candidate.tool_calls:
        return _choice(index, candidate.finish_reason) | {"message": message}
    calls = [
        {"id": _call_id(), "type": "function", "function": {"name": call.name, "arguments": call.arguments_text}}
        for call in candidate.tool_calls
    ]
    reason = "length" if candidate.finish_reason == "length" else "tool_calls"
    return _choice(index, reason) | {"message": message | {"content": candidate.text or None, "tool_calls": calls}}


def _call_id() -> str:
    return "".join(random.choices(string.ascii_letters + string.digits, k=ID_LENGTH))


def _message(text: str, reasoning: str, has_role: bool = True) -> dict[str, str]:
    role, thoughts = {"role": "assistant"} if has_role else {}, {"reasoning_content": reasoning} if reasoning else {}
    return role | {"content": text} | thoughts


def _usage(prompt: int, candidates: Sequence[Candidate]) -> dict[str, int]:
    completion = sum(len(candidate.token_ids) for candidate in candidates)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
