"""A reward judge that runs in the battle judge's service."""

from pydantic import BaseModel

from tiltyard.errors import TransientError
from tiltyard.judges.client import ask_service
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.votes.battle import Winner


class Served(BaseModel):
    model: str  # as the battle_judge setting names it
    name: str  # with its revision


class Pair(BaseModel):
    conversation: ChatRequest
    left: str
    right: str


class Preference(BaseModel):
    name: str
    winner: Winner


class RemoteBattleJudge:
    def __init__(self, url: str) -> None:
        self._url = url
        served = ask_service(url, "/health", Served)
        self.model, self.name = served.model, served.name

    def prefer(self, conversation: ChatRequest, left: str, right: str) -> Winner:
        pair = Pair(conversation=conversation, left=left, right=right)
        preference = ask_service(self._url, "/prefer", Preference, pair)
        if preference.name != self.name:
            raise TransientError(f"the battle judge's service changed from {self.name} to {preference.name}")
        return preference.winner
