"""Chaiverse's body of a chat and its answer. Past the door, a chat is a `Conversation`."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from tiltyard.submission.messages import (
    MAX_NAME,
    MAX_TEXT,
    MAX_TURNS,
    SENDERS,
    Conversation,
    LabelledMessage,
    Message,
    PromptRole,
    is_unset,
)
from tiltyard.submission.options import refuse_options
from tiltyard.validation import keyword

USER_SENDER = SENDERS["user"]
SYSTEM_SENDER = SENDERS["system"]
EVENT_STREAM = "text/event-stream"  # as a chat's `Accept`, it asks for the reply as it is written

_NOT_READ = ("message", "text", "input", "inputs", "content", "query", "question", "history", "chat", "conversation")


class Turn(BaseModel):
    sender: str = Field(max_length=MAX_NAME)
    message: str = Field(max_length=MAX_TEXT)
    name: str | None = Field(None, max_length=MAX_NAME, exclude_if=is_unset, description="Who speaks, in a group chat.")

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(sender=message.sender(), message=message.text, name=message.name)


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

    @classmethod
    def of(cls, conversation: Conversation) -> Self:
        """For the outputs that have this form, such as a battle's JSON."""
        turns = list(map(Turn.of, conversation.messages))
        return cls(**conversation.model_dump(exclude={"messages"}), chat_history=turns)

    def conversation(self) -> Conversation:
        messages = list(map(self.message_of, self.chat_history))
        return Conversation(**self.model_dump(include=set(Conversation.model_fields)), messages=messages)

    def message_of(self, turn: Turn) -> Message:
        role = self.role_of(turn)
        if turn.sender == SENDERS[role]:
            return Message(role=role, content=turn.message, name=turn.name)
        return LabelledMessage(role=role, content=turn.message, name=turn.name, label=turn.sender)

    @property
    def setting(self) -> str:
        """The memory and the prompt, as one system message."""
        return self.conversation().setting

    def is_from_user(self, turn: Turn) -> bool:
        if turn.sender == self.bot_name != USER_SENDER:
            return False
        return keyword(turn.sender) in (USER_SENDER, "human", keyword(self.user_name))

    def role_of(self, turn: Turn) -> PromptRole:
        if self.is_from_user(turn):
            return "user"
        return "system" if keyword(turn.sender) == SYSTEM_SENDER != keyword(self.bot_name) else "assistant"


def chat_of(messages: Sequence[Message], memory: str = "") -> ChatRequest:
    return ChatRequest.of(Conversation.of(messages, memory))


def with_persona(conversation: Conversation, **persona: str) -> Conversation:
    """`bot_name` and `user_name` claim turns as in Chaiverse's body, so a bot called System has the system's."""
    named = conversation.model_copy(update=persona)
    chat = ChatRequest(bot_name=named.bot_name, user_name=named.user_name)
    claimed = {sender for role, sender in SENDERS.items() if chat.role_of(Turn(sender=sender, message="")) != role}
    named.messages = [chat.message_of(Turn.of(each)) if each.sender() in claimed else each for each in named.messages]
    return named


def read_conversation(given: Any) -> Conversation:
    """From Chaiverse's body. Where that has OpenAI's `messages`, they keep their tool calls."""
    if isinstance(given, Conversation):
        return given
    chat = ChatRequest.model_validate(given)
    if not isinstance(given, dict) or given.get("messages") is None:
        return chat.conversation()
    found = Conversation.of(_Messages.model_validate(given).messages, given.get("memory") or "")
    return with_persona(found, prompt=chat.prompt, bot_name=chat.bot_name, user_name=chat.user_name)


# A field that holds a conversation, and that is read and written as Chaiverse's body.
ChaiverseConversation = Annotated[
    Conversation,
    PlainValidator(read_conversation, json_schema_input_type=ChatRequest),
    PlainSerializer(ChatRequest.of, return_type=ChatRequest),
]


def only_a_conversation(given: Any) -> Any:
    """A chat is answered with the submission's own settings. Raises ValueError for a field that would be ignored."""
    if isinstance(given, dict):
        refuse_options(given, {*ChatRequest.model_fields, "messages"})
    return given


def refuse_stray_turns(given: dict[str, Any]) -> None:
    """For a file's row that seems to have none. A row may have other columns, which a request may not."""
    for name, value in given.items():
        if value and (name in _NOT_READ or (isinstance(value, list) and isinstance(value[0], dict | list))):
            raise ValueError(f"the turns belong in chat_history or messages, not in {name[:100]}")


ChatBody = Annotated[ChatRequest, BeforeValidator(only_a_conversation)]
ConversationBody = Annotated[ChaiverseConversation, BeforeValidator(only_a_conversation)]


class ReplyLimit(BaseModel, frozen=True):
    """Bounds a measurement's work, however long the submission's replies may be."""

    max_tokens: int | None = Field(None, ge=1)
    answer_tokens: int | None = Field(None, ge=1)  # after any thoughts


Part = Literal["memory", "prompt", "last_message"]


class Cuts(BaseModel):
    """What a model did not read of a conversation."""

    dropped_turns: int = Field(0, exclude_if=is_unset, description="Old turns that the model did not read whole.")
    truncated: list[Part] = Field([], exclude_if=is_unset, description="What else it read only in part.")


class ChatAnswer(Cuts):
    model_input: str
    model_output: str
    reward_input: str
    model_name: str
    reward: float | None = Field(None, description="The score of the chosen candidate.")
    reasoning_content: str = Field("", exclude_if=is_unset, description="What the model thought before it answered.")
    dropped_options: list[str] = Field([], exclude_if=is_unset, description="Settings that its provider lacks.")

    @classmethod
    def of_completion(cls, completion: dict[str, Any]) -> Self:
        """Of the best choice in a model server's chat completion, which was asked for with `include_inputs`."""
        best = completion["choices"][0]
        names = {"model_name": completion["model"], "model_output": best["message"]["content"] or ""}
        return cls.model_validate(completion | best | best["message"] | names)
