"""What an app sends."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AliasChoices, BaseModel, Field, StrictBool, ValidationError, field_validator, model_validator
from pydantic_core import from_json

from tiltyard.gateway.errors import Refusal, past_the_context
from tiltyard.server.http.openai_bodies import ChatCompletionBody
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.messages import MAX_NAME, MAX_TEXT
from tiltyard.submission.votes.battle import Winner
from tiltyard.validation import Strict, brief, explain

BodyT = TypeVar("BodyT", bound=BaseModel)

MAX_BODY_BYTES = 2_000_000
Label = Annotated[str, Field(max_length=MAX_NAME, coerce_numbers_to_str=True)]
_WINNERS: dict[int | str, Winner] = {0: "left", 1: "right", "tie": "tie"}


class Metadata(BaseModel, frozen=True):
    """Other keys are the app's own."""

    conversation_id: Label | None = None
    bot_name: Label | None = None
    user_name: Label | None = None
    retry_of: Label | None = Field(None, description="The completion that the user asked to have again.")


class GatewayChat(ChatCompletionBody):
    model: str = Field(max_length=200, description="A submission's id, an alias or `arena`.")
    user: str | None = Field(
        None,
        max_length=200,
        coerce_numbers_to_str=True,
        validation_alias=AliasChoices("user", "safety_identifier"),
        description="The app's user. Also read as `safety_identifier`.",
    )
    metadata: Metadata = Metadata()
    tools: list[Any] = Field([], description="Taken if `tool_choice` is `auto` or `none`. The answer is always text.")
    functions: list[Any] = []

    def chat(self) -> ChatRequest:
        return super().chat().model_copy(update=self.metadata.model_dump(include=_NAMES, exclude_none=True))

    def for_server(self, *, stream: bool, **changes: Any) -> dict[str, Any]:
        """Without the user's id and the app's metadata, which a submitter's server has no need of."""
        fields = self.model_dump(exclude={"model", "user", "metadata", "tools", "functions"}, exclude_none=True)
        fields |= self.metadata.model_dump(include=_NAMES, exclude_none=True)
        return fields | {"stream": stream, "stream_options": {"include_usage": True}} | changes


_NAMES = {"bot_name", "user_name"}


class FeedbackBody(Strict):
    completion_id: str = Field(max_length=200)
    thumbs_up: StrictBool | None = None
    appropriate: StrictBool | None = None
    text: str | None = Field(None, max_length=10_000)
    chosen: Literal[0, 1, "tie"] | None = Field(None, description="The vote on an `arena` completion.")

    @field_validator("chosen", mode="before")
    @classmethod
    def _is_no_boolean(cls, chosen: Any) -> Any:
        if isinstance(chosen, bool):
            raise ValueError('must be 0, 1 or "tie"')
        return chosen

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.ratings or self.text or self.winner):
            raise ValueError("give thumbs_up, appropriate, text or chosen")
        return self

    @property
    def ratings(self) -> dict[str, bool]:
        return self.model_dump(include={"thumbs_up", "appropriate"}, exclude_none=True)

    @property
    def winner(self) -> Winner | None:
        return None if self.chosen is None else _WINNERS[self.chosen]


def read_body(kind: type[BodyT], data: bytes) -> BodyT:
    try:
        given = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(400, "invalid_json", f"the body is not valid JSON: {error}") from None
    if not isinstance(given, dict):
        raise Refusal(400, "invalid_json", f"expected an object of named fields, not {brief(given)}")
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] in ("string_too_long", "too_long") and first["loc"][0] == "messages":
            raise past_the_context(f"less than a message of {MAX_TEXT:,} characters", explain(error)) from None
        raise Refusal(400, "invalid_value", explain(error), ".".join(map(str, first["loc"])) or None) from None
