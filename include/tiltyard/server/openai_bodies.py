"""The bodies of OpenAI's routes, with vLLM's extra sampling fields."""

from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from tiltyard.errors import InputError
from tiltyard.server.engine import Sampling
from tiltyard.submission.chat import MAX_TEXT, MAX_TURNS, USER_SENDER, ChatRequest, Turn
from tiltyard.submission.generation import StopWord

# Fields that would change the answer if they were honoured, each with the value at which it does nothing.
UNSUPPORTED: dict[str, Any] = {
    "best_of": 1,
    "echo": False,
    "logit_bias": {},
    "logprobs": False,
    "min_tokens": 0,
    "repetition_penalty": 1,
    "response_format": {"type": "text"},
    "stop_token_ids": [],
    "suffix": "",
    "tools": [],
}


class StreamOptions(BaseModel, frozen=True):
    include_usage: bool = False


class SamplingBody(BaseModel, allow_inf_nan=False):
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=64)
    max_tokens: int | None = Field(
        None,
        ge=1,
        le=2**31,
        validation_alias=AliasChoices("max_completion_tokens", "max_tokens"),
        description="Also read as `max_tokens`.",
    )
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    stop: tuple[StopWord, ...] | None = Field(None, max_length=64)
    ignore_eos: bool | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, given: dict[str, Any]) -> dict[str, Any]:
        if asked := [name for name, neutral in UNSUPPORTED.items() if given.get(name, neutral) != neutral]:
            raise ValueError(f"not supported: {', '.join(asked)}")
        return given

    @field_validator(
        "stop", mode="before", json_schema_input_type=StopWord | Annotated[list[StopWord], Field(max_length=64)] | None
    )
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    def sampling(self, defaults: Sampling) -> Sampling:
        given = self.model_dump(include={field.name for field in fields(Sampling)}, exclude_none=True)
        sampling = replace(defaults, **given)
        if sampling.temperature == 0 and sampling.n > 1:
            raise InputError(f"n must be 1 at temperature 0, not {sampling.n}: greedy replies are all the same")
        return sampling


class CompletionBody(SamplingBody):
    prompt: str | list[int]

    @field_validator("prompt", mode="before", json_schema_input_type=str | list[int] | tuple[str | list[int]])
    @classmethod
    def _one_prompt(cls, prompt: Any) -> Any:
        if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
            prompt = prompt[0]
        if isinstance(prompt, str) or (isinstance(prompt, list) and all(type(token) is int for token in prompt)):
            return prompt
        raise ValueError("must be one text or one list of token ids")


class TextPart(BaseModel):
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str = Field(max_length=MAX_TEXT)

    @field_validator(
        "content", mode="before", json_schema_input_type=Annotated[str, Field(max_length=MAX_TEXT)] | list[TextPart]
    )
    @classmethod
    def _join_text_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise ValueError("only text parts are supported")
        return "\n".join(part["text"] for part in content)


class ChatCompletionBody(SamplingBody):
    messages: list[Message] = Field(min_length=1, max_length=MAX_TURNS, fail_fast=True)

    def chat(self) -> ChatRequest:
        """System messages are the memory. The submission's formatter applies, never the repo's chat template."""
        senders = {"user": USER_SENDER, "assistant": "bot"}
        memory = "\n".join(message.content for message in self.messages if message.role not in senders)
        turns = [Turn(sender=senders[m.role], message=m.content) for m in self.messages if m.role in senders]
        return ChatRequest(memory=memory[:MAX_TEXT], chat_history=turns)
