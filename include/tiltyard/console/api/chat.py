"""Routes for talking to a model."""

import json
import threading
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from tiltyard.console.context import Ctx
from tiltyard.errors import TiltyardError
from tiltyard.pipeline.deployments.chat import chat_for_user
from tiltyard.server.engine import Listener
from tiltyard.server.http.chat_stream import MAY_STREAM, stream_chat, wants_stream
from tiltyard.submission.chat import ChatAnswer, ChatBody, ChatRequest
from tiltyard.submission.defaults import with_defaults
from tiltyard.submission.request import parse_request
from tiltyard.submission.templates import render_whole

router = APIRouter(tags=["chat"])


class PreviewBody(BaseModel):
    request: dict[str, Any] = Field({}, description="A request's fields. The repo may be left out.")
    chat: ChatBody


class Preview(BaseModel):
    model_input: str
    reward_input: str
    warnings: list[str] = []


@router.post("/models/{submission_id}/chat", response_model=ChatAnswer, responses=MAY_STREAM)
async def chat(ctx: Ctx, submission_id: str, body: ChatBody) -> ChatAnswer | Response:
    """One reply from a live model.

    With `Accept: text/event-stream`, the events are each new `text` of a model that writes one candidate, and then
    the whole `answer` or an `error`.
    """
    asking = chat_for_user, ctx.platform, submission_id, body, ctx.caller.name
    if not wants_stream(ctx.request):
        return await ctx.run_in_model_pool(*asking)

    async def produce(listener: Listener) -> ChatAnswer:
        is_over = threading.Event()

        def on_text(text: str) -> None:
            # A thread cannot be cancelled. This closes its connection, and the server drops the work.
            if is_over.is_set():
                raise TiltyardError("the client left")
            listener(0, text)

        try:
            return await ctx.run_in_model_pool(*asking, on_text)
        finally:
            is_over.set()

    return await stream_chat(produce)


@router.post("/preview")
def preview(ctx: Ctx, body: PreviewBody, source: str = "") -> Preview:
    """What a request's formatters make of a conversation, before it is cut to `max_input_tokens`.

    It reads no repo, and so takes the model to have a chat template. With `source`, it has that submission's defaults.
    """
    asked = parse_request(body.request | {"model_repo": body.request.get("model_repo") or "preview"})
    request = with_defaults(
        asked, ctx.record(source).kept_defaults if source else ctx.platform.settings.request_defaults
    )
    chat = body.chat.after(request.system_prompt)
    uses_template = request.formatter.chat_template_enabled
    return Preview(
        model_input=_messages(chat) if uses_template else render_whole(request.formatter, chat),
        reward_input=render_whole(request.reward_formatter, chat),
        warnings=request.warnings,
    )


def _messages(chat: ChatRequest) -> str:
    """A preview reads no repo, so it shows what the model's template will be given."""
    opening = [("system", chat.setting)] if chat.setting else []
    turns = [(chat.role_of(turn), turn.signed) for turn in chat.chat_history]
    messages = [{"role": role, "content": text} for role, text in opening + turns]
    return json.dumps(messages, indent=1, ensure_ascii=False)
