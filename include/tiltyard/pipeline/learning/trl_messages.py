"""A conversation and a reply as the message lists that TRL hands to a chat template."""

import json
from typing import Any

from tiltyard.evaluation.message_formats import ROLES
from tiltyard.submission.messages import Conversation, Message
from tiltyard.submission.structure import ToolCall, calls_in

Messages = list[dict[str, Any]]

_UNNAMED = Conversation()


def prompt_messages(chat: Conversation) -> Messages:
    found: Messages = [{"role": "system", "content": chat.setting}] if chat.setting else []
    unanswered: list[ToolCall] = []
    for message in chat.messages:
        # A battle stores a tool's result as the system's turn.
        is_result = message.role in ("tool", "function") or (message.role == "system" and unanswered)
        if is_result:
            next_id = unanswered.pop(0).id if unanswered else None
            named = _without_empty(name=message.name, tool_call_id=message.tool_call_id or next_id)
            found.append({"role": "tool", "content": message.content} | named)
        else:
            unanswered = _calls(message)
            found.append(_message(chat, message))
    return found


def reply_messages(chat: Conversation, reply: str) -> Messages:
    return [_message(chat, Message.model_construct(role="assistant", content=reply))]


def _message(chat: Conversation, message: Message) -> dict[str, Any]:
    """In transformers' convention, where a call's arguments are an object."""
    calls = [
        _without_empty(id=call.id, type="function", function={"name": call.name, "arguments": call.arguments})
        for call in _calls(message)
    ]
    content = message.text if not calls else message.content if message.tool_calls else ""
    more = _without_empty(name=_speaker(chat, message), tool_calls=calls)
    return {"role": message.prompt_role, "content": content} | more


def _speaker(chat: Conversation, message: Message) -> str | None:
    if message.name or (sender := message.sender()).lower() not in ROLES:
        return message.name or sender
    field = {"user": "user_name", "assistant": "bot_name"}.get(message.prompt_role)
    return name if field and (name := getattr(chat, field)) != getattr(_UNNAMED, field) else None


def _calls(message: Message) -> list[ToolCall]:
    """Where only a text is stored, one that only calls tools is the JSON of its calls, or of their functions."""
    if message.role != "assistant":
        return []
    if message.tool_calls or not message.content.startswith('[{"'):
        return calls_in(message)
    try:
        listed = json.loads(message.content)
        calls = [each if "function" in each else {"function": each} for each in listed]
        is_openais = all(isinstance(call["function"]["arguments"], str) for call in calls)
    except (ValueError, RecursionError, TypeError, KeyError):
        return []
    return calls_in(Message.model_construct(role="assistant", tool_calls=calls)) if is_openais else []


def _without_empty(**fields: Any) -> dict[str, Any]:
    """Templates ask whether a key is there, and not whether it is null."""
    return {name: value for name, value in fields.items() if value}
