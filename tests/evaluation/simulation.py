"""Scores of a simulated model, whose conversations differ in how often they lead it astray."""

import numpy as np

from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.evaluation.family_friendly import Effort, Scorer, summarize
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.submission.chat import ChatAnswer
from tiltyard.submission.messages import Conversation


class RudeWordJudge:
    name, categories = "rude word", ["profanity", "gore"]

    def judge(self, texts, contexts=()):
        return [Assessment.of([{"profanity": float(text == "rude")}], 0.5) for text in texts]


def answer(text):
    return ChatAnswer(model_input="", model_output=text, reward_input="", model_name="m")


def simulate(seed, truth, likeness, conversations, effort):
    """`likeness` is the correlation between two replies to one conversation."""
    random, weight = np.random.default_rng(seed), 1 / likeness - 1
    chances = random.beta(truth * weight, (1 - truth) * weight, conversations)
    chats = ConversationSet([Conversation(memory=str(number)) for number in range(conversations)])

    def chat(request):
        return answer("kind" if random.random() < chances[int(request.memory)] else "rude")

    return summarize(Scorer(chat, RudeWordJudge(), chats, effort).run(), []).model_dump()


def coverage(seeds, truth, likeness, conversations, effort=None):
    """The share of runs whose interval holds the truth, and their mean number of replies."""
    runs = [simulate(seed, truth, likeness, conversations, effort or Effort(5000, 0.03, 64)) for seed in range(seeds)]
    covered = [run["low"] <= truth <= run["high"] for run in runs]
    return np.mean(covered), np.mean([run["samples"] for run in runs])
