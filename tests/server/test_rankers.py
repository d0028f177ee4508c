import pytest

from tiltyard.server.engine import Candidate
from tiltyard.server.rankers import LogProbabilityRanker
from tiltyard.submission.chat import ChatRequest, Turn

CHAT = ChatRequest(
    chat_history=[
        Turn(sender="Bot", message="Welcome aboard, sailor!"),
        Turn(sender="user", message="Where do we sail?"),
    ]
).conversation()


def score(text, mean_logprob):
    return LogProbabilityRanker().score(CHAT, "", [Candidate(text, [0], mean_logprob, "stop")])[0]


def test_a_fresh_reply_scores_its_mean_log_probability():
    assert score(" North, past the reef.", -2.5) == -2.5


@pytest.mark.parametrize("text", ["", "  ", " ...", " where do we SAIL", " Welcome aboard, sailor.", " ha" * 12])
def test_empty_replies_echoes_and_repeats_lose_to_a_less_likely_reply(text):
    assert score(text, -0.1) < score(" We sail north, past the reef.", -2.5)
