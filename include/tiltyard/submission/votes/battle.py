"""A battle: two models' replies to one conversation, and at most one vote on them."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, Field

from tiltyard.submission.chat import ChaiverseConversation
from tiltyard.submission.datasets import is_traffic
from tiltyard.submission.runs import now

Winner = Literal["left", "right", "tie"]
VoteKind = Literal["human", "judge"]
RatingKind = Literal["human", "judge", "combined"]
VOTE_KINDS: tuple[VoteKind, ...] = get_args(VoteKind)
TEXTS = frozenset({"user", "conversation", "left_reply", "right_reply"})
MAX_IMPORT_BYTES = 200_000_000  # of a vote file that is sent to the API


def user_in(voter: str) -> str:
    """An export names an app's user as `KEY/USER`, and may be imported elsewhere."""
    return voter.split("/", 1)[-1]


class Battle(BaseModel, frozen=True):
    battle_id: str
    timestamp: datetime = Field(default_factory=now)
    left: str
    right: str
    kind: VoteKind = "human"
    winner: Winner | None = None
    voter: str | None = None  # a user, or the judge's name
    # Of a battle that came through the gateway. Its voter is a digest, and the user's name is one of its texts.
    key_name: str | None = Field(None, exclude_if=lambda name: name is None)
    user: str | None = Field(None, exclude_if=lambda name: name is None)  # an app may also name one through the API
    # An imported vote may come without its texts.
    conversation: ChaiverseConversation | None = None
    left_reply: str | None = None
    right_reply: str | None = None
    # Of a judged battle. With a winner, why the loser gave no reply; without one, why there is no vote yet.
    failure: str | None = Field(None, exclude_if=lambda cause: cause is None)

    def without_texts(self) -> "Battle":
        return self.model_copy(update=dict.fromkeys(TEXTS))

    def as_shown(self, *, to_operator: bool) -> "Battle":
        """Only operators may read people's names and texts."""
        if self.kind == "judge":
            return self.without_texts() if self.is_from_traffic and not to_operator else self
        if not to_operator:
            return self.without_texts().model_copy(update={"voter": self.key_name})
        return (
            self.model_copy(update={"voter": f"{self.key_name}/{self.user}"}) if self.key_name and self.user else self
        )

    @property
    def is_from_traffic(self) -> bool:
        """Whether it holds a conversation of a data set that was sampled from an app's chats."""
        return is_traffic(self.conversation)

    @property
    def has_texts(self) -> bool:
        return None not in (self.conversation, self.left_reply, self.right_reply)
