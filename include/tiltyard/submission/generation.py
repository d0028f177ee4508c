"""Sampling settings."""

from typing import Annotated, Any

from pydantic import Field, field_validator

from tiltyard.validation import Strict

MAX_STOP_LENGTH = 200
StopWord = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]
MIN_INPUT_TOKENS, DEFAULT_INPUT_TOKENS = 256, 1024
MAX_GENERATED_TOKENS = 16_384  # over all candidates of one request, which bounds its cache
UNSTATED_CONTEXT = 8192  # of a model whose config sets no limit


class GenerationParams(Strict):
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
        exclude_if=lambda value: value == 1,  # so that 0.1.0's client reads a record that does not use it
        description="Above 1, tokens of the prompt and the reply become less likely.",
    )
    stopping_words: list[StopWord] = Field(["\n"], max_length=64, description="The reply ends before any of these.")
    max_input_tokens: int = Field(
        DEFAULT_INPUT_TOKENS, ge=MIN_INPUT_TOKENS, le=2**24, description="The prompt is cut to this length."
    )
    best_of: int = Field(8, ge=1, le=64, description="Candidates that the reward chooses from.")
    max_output_tokens: int = Field(64, ge=1, le=4096, description="The longest reply.")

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
        """The default input length gives way to a short context. One that the submitter chose does not."""
        gives_way = self.max_input_tokens == DEFAULT_INPUT_TOKENS
        return MIN_INPUT_TOKENS + self.max_output_tokens if gives_way else self.context_tokens

    def within(self, context_length: int | None) -> "GenerationParams":
        if context_length is None or not self.least_context_tokens <= context_length < self.context_tokens:
            return self
        return self.model_copy(update={"max_input_tokens": context_length - self.max_output_tokens})
