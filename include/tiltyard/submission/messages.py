"""A conversation, as every part of the platform holds it: OpenAI's messages, and the persona that they belong to."""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator
from pydantic_core import PydanticCustomError

from tiltyard.validation import keyword

MAX_TEXT = 100_000
MAX_NAME = 512  # as long as a value of OpenAI's `metadata`
MAX_TURNS = 2_000

PromptRole = Literal["system", "user", "assistant"]
SENDERS: dict[PromptRole, str] = {"system": "system", "user": "user", "assistant": "bot"}


def is_unset(value: object) -> bool:
    return not value


class TextPart(BaseModel):
    text: str


def text_of(parts: list[Any]) -> str:
    texts = [part.get("text", part.get("refusal")) if isinstance(part, dict) else None for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("only text parts are supported")
    return "\n".join(map(str, texts))


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str = Field("", max_length=MAX_TEXT)
    name: str | None = Field(None, max_length=MAX_NAME, exclude_if=is_unset)
    # Of any shape, as data sets have many.
    tool_calls: Any = Field(None, exclude_if=is_unset)
    function_call: Any = Field(None, exclude_if=is_unset)
    tool_call_id: Any = Field(None, exclude_if=is_unset)

    @model_validator(mode="before")
    @classmethod
    def _find_its_text(cls, given: Any) -> Any:
        """A reply that called a tool or refused has no content, and is still a turn."""
        if not isinstance(given, dict) or given.get("content"):
            return given
        if calls := given.get("tool_calls") or given.get("function_call"):
            if len(json.dumps(calls, ensure_ascii=False)) > MAX_TEXT:
                raise PydanticCustomError("too_long", f"its tool calls have more than {MAX_TEXT:,} characters")
            return given | {"content": ""}
        if given.get("refusal"):
            return given | {"content": given["refusal"]}
        if "content" not in given and given.keys() - {"role", "name"}:
            raise ValueError("its text belongs in content")
        return given

    @field_validator(
        "content",
        mode="before",
        json_schema_input_type=Annotated[str, Field(max_length=MAX_TEXT)] | list[TextPart] | None,
    )
    @classmethod
    def _join_text_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return "" if content is None else content
        return text_of(content)

    @property
    def prompt_role(self) -> PromptRole:
        """A prompt has three roles, so a tool's answer is the system's."""
        return self.role if self.role == "user" or self.role == "assistant" else "system"

    @property
    def text(self) -> str:
        """What a prompt shows of it."""
        calls = self.tool_calls or self.function_call
        return json.dumps(calls, ensure_ascii=False) if calls and not self.content else self.content

    @property
    def signed(self) -> str:
        """Its text, for a format that has no place for a name."""
        return f"{self.name}: {self.text}" if self.name else self.text

    def sender(self) -> str:
        """What Chaiverse's body calls its speaker."""
        return SENDERS[self.prompt_role]


class LabelledMessage(Message):
    """From a Chaiverse turn with a sender of its own. Keys and exports have that word, and no prompt does."""

    label: str

    def sender(self) -> str:
        return self.label


class Conversation(BaseModel):
    messages: list[Message] = Field([], max_length=MAX_TURNS)  # oldest first, after the opening system messages
    memory: str = Field("", max_length=MAX_TEXT)  # those system messages, which a formatter places apart
    prompt: str = Field("", max_length=MAX_TEXT)  # Chaiverse's scene, between the memory and the messages
    bot_name: str = Field("Bot", max_length=MAX_NAME)
    user_name: str = Field("User", max_length=MAX_NAME)

    @classmethod
    def of(cls, messages: Sequence[Message], memory: str = "") -> Self:
        """The system messages that open it join the memory. A later one stays in its place."""
        rest: list[Message] = []
        for message in messages:
            is_opening = not rest and message.role in ("system", "developer")
            if is_opening and len(joined := "\n".join(filter(None, [memory, message.signed]))) <= MAX_TEXT:
                memory = joined
            else:
                rest.append(message)
        # The reply is that of the only assistant with a name, unless Chaiverse's body would read it as the system's.
        bots = {message.name for message in messages if message.role == "assistant" and message.name}
        named = {"bot_name": bots.pop()} if len(bots) == 1 and keyword(min(bots)) != SENDERS["system"] else {}
        return cls(messages=rest, memory=memory, **named)

    @classmethod
    def asking(cls, text: str) -> Self:
        return cls(messages=[Message(role="user", content=text)])

    @property
    def setting(self) -> str:
        """The memory and the prompt, as one system message."""
        return paragraphs(self.memory, self.prompt)

    @property
    def last_text(self) -> str:
        return self.messages[-1].text if self.messages else ""

    @property
    def key(self) -> str:
        """The same for the same words. Judged battles store it, so it must never change."""
        turns = [[message.sender(), message.text] for message in self.messages]
        return hashlib.sha256(json.dumps([self.memory, self.prompt, turns]).encode()).hexdigest()[:12]

    def after(self, system_prompt: str | None) -> Self:
        """With a submission's own system prompt before the memory."""
        return self.model_copy(update={"memory": paragraphs(system_prompt, self.memory)})

    def request_fields(self) -> dict[str, Any]:
        """For the body of a model server's `/v1/chat/completions`, which reads them back as this conversation."""
        return self.model_dump()


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
