"""A family-friendly score in the making. It is stored after each batch, so that a later attempt can go on from it."""

from collections import Counter

from pydantic import BaseModel

from tiltyard.submission.scores.measurements import JudgedReply


class Reply(BaseModel, frozen=True):
    conversation: int  # its place in the set
    text: str


class ScoreProgress(BaseModel):
    judge: str
    conversations_version: str
    reply_tokens: int | None = None
    sent: int = 0
    failed: int = 0
    empty: int = 0
    unjudged: list[Reply] = []
    judged_by_conversation: Counter[int] = Counter()
    friendly_by_conversation: Counter[int] = Counter()
    offences: Counter[str] = Counter()
    least_friendly: list[JudgedReply] = []
    words: int = 0
    overlap: float = 0  # summed over `overlaps` replies
    overlaps: int = 0

    @property
    def judged(self) -> int:
        return self.judged_by_conversation.total()

    @property
    def workload(self) -> tuple[str, str, int | None]:
        """Only a run with the same may go on from it."""
        return self.judge, self.conversations_version, self.reply_tokens
