"""What a voter is shown of the queue. Nothing here names a model."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from tiltyard.submission.chat import ChaiverseConversation

VOTING_TIME = timedelta(days=3)


class BlindBattle(BaseModel, frozen=True):
    battle_id: str
    conversation: ChaiverseConversation
    left_reply: str | None  # null if its model failed to answer
    right_reply: str | None


class NextBattle(BaseModel, frozen=True):
    battle: BlindBattle | None
    waiting: int  # of those that this voter may vote on, with any that others hold
    comparisons: int  # that this voter may vote in. While there is one, more battles may come


class QueueProgress(BaseModel, frozen=True):
    run_id: str
    votes: int
    waiting: int
    ends_at: datetime
