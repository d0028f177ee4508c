"""A battle: two models' replies to one conversation, and at most one vote on them."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.runs import now

Winner = Literal["left", "right", "tie"]
VoteKind = Literal["human", "judge"]  # the two are always rated apart
VOTE_KINDS: tuple[VoteKind, ...] = get_args(VoteKind)
MAX_IMPORT_BYTES = 200_000_000  # of a vote file that is sent to the API


class Battle(BaseModel, frozen=True):
    battle_id: str
    timestamp: datetime = Field(default_factory=now)
    left: str
    right: str
    kind: VoteKind = "human"
    winner: Winner | None = None
    voter: str | None = None  # a user, or the judge's name
    # An imported vote may come without its texts.
    conversation: ChatRequest | None = None
    left_reply: str | None = None
    right_reply: str | None = None

    @property
    def has_texts(self) -> bool:
        return None not in (self.conversation, self.left_reply, self.right_reply)
