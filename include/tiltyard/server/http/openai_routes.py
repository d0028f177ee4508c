"""OpenAI's routes."""

import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from tiltyard.server.engine import Candidate, Listener, Sampling
from tiltyard.server.http.chat_stream import MAY_STREAM, Progress
from tiltyard.server.http.exchange import json_body, read_json, service_for, validate
from tiltyard.server.http.model_route import ModelRoute
from tiltyard.server.http.openai_bodies import CompletionBody, ServerChatBody
from tiltyard.server.http.openai_stream import FinishedChoices, stream
from tiltyard.server.service import ChatOptions
from tiltyard.server.spec import DROPPED_TURNS_HEADER

listing = APIRouter()
router = APIRouter(route_class=ModelRoute)

COMPLETION_DEFAULTS = Sampling(max_tokens=16)
STARTED = int(time.time())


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

    async def produce(listener: Listener | None) -> FinishedChoices:
        prompt_ids, candidates = await service.complete_each(body.prompts, body.sampling(COMPLETION_DEFAULTS), listener)
        return FinishedChoices(candidates, _usage(len(prompt_ids), candidates))

    identity = _identity("cmpl", "text_completion", service.spec.name)
    if body.stream:
        return await stream(produce, identity, lambda new, _: {"text": new.text}, body.stream_options.include_usage)
    outcome = await produce(None)
    return _whole(identity, outcome, [{"text": each.text} for each in outcome.choices])


@router.post("/v1/chat/completions", openapi_extra=json_body(ServerChatBody), responses=MAY_STREAM)
async def chat_completions(request: Request) -> Response:
    """The submission as /chat serves it, answering with its best `n` candidates."""
    body = validate(ServerChatBody, read_json(request))
    service = service_for(request, body.model)
    sampling, rewards = body.sampling(service.sampling), []
    if sampling.temperature > 0 and body.top_p != 0:
        sampling = replace(sampling, n=max(body.n, service.spec.generation_params.best_of))
    options = ChatOptions(choices=body.n, keep_whole=True, template_kwargs=body.template_kwargs)
    prepared = await service.prepare(body.chat(), sampling, options)

    async def produce(listener: Listener | None) -> FinishedChoices:
        ranking = await service.rank(prepared, listener)
        rewards.extend(ranking.scores)
        return FinishedChoices(ranking.candidates[: body.n], _usage(ranking.input_tokens, ranking.candidates))

    identity = _identity("chatcmpl", "chat.completion.chunk" if body.stream else "chat.completion", service.spec.name)
    if dropped := prepared.model_input.dropped_turns:
        identity["dropped_turns"] = dropped
    if body.stream:
        response: Response = await stream(produce, identity, _delta, body.stream_options.include_usage)
    else:
        outcome = await produce(None)
        messages = [
            {"message": _message(each.text, each.reasoning), "reward": reward if math.isfinite(reward) else None}
            for each, reward in zip(outcome.choices, rewards, strict=False)
        ]
        response = _whole(identity, outcome, messages)
    if dropped:
        response.headers[DROPPED_TURNS_HEADER] = str(dropped)
    return response


def _message(text: str, reasoning: str, has_role: bool = True) -> dict[str, str]:
    role, thoughts = {"role": "assistant"} if has_role else {}, {"reasoning_content": reasoning} if reasoning else {}
    return role | {"content": text} | thoughts


def _delta(new: Progress, is_first: bool) -> dict[str, Any]:
    return {"delta": _message(new.text, new.reasoning, is_first)}


def _usage(prompt: int, candidates: list[Candidate]) -> dict[str, int]:
    completion = sum(len(candidate.token_ids) for candidate in candidates)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _identity(prefix: str, kind: str, model: str) -> dict[str, Any]:
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def _whole(identity: dict[str, Any], outcome: FinishedChoices, contents: Sequence[dict[str, Any]]) -> Response:
    choices = [
        {"index": index, "finish_reason": candidate.finish_reason, "logprobs": None} | content
        for index, (candidate, content) in enumerate(zip(outcome.choices, contents, strict=True))
    ]
    return JSONResponse(identity | {"choices": choices, "usage": outcome.usage})
