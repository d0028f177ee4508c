"""A chat's messages, in the forms that providers take."""

import re
from itertools import takewhile

from tiltyard.router.answer import Document
from tiltyard.submission.messages import paragraphs

_SYSTEM_ROLES = ("system", "developer")


def with_system(system: str, messages: list[Document]) -> list[Document]:
    """It joins the chat's first system message, as many templates take only one."""
    messages = list(map(_with_valid_name, messages))
    if system:
        own = _opening(messages)[:1]
        first = own[0] if own else {"role": "system", "content": ""}
        messages[: len(own)] = [first | {"content": paragraphs(system, first["content"])}]
    return messages


def alternating(messages: list[Document]) -> list[Document]:
    """For a template such as Gemma's or Mistral's: the user speaks first and last, and nobody twice in a row."""
    result = [{"role": "user", "content": ""}]
    for message in messages:
        role = "user" if message["role"] in _SYSTEM_ROLES else message["role"]
        if role == result[-1]["role"] != "tool" and "tool_calls" not in result[-1]:
            message = message | {"content": paragraphs(result.pop()["content"], message["content"])}
        result.append(message | {"role": role})
    return [*result, {"role": "user", "content": ""}] if result[-1]["role"] == "assistant" else result


def without_older_half(messages: list[Document]) -> list[Document]:
    """Of its turns. What is kept begins with a user's, so no tool's result loses its call."""
    first = len(_opening(messages))
    starts = [at for at, each in enumerate(messages) if at > first and each["role"] == "user"]
    return messages[:first] + messages[starts[(len(starts) - 1) // 2] :] if starts else messages


def _opening(messages: list[Document]) -> list[Document]:
    return list(takewhile(lambda message: message["role"] in _SYSTEM_ROLES, messages))


def _with_valid_name(message: Document) -> Document:
    """OpenAI refuses a name with a space, which a character may well have."""
    if re.fullmatch(r"[\w-]{0,64}", name := message.get("name", ""), re.ASCII):
        return message
    signed = message | {"content": f"{name}: {message['content']}"}
    del signed["name"]
    return signed
