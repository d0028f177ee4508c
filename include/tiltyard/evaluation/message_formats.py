"""A conversation as public data sets write it, turned into OpenAI's messages."""

import json
import re
from typing import Any

from tiltyard.errors import InputError
from tiltyard.evaluation.rows import Row, plain_keys, plain_word
from tiltyard.validation import brief

TURN_COLUMNS = ("messages", "conversations", "conversation", "prompt")
ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "bot", "chatbot", "ai", "model"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
    "function_call": "assistant",
}
# As in Anthropic's HH. The first blank line is easily lost.
SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?", re.IGNORECASE)

_OPENAI_KEYS = {"from": "role", "value": "content"}
_NESTED = re.compile(
    r"""\s*(\[\s*\{\s*["'](role|content|from|value|sender|message)|\{\s*["'](messages|memory|chat_history))["']""",
    re.IGNORECASE,
)


def unpacked(value: Any) -> Any:
    """Turns, or a chat's body, that were saved as text. A CSV cell can hold them in no other way."""
    if not (isinstance(value, str) and _NESTED.match(value)):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise InputError(f"{brief(value)} looks like a conversation, but is not valid JSON") from None


def is_transcript(value: object) -> bool:
    return isinstance(value, str) and bool(SPEAKER.match(value)) and len(SPEAKER.findall(value)) > 1


def messages_of(value: Any, role: str) -> list[Row]:
    """Plain text is one message with this role."""
    if is_transcript(value):
        parts = SPEAKER.split(value)
        value = [{"role": speaker, "content": text} for speaker, text in zip(parts[1::2], parts[2::2], strict=True)]
    elif isinstance(value := unpacked(value), str):
        return [{"role": role, "content": value}]
    return [_message(turn) for turn in (value if isinstance(value, list) else [value])]


def with_system(row: Row, messages: list[Row]) -> list[Row]:
    """ShareGPT and Anthropic keep the system prompt beside the turns."""
    return [{"role": "system", "content": row["system"]}, *messages] if row.get("system") else messages


def without_answer(messages: list[Row]) -> list[Row]:
    """A set made for training ends with the reference answer, which a model that is tested must not see."""
    while messages and messages[-1]["role"] == "assistant":
        messages = messages[:-1]
    return messages


def _message(turn: object) -> Row:
    if not isinstance(turn, dict):
        raise InputError(f"a turn should be an object with a role and content, not {brief(turn)}")
    message = {_OPENAI_KEYS.get(key, key): value for key, value in plain_keys(turn).items()}
    if "role" not in message:
        raise InputError(f"a turn has no `role` or `from`, only {brief(list(turn))}")
    if (role := ROLES.get(plain_word(str(message["role"])))) is None:
        raise InputError(f"unknown role {brief(message['role'])}; use system, user, assistant or tool")
    return message | {"role": role}
