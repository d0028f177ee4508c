"""Scores a request's candidates, so that the best can be chosen."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

from tiltyard.modeling.reward_chat import RewardChat
from tiltyard.server.engine import Candidate
from tiltyard.server.spec import BUILT_IN_RANKER
from tiltyard.submission.messages import Conversation

# In nats a token. Sampled replies lie within about 3 of each other, and copied text is the likeliest of all.
EMPTY_PENALTY = 20.0
ECHO_PENALTY = 4.0
REPEAT_PENALTY = 4.0
RECENT_TURNS = 8
COMPARED_CHARACTERS = 2_000


class Ranker(Protocol):
    name: str

    def score(self, chat: Conversation, reward_input: str, candidates: Sequence[Candidate]) -> list[float]: ...


class RewardModelRanker:
    def __init__(self, name: str, score_texts: Callable[[Sequence[str]], list[float]]) -> None:
        self.name = name
        self._score_texts = score_texts

    def score(self, chat: Conversation, reward_input: str, candidates: Sequence[Candidate]) -> list[float]:
        return self._score_texts([reward_input + candidate.text for candidate in candidates])


class ChatRewardRanker(RewardModelRanker):
    """For a reward model that reads conversations through its own chat template."""

    def __init__(self, name: str, score_texts: Callable[[Sequence[str]], list[float]], chat: RewardChat) -> None:
        super().__init__(name, score_texts)
        self.chat = chat

    def score(self, chat: Conversation, reward_input: str, candidates: Sequence[Candidate]) -> list[float]:
        return self._score_texts([self.chat.whole(reward_input, candidate.text) for candidate in candidates])


class LearnedRanker:
    """It reads the app's conversation, as it did in training, and no formatted text."""

    def __init__(self, name: str, rewards: Callable[[Conversation, Sequence[str]], list[float]]) -> None:
        self.name = name
        self._rewards = rewards

    def score(self, chat: Conversation, reward_input: str, candidates: Sequence[Candidate]) -> list[float]:
        return self._rewards(chat, [candidate.text for candidate in candidates])


class LogProbabilityRanker:
    """Needs no second model: the likeliest reply wins unless it is empty, an echo or a repeat."""

    name = BUILT_IN_RANKER

    def score(self, chat: Conversation, reward_input: str, candidates: Sequence[Candidate]) -> list[float]:
        recent = chat.messages[-RECENT_TURNS:]
        by_user = [_words(turn.text) for turn in recent if turn.role == "user"]
        by_bot = [_words(turn.text) for turn in recent if turn.role != "user"]
        return [candidate.mean_logprob - _penalty(_words(candidate.text), by_user, by_bot) for candidate in candidates]


def _penalty(words: list[str], by_user: list[list[str]], by_bot: list[list[str]]) -> float:
    if not words:
        return EMPTY_PENALTY
    repeats = max(_closest_overlap(words, by_bot), _repeated_share(words))
    return ECHO_PENALTY * _closest_overlap(words, by_user) + REPEAT_PENALTY * repeats


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text[-COMPARED_CHARACTERS:].casefold())


def _closest_overlap(words: list[str], turns: list[list[str]]) -> float:
    """Jaccard overlap, squared so that merely sharing a subject costs little."""
    return max((len(set(words) & set(turn)) / len({*words, *turn}) for turn in turns), default=0.0) ** 2


def _repeated_share(words: list[str]) -> float:
    pairs = list(pairwise(words))
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0
