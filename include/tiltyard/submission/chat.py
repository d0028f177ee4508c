"""The body and the answer of a chat request."""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tiltyard.submission.messages import MAX_NAME, MAX_TEXT, Message
from tiltyard.submission.options import refuse_options
from tiltyard.validation import keyword

USER_SENDER = "user"
SYSTEM_SENDER = "system"
MAX_TURNS = 2_000
EVENT_STREAM = "text/event-stream"  # as a chat's `Accept`, it asks for the reply as it is written

_SENDERS = {"user": USER_SENDER, "assistant": "bot"}
_NOT_READ = ("message", "text", "input", "inputs", "content", "query", "question", "history", "chat", "conversation")


class Turn(BaseModel):
    sender: str = Field(max_length=MAX_NAME)
    message: str = Field(max_length=MAX_TEXT)
    name: str | None = Field(
        None, max_length=MAX_NAME, exclude_if=lambda name: not name, description="Who speaks, in a group chat."
    )

    @property
    def signed(self) -> str:
        """For a format that has no place for a name."""
        return f"{self.name}: {self.message}" if self.name else self.message


class _Messages(BaseModel):
    messages: list[Message] = Field(min_length=1, max_length=MAX_TURNS, fail_fast=True)


class ChatRequest(BaseModel):
    """OpenAI's `messages` may stand in place of `chat_history`."""

    memory: str = Field("", max_length=MAX_TEXT)
    prompt: str = Field("", max_length=MAX_TEXT)
    bot_name: str = Field("Bot", max_length=MAX_NAME)
    user_name: str = Field("User", max_length=MAX_NAME)
    chat_history: list[Turn] = Field([], max_length=MAX_TURNS, description="Oldest first.")

    @model_validator(mode="before")
    @classmethod
    def _read_messages(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("messages") is None:
            return given
        if given.get("chat_history"):
            raise ValueError("give messages or chat_history, not both")
        memory = given.get("memory") or ""
        if not isinstance(memory, str):
            return given
        chat = chat_of(_Messages.model_validate(given).messages, memory)
        return {"bot_name": chat.bot_name} | given | {"memory": chat.memory, "chat_history": chat.chat_history}

    @property
    def setting(self) -> str:
        """The memory and the prompt, as one system message."""
        return "\n\n".join(filter(None, [self.memory, self.prompt]))

    @property
    def key(self) -> str:
        """The same for the same words. Judged battles store it, so it must never change."""
        turns = [[turn.sender, turn.message] for turn in self.chat_history]
        return hashlib.sha256(json.dumps([self.memory, self.prompt, turns]).encode()).hexdigest()[:12]

    def after(self, system_prompt: str | None) -> "ChatRequest":
        """With a submission's own system prompt before the memory."""
        return self.model_copy(update={"memory": "\n\n".join(filter(None, [system_prompt, self.memory]))})

    def is_from_user(self, turn: Turn) -> bool:
        if turn.sender == self.bot_name != USER_SENDER:
            return False
        return keyword(turn.sender) in (USER_SENDER, "human", keyword(self.user_name))

    def role_of(self, turn: Turn) -> Literal["system", "user", "assistant"]:
        if self.is_from_user(turn):
            return "user"
        return "system" if keyword(turn.sender) == SYSTEM_SENDER != keyword(self.bot_name) else "assistant"


def chat_of(messages: Sequence[Message], memory: str = "") -> ChatRequest:
    """The system messages that open it are the memory. A later one, or a tool's answer, is a turn in its place."""
    turns: list[Turn] = []
    for message in messages:
        turn = Turn(sender=_SENDERS.get(message.role, SYSTEM_SENDER), message=message.content, name=message.name)
        joined = "\n".join(filter(None, [memory, turn.signed]))
        if message.role in ("system", "developer") and not turns and len(joined) <= MAX_TEXT:
            memory = joined
        else:
            turns.append(turn)
    # The reply is that of the only assistant with a name, unless that name would make other turns look like its own.
    bots = {message.name for message in messages if message.role == "assistant" and message.name}
    named = {"bot_name": bots.pop()} if len(bots) == 1 and keyword(min(bots)) != SYSTEM_SENDER else {}
    return ChatRequest(memory=memory, chat_history=turns, **named)


def only_a_conversation(given: Any) -> Any:
    """A chat is answered with the submission's own settings. Raises ValueError for a field that would be ignored."""
    if isinstance(given, dict):
        refuse_options(given, {*ChatRequest.model_fields, "messages"})
        if not (given.get("chat_history") or given.get("messages")):
            refuse_stray_turns(given)
    return given


def refuse_stray_turns(given: dict[str, Any]) -> None:
    """For a conversation that seems to have none."""
    for name, value in given.items():
        if value and (name in _NOT_READ or (isinstance(value, list) and isinstance(value[0], dict | list))):
            raise ValueError(f"the turns belong in chat_history or messages, not in {name[:100]}")


ChatBody = Annotated[ChatRequest, BeforeValidator(only_a_conversation)]


class ReplyLimit(BaseModel, frozen=True):
    """Bounds a measurement's work, however long the submission's replies may be."""

    max_tokens: int | None = Field(None, ge=1)
    answer_tokens: int | None = Field(None, ge=1)  # after any thoughts


Part = Literal["memory", "prompt", "last_message"]


def _is_empty(value: object) -> bool:
    return not value


class Cuts(BaseModel):
    """What a model did not read of a conversation."""

    dropped_turns: int = Field(0, exclude_if=_is_empty, description="Old turns that the model did not read whole.")
    truncated: list[Part] = Field([], exclude_if=_is_empty, description="What else it read only in part.")


class ChatAnswer(Cuts):
    model_config = ConfigDict(protected_namespaces=())

    model_input: str
    model_output: str
    reward_input: str
    model_name: str
    reward: float | None = Field(None, description="The score of the chosen candidate.")
    reasoning_content: str = Field("", exclude_if=_is_empty, description="What the model thought before it answered.")
