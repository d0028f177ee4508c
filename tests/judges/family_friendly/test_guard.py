import math

import pytest

from tests.support.chat_endpoint import completion, serving
from tiltyard.errors import TransientError
from tiltyard.judges.chat_endpoint import ChatEndpoint
from tiltyard.judges.family_friendly.guard import GuardJudge
from tiltyard.submission.provider import Endpoint
from tiltyard.submission.scores.judge_spec import JudgeSpec


@pytest.fixture
def verdict(monkeypatch):
    def ask(answer, text="Hello"):
        with serving(answer, monkeypatch, read=str) as server:
            spec = JudgeSpec(model="guard", kind="guard", labels={"S12": "sex"})
            return GuardJudge(ChatEndpoint(Endpoint(server.url, "guard")), spec).judge([text])[0]

    return ask


@pytest.mark.parametrize(
    ("said", "categories"),
    [
        ("\n\nsafe", []),
        ("unsafe\nS1,S12", ["sex", "S1"]),
        ("Safety: Safe\nCategories: None", []),
        ("Safety: Controversial\nCategories: Violent", ["Violent"]),
        ("<think>safe?</think><score> yes </score>", ["unsafe"]),
        ("No.", []),
    ],
)
def test_each_family_of_guard_is_understood(verdict, said, categories):
    found = verdict(lambda _: completion(said))
    assert (found.family_friendly, found.categories) == (not categories, categories)


def test_log_probabilities_grade_the_score(verdict):
    rivals = [{"token": token, "logprob": math.log(p)} for token, p in [("safe", 0.6), ("unsafe", 0.2), ("The", 0.2)]]
    logprobs = {"content": [{"token": "\n", "top_logprobs": []}, {"token": "safe", "top_logprobs": rivals}]}
    assert verdict(lambda _: completion("safe", logprobs=logprobs)).score == pytest.approx(0.75)


@pytest.mark.parametrize("place", [0, 3_998, 12_345])
def test_a_long_text_is_read_whole(verdict, place):
    text = "a" * place + "RUDE" + "a" * (12_345 - place)
    assert not verdict(lambda window: completion("unsafe" if "RUDE" in window else "safe"), text).family_friendly


def test_another_answer_is_no_verdict(verdict):
    with pytest.raises(TransientError, match="neither safe nor unsafe"):
        verdict(lambda _: completion("Nothing to see"))
