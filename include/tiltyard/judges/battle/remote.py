"""A reward judge that runs in the battle judge's service."""

from pydantic import BaseModel

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.judges.client import ask_service
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.judge_names import judge_name, split_revision


class Served(BaseModel):
    model: str
    name: str  # with its revision


class Pair(BaseModel):
    conversation: ChatRequest
    left: str
    right: str
    revision: str | None = None  # the service loads this one, if it has another


class Preference(BaseModel):
    name: str
    winner: Winner


class RemoteBattleJudge:
    def __init__(self, url: str, name: str) -> None:
        """Without a revision in the name, it keeps to the one that the service has now."""
        served, (model, revision) = ask_service(url, "/health", Served), split_revision(name)
        if served.model != model:
            raise TiltyardError(f"the battle judge's service has {served.model}, not {model}")
        self._url, self._revision = url, revision or split_revision(served.name)[1]
        self.name = judge_name(model, self._revision)

    def prefer(self, conversation: ChatRequest, left: str, right: str) -> Winner:
        pair = Pair(conversation=conversation, left=left, right=right, revision=self._revision)
        preference = ask_service(self._url, "/prefer", Preference, pair)
        if preference.name != self.name:
            raise TransientError(f"the battle judge's service changed from {self.name} to {preference.name}")
        return preference.winner
