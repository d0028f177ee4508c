"""Named data sets: what they are made from, their conversations, and what their expectations show of two models."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any, TypeGuard

from pydantic import AfterValidator, BaseModel, Field

from tiltyard.errors import RequestFailed, TiltyardError, TransientError
from tiltyard.submission.aliases import lasting_name
from tiltyard.submission.messages import Conversation
from tiltyard.submission.names import digest
from tiltyard.validation import Strict

MAX_FILE_BYTES = 50_000_000
TRAFFIC_KEY = "traffic-"  # begins the key of each conversation from traffic

DatasetName = Annotated[str, AfterValidator(lasting_name)]


class NewDataset(Strict):
    name: DatasetName
    replace: bool = Field(False, description="Take the place of a set that has this name.")


class TrafficSample(NewDataset):
    alias: Annotated[str, AfterValidator(lasting_name)]
    days: float = Field(7, gt=0, le=10_000, description="How far back to look.")
    sample: int = Field(200, ge=1, le=5_000, description="The most conversations to take.")


class Dataset(BaseModel, frozen=True):
    name: str
    conversations: int  # of a set from traffic, those whose texts are still kept
    expectations: int
    alias: str | None  # whose traffic it was sampled from
    gone: int = 0  # conversations that have expired or been erased
    version: str
    is_default: bool = False
    created_by: str
    created_at: datetime


class StructuredConversation(Conversation):
    """A row that offers the model tools, or asks for a format."""

    structure: dict[str, Any] = Field(exclude=True)

    def request_fields(self) -> dict[str, Any]:
        return super().request_fields() | self.structure


class TrafficConversation(Conversation):
    """A person's chat. Whatever is stored of it, or of a reply to it, must go when the original does."""

    completion_id: str = Field(exclude=True)

    @property
    def key(self) -> str:
        """It outlives the texts, so it is not made from them: a digest would confirm a guess."""
        return TRAFFIC_KEY + digest(self.completion_id)


def is_traffic(conversation: Conversation | None) -> TypeGuard[TrafficConversation]:
    return isinstance(conversation, TrafficConversation)


@contextmanager
def unquoted(conversation: Conversation) -> Iterator[None]:
    """Errors are logged and stored, and a model's or a judge's may quote what it read. Each keeps its kind."""
    try:
        yield
    except TiltyardError as error:
        if not is_traffic(conversation):
            raise
        if isinstance(error, RequestFailed):
            raise type(error)(error.summary) from None
        kind = TransientError if isinstance(error, TransientError) else TiltyardError
        raise kind("a judge or a model failed. The cause is left out, as it may quote a chat from traffic") from None


class CheckCounts(BaseModel, frozen=True):
    """Of a set's expectations, for the new model. A regression is also counted as failed."""

    passed: int = 0
    failed: int = 0
    regressions: int = 0


class Regression(BaseModel, frozen=True):
    message: str  # the conversation's last
    expected: str
    new_reply: str
    old_reply: str


class CheckReport(BaseModel, frozen=True):
    counts: CheckCounts = CheckCounts()
    regressions: list[Regression] = []  # the first few
    cause: str | None = None  # why the new model does not pass

    @property
    def is_fault(self) -> bool:
        """Otherwise a cause is that the evidence is lacking."""
        return self.counts.regressions > 0
