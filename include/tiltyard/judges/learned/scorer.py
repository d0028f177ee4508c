"""A version of the learned judge at work."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tiltyard.errors import TiltyardError
from tiltyard.judges.learned.features import Reply, repetition, vector
from tiltyard.judges.learned.head import Head
from tiltyard.judges.learned.reader import Reader
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import Winner

EMPTY_REWARD = -1e6
_REPETITION_COST = 16  # times the square of the share: next to nothing for a refrain, and 4 for a reply said twice


class LearnedJudge:
    """Safe to call from several threads. Versions with one base can share its `Reader`."""

    def __init__(self, name: str, head: Head, base: Reader | Path) -> None:
        self.name, self._reader = name, base if isinstance(base, Reader) else Reader(base)
        self._judging, self._rewarding = np.array(head.judging), np.array(head.rewarding)

    def prefer(self, conversation: Conversation, left: str, right: str) -> Winner:
        if (one := Reply.to(conversation, left)) == (other := Reply.to(conversation, right)):
            return "tie"
        lead = self._score(one, self._judging) - self._score(other, self._judging)
        return "tie" if lead == 0 else "left" if lead > 0 else "right"

    def rewards(self, conversation: Conversation, replies: Sequence[str]) -> list[float]:
        """For best-of-N. Unlike `prefer`, it gives nothing for length, even if the voters did."""
        rewards = {text: self._reward(Reply.to(conversation, text)) for text in set(replies)}
        return [rewards[text] for text in replies]

    def _reward(self, reply: Reply) -> float:
        if not reply.text:
            return EMPTY_REWARD
        return self._score(reply, self._rewarding) - _REPETITION_COST * repetition(reply.text) ** 2

    def _score(self, reply: Reply, weights: np.ndarray) -> float:
        if len(features := vector(reply, self._reader.read(reply))) != len(weights):
            raise TiltyardError(f"the judge {self.name} was trained on another base model")
        return float(features @ weights)
