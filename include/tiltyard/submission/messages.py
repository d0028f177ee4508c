"""A conversation as OpenAI's clients send it."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator, model_validator

MAX_TEXT = 100_000
MAX_NAME = 512  # as long as a value of OpenAI's `metadata`


class TextPart(BaseModel):
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str = Field("", max_length=MAX_TEXT)
    name: str | None = Field(None, max_length=MAX_NAME, exclude_if=lambda name: not name)

    @model_validator(mode="before")
    @classmethod
    def _say_what_it_did(cls, given: Any) -> Any:
        """A reply that called a tool or refused has no content, and is still a turn."""
        if not isinstance(given, dict) or given.get("content"):
            return given
        calls = given.get("tool_calls") or given.get("function_call")
        if calls or given.get("refusal"):
            return given | {"content": json.dumps(calls, ensure_ascii=False) if calls else given["refusal"]}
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
        texts = [part.get("text", part.get("refusal")) if isinstance(part, dict) else None for part in content]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("only text parts are supported")
        return "\n".join(map(str, texts))
