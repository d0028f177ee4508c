"""OpenAI's routes."""

import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from tiltyard.server.engine import Candidate, Listener, Sampling
from tiltyard.server.exchange import json_body, read_json, service_for, validate
from tiltyard.server.model_route import ModelRoute
from tiltyard.server.openai_bodies import ChatCompletionBody, CompletionBody
from tiltyard.server.openai_stream import Outcome, stream

listing = APIRouter()
router = APIRouter(route_class=ModelRoute)

COMPLETION_DEFAULTS = Sampling(max_tokens=16)
STARTED = int(time.time())
_MAY_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}


@listing.get("/v1/models")
async def models(request: Request) -> dict[str, Any]:
    service = service_for(request)
    model = {"id": service.spec.name, "object": "model", "created": STARTED, "owned_by": "tiltyard"}
    return {"object": "list", "data": [model | {"max_model_len": service.engine.context_length}]}


@router.post("/v1/completions", openapi_extra=json_body(CompletionBody), responses=_MAY_STREAM)
async def completions(request: Request) -> Response:
    """The engine alone: no formatter, no reward and none of the submission's settings."""
    body = validate(CompletionBody, read_json(request))
    service = service_for(request, body.model)

    async def produce(listener: Listener | None) -> Outcome:
        prompt_ids, candidates = await service.complete(body.prompt, body.sampling(COMPLETION_DEFAULTS), listener)
        return Outcome(candidates, _usage(prompt_ids, candidates))

    identity = _identity("cmpl", "text_completion", service.spec.name)
    if body.stream:
        return await stream(produce, identity, lambda text, _: {"text": text}, body.stream_options.include_usage)
    outcome = await produce(None)
    return _whole(identity, outcome, [{"text": each.text} for each in outcome.choices])


@router.post("/v1/chat/completions", openapi_extra=json_body(ChatCompletionBody), responses=_MAY_STREAM)
async def chat_completions(request: Request) -> Response:
    """The submission as /chat serves it, answering with its best `n` candidates."""
    body = validate(ChatCompletionBody, read_json(request))
    service = service_for(request, body.model)
    sampling = body.sampling(service.sampling)
    if sampling.temperature > 0:
        sampling = replace(sampling, n=max(body.n, service.spec.generation_params.best_of))

    async def produce(listener: Listener | None) -> Outcome:
        # Among several candidates, the one to send is known only at the end.
        ranking = await service.rank(body.chat(), sampling, listener if sampling.n == 1 else None)
        return Outcome(ranking.candidates[: body.n], _usage(ranking.model_input.ids, ranking.candidates))

    if body.stream:
        identity = _identity("chatcmpl", "chat.completion.chunk", service.spec.name)
        return await stream(produce, identity, _delta, body.stream_options.include_usage)
    outcome = await produce(None)
    messages = [{"message": {"role": "assistant", "content": each.text}} for each in outcome.choices]
    return _whole(_identity("chatcmpl", "chat.completion", service.spec.name), outcome, messages)


def _delta(text: str, is_first: bool) -> dict[str, Any]:
    return {"delta": {"content": text} | ({"role": "assistant"} if is_first else {})}


def _usage(prompt_ids: list[int], candidates: list[Candidate]) -> dict[str, int]:
    prompt, completion = len(prompt_ids), sum(len(candidate.token_ids) for candidate in candidates)
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _identity(prefix: str, kind: str, model: str) -> dict[str, Any]:
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def _whole(identity: dict[str, Any], outcome: Outcome, contents: Sequence[dict[str, Any]]) -> Response:
    choices = [
        {"index": index, "finish_reason": candidate.finish_reason, "logprobs": None} | content
        for index, (candidate, content) in enumerate(zip(outcome.choices, contents, strict=True))
    ]
    return JSONResponse(identity | {"choices": choices, "usage": outcome.usage})
