"""Chaiverse's and KServe's routes. They convert a chat to a chat completion, and its answer back."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, RootModel, model_validator

from tiltyard.server.engine import Listener
from tiltyard.server.http.chat_stream import MAY_STREAM, stream_chat, wants_stream
from tiltyard.server.http.exchange import ModelRoute, json_body, read_json, service_for, validate
from tiltyard.server.http.openai_bodies import ServerChatBody
from tiltyard.server.http.openai_routes import prepare_chat
from tiltyard.server.service import ModelService
from tiltyard.submission.chat import ChatAnswer, ChatRequest, ConversationBody, ReplyLimit
from tiltyard.submission.messages import Conversation
from tiltyard.submission.options import refuse_options

router = APIRouter(route_class=ModelRoute)
_OneChat = RootModel[ConversationBody]


class PredictBody(BaseModel):
    instances: list[ConversationBody] = Field(min_length=1, max_length=64, fail_fast=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_parameters(cls, given: dict[str, Any]) -> dict[str, Any]:
        parameters = given.get("parameters")  # KServe's place for options
        refuse_options(
            given | {"parameters": None} | parameters if isinstance(parameters, dict) else given, cls.model_fields
        )
        return given


@router.post("/chat", openapi_extra=json_body(ChatRequest), response_model=ChatAnswer, responses=MAY_STREAM)
async def chat(request: Request) -> ChatAnswer | Response:
    """The query may limit the reply further: `max_tokens`, `answer_tokens`."""
    service, limit = service_for(request), validate(ReplyLimit, dict(request.query_params))
    answer = partial(_answer, service, validate(_OneChat, read_json(request)).root, limit)
    return await (stream_chat(answer) if wants_stream(request) else answer())


@router.post("/v1/models/{name}:predict", openapi_extra=json_body(PredictBody, ChatRequest))
async def predict(name: str, request: Request) -> dict[str, list[ChatAnswer]] | ChatAnswer:
    service, body = service_for(request, name), read_json(request)
    if isinstance(body, dict) and "instances" in body:
        chats = validate(PredictBody, body).instances
        return {"predictions": [await _answer(service, each, ReplyLimit()) for each in chats]}
    return await _answer(service, validate(_OneChat, body).root, ReplyLimit())


async def _answer(
    service: ModelService, chat: Conversation, limit: ReplyLimit, listener: Listener | None = None
) -> ChatAnswer:
    body = ServerChatBody(**dict(chat), reply_limit=limit, allow_truncation=True, include_inputs=True)
    completion = await prepare_chat(service, body)
    return ChatAnswer.of_completion(completion.head | await completion.run(listener))
