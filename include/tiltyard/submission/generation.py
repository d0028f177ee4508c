"""Sampling settings."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field, field_validator

from tiltyard.validation import Strict

MAX_STOP_LENGTH = 200
StopWord = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]
MIN_INPUT_TOKENS, DEFAULT_INPUT_TOKENS = 256, 8192
SHORTEST_DEFAULT_REPLY = 64  # in tokens; a default shrinks no further
MAX_GENERATED_TOKENS = 16_384  # over the several candidates of one request, which bounds its cache
UNSTATED_CONTEXT = 8192  # of a model whose config sets no limit


class GenerationParams(Strict):
    """A submission's unset values are filled in by `defaults.py`. Those here apply where nothing else does."""

    temperature: float = Field(1.0, ge=0, description="0 is greedy.")
    top_p: float = Field(1.0, gt=0, le=1, description="Keep the likeliest tokens up to this total probability.")
    min_p: float = Field(0.0, ge=0, le=1, description="Drop tokens below this share of the likeliest one.")
    top_k: int = Field(40, ge=-1, le=1_000_000, description="Keep this many tokens; 0 or -1 keeps all.")
    presence_penalty: float = Field(0.0, ge=-2, le=2, description="Penalty on tokens that the reply already has.")
    frequency_penalty: float = Field(0.0, ge=-2, le=2, description="The same, for each time that it has them.")
    repetition_penalty: float = Field(
        1.0,
        gt=0,
        le=10,
        exclude_if=lambda value: value == 1,  # a record that does not use it has Chaiverse's keys
        description="Above 1, tokens of the prompt and the reply become less likely.",
    )
    stopping_words: list[StopWord] = Field(["\n"], max_length=64, description="The reply ends before any of these.")
    max_input_tokens: int = Field(
        DEFAULT_INPUT_TOKENS, ge=MIN_INPUT_TOKENS, le=2**24, description="The longest prompt."
    )
    best_of: int = Field(1, ge=1, le=64, description="Candidates that the reward chooses from.")
    max_output_tokens: int = Field(1024, ge=1, le=4096, description="The longest reply.")

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError(f"cannot be {str(value).lower()}")
        return value

    @property
    def candidates(self) -> int:
        """Greedy decoding would give the same reply every time."""
        return 1 if self.temperature == 0 else self.best_of

    @property
    def context_tokens(self) -> int:
        return self.max_input_tokens + self.max_output_tokens

    @property
    def cached_tokens(self) -> int:
        """Of one request, whose candidates share the prompt's."""
        return self.max_input_tokens + self.candidates * self.max_output_tokens

    @property
    def least_context_tokens(self) -> int:
        """A default length gives way to a short context. One that the submitter chose does not."""
        return self.within(MIN_INPUT_TOKENS).context_tokens

    def within(self, context_length: int | None, chosen: Collection[str] | None = None) -> "GenerationParams":
        """With the lengths cut to a model's context, except those that are `chosen`: by default, those that are set."""
        chosen = self.model_fields_set if chosen is None else chosen
        context, prompt, reply = context_length or UNSTATED_CONTEXT, self.max_input_tokens, self.max_output_tokens
        if prompt + reply <= context:
            return self
        if "max_output_tokens" not in chosen:
            room = context - (prompt if "max_input_tokens" in chosen else max(MIN_INPUT_TOKENS, context // 2))
            reply = min(reply, max(room, SHORTEST_DEFAULT_REPLY))
        if "max_input_tokens" not in chosen:
            prompt = min(prompt, max(context - reply, MIN_INPUT_TOKENS))
        return self.model_copy(update={"max_input_tokens": prompt, "max_output_tokens": reply})
