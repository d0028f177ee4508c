"""Routes for talking to a model, or to two unnamed ones."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, BeforeValidator, Field

from tiltyard.console.context import Ctx
from tiltyard.pipeline.deployments.chat import OnText, chat_for_user, open_battle
from tiltyard.server.http.chat_stream import MAY_STREAM, Progress, event, stream_chat, stream_events, wants_stream
from tiltyard.submission.chat import ChatAnswer, ChatRequest, ConversationBody, Cuts, only_a_conversation
from tiltyard.submission.defaults import with_defaults
from tiltyard.submission.messages import Conversation
from tiltyard.submission.request import parse_request
from tiltyard.submission.templates import render_whole
from tiltyard.submission.votes.judge_names import is_learned

router = APIRouter(tags=["chat"])


class BattleBody(ChatRequest):
    user: str | None = Field(
        None,
        max_length=200,
        coerce_numbers_to_str=True,
        description="The app's user, for `forget`. Default: the caller.",
    )


class BlindBattle(Cuts):
    battle_id: str
    left_reply: str | None
    right_reply: str | None


class PreviewBody(BaseModel):
    request: dict[str, Any] = Field({}, description="A request's fields. The repo may be left out.")
    chat: ConversationBody


class Preview(BaseModel):
    model_input: str
    reward_input: str
    warnings: list[str] = []


@router.post("/models/{submission_id}/chat", response_model=ChatAnswer, responses=MAY_STREAM)
async def chat(ctx: Ctx, submission_id: str, body: ConversationBody) -> ChatAnswer | Response:
    """One reply from a live model.

    With `Accept: text/event-stream`, the events are each new `text` of a model that writes one candidate, and then
    the whole `answer` or an `error`.
    """

    async def answer(on_text: OnText | None = None) -> ChatAnswer:
        async with ctx.model_pool():
            return await chat_for_user(ctx.platform, submission_id, body, ctx.caller.name, on_text)

    return await (stream_chat(answer) if wants_stream(ctx.request) else answer())


@router.post("/battles", response_model=BlindBattle, responses=MAY_STREAM)
async def new_battle(
    ctx: Ctx, body: Annotated[BattleBody, BeforeValidator(only_a_conversation)]
) -> BlindBattle | Response:
    """Two live models answer the conversation. Their names stay hidden until the vote.

    With `Accept: text/event-stream`, each event has equally long new pieces of `left_reply` and `right_reply`, and the
    last has the whole `answer` or an `error`.
    """
    replies, sent = ["", ""], 0

    async def fight(on_text: OnText | None = None) -> BlindBattle:
        async with ctx.model_pool():
            battle, cuts = await open_battle(ctx.platform, body.conversation(), ctx.caller.name, on_text, body.user)
        return BlindBattle.model_validate(dict(battle) | dict(cuts))

    def in_step(now: Progress) -> Iterator[str]:
        """Otherwise a model's speed, or that it streams at all, would tell the voter which side it is on."""
        nonlocal sent
        replies[now.number] = now.text.strip()
        if (shared := min(map(len, replies))) > sent:
            yield event({"left_reply": replies[0][sent:shared], "right_reply": replies[1][sent:shared]})
            sent = shared

    if not wants_stream(ctx.request):
        return await fight()
    return await stream_events(fight, in_step, lambda battle: [event({"answer": battle.model_dump()})])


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
    has_reward_format = not is_learned(request.reward_repo or ctx.platform.settings.default_reward_repo)
    return Preview(
        model_input=_messages(chat) if uses_template else render_whole(request.formatter, chat),
        reward_input=render_whole(request.reward_formatter, chat) if has_reward_format else "",
        warnings=request.warnings,
    )


def _messages(chat: Conversation) -> str:
    """A preview reads no repo, so it shows what the model's template will be given."""
    opening = [("system", chat.setting)] if chat.setting else []
    turns = [(turn.prompt_role, turn.signed) for turn in chat.messages]
    messages = [{"role": role, "content": text} for role, text in opening + turns]
    return json.dumps(messages, indent=1, ensure_ascii=False)
