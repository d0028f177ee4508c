"""What a chat app's user says about a conversation with one model."""

from typing import Self

from pydantic import AwareDatetime, BaseModel, Field, model_validator

from tiltyard.submission.chat import MAX_TEXT, MAX_TURNS
from tiltyard.submission.messages import MAX_NAME
from tiltyard.submission.request import Name
from tiltyard.validation import Strict


class Message(Strict):
    sender: str = Field(max_length=MAX_NAME, description="`user` for the person, and anything else for the model.")
    message: str = Field(max_length=MAX_TEXT)
    sent_date: AwareDatetime | None = None
    deleted: bool = False


class Feedback(Strict):
    conversation_id: Name = Field(description="The app's own id. Later feedback on it replaces the earlier.")
    user_id: Name | None = Field(None, description="The app's own id for the person. Default: the caller.")
    thumbs_up: bool | None = None
    appropriate: bool | None = Field(None, description="The propriety rating.")
    text: str = Field("", max_length=10_000)
    public: bool = Field(False, description="Whether others than operators may read the texts.")
    bot_name: str = Field("Bot", max_length=MAX_NAME)
    messages: list[Message] = Field([], max_length=MAX_TURNS)

    @model_validator(mode="after")
    def _rates_something(self) -> Self:
        if self.thumbs_up is None and self.appropriate is None:
            raise ValueError("give thumbs_up, appropriate or both")
        return self


class FeedbackTotals(BaseModel, frozen=True):
    thumbs_up: int = 0
    thumbs_down: int = 0
    propriety_score: float | None = None
    propriety_total_count: int = 0
