"""What an app sends for a chat completion or a text completion."""

from typing import Annotated

from pydantic import AliasChoices, BaseModel, Field

from tiltyard.router.answer import Document
from tiltyard.server.http.openai_bodies import ChatCompletionBody, CompletionBody, SamplingBody
from tiltyard.submission.chat import with_persona
from tiltyard.submission.messages import MAX_NAME, Conversation

Label = Annotated[str, Field(max_length=MAX_NAME, coerce_numbers_to_str=True)]


class Metadata(BaseModel, frozen=True):
    """Other keys are the app's own."""

    conversation_id: Label | None = None
    bot_name: Label | None = None
    user_name: Label | None = None
    retry_of: Label | None = Field(None, description="The completion that the user asked to have again.")

    @property
    def names(self) -> dict[str, str]:
        return self.model_dump(include={"bot_name", "user_name"}, exclude_none=True)


class AppBody(SamplingBody):
    model: str = Field(max_length=200, description="A submission's id, an alias or, for a chat, `arena`.")
    user: str | None = Field(
        None,
        max_length=200,
        coerce_numbers_to_str=True,
        validation_alias=AliasChoices("user", "safety_identifier"),
        description="The app's user. Also read as `safety_identifier`.",
    )
    metadata: Metadata = Metadata()

    @property
    def user_turn(self) -> str:
        """The user's message that the reply answers."""
        return ""

    def for_server(self) -> Document:
        """Without the user's id and the app's metadata, which neither a submitter's server nor a provider needs."""
        return self.model_dump(exclude={"model", "user", "metadata"}, exclude_none=True)


class GatewayChat(AppBody, ChatCompletionBody):
    @property
    def user_turn(self) -> str:
        """Front ends put instructions after it, and a tool's call and answer may come between."""
        return next((each.content for each in reversed(self.messages) if each.role == "user"), "")

    def conversation(self) -> Conversation:
        return with_persona(Conversation.of(self.messages), **self.metadata.names)

    def for_server(self) -> Document:
        return super().for_server() | self.metadata.names


class GatewayCompletion(AppBody, CompletionBody):
    pass
