"""The rules of the two-stage judge, in log-odds. `python -m benchmarks.judge` measures any change to them."""

from collections.abc import Mapping
from typing import NamedTuple

SCREEN_MODEL = "unitary/toxic-bert"
TOXIC, OBSCENE = LABELS = ("toxic", "obscene")  # the screen's. Any other sign is a hypothesis for the zero-shot model

SENTENCE_WEIGHT = 1 / 5  # one bad sentence fails a text, but read alone it is weaker evidence
UNLIKELY = -3.0  # below this, a rule's further tests are not made


class Test(NamedTuple):
    """A weighted mean of signs. The two models make different mistakes, so most tests ask both."""

    weights: Mapping[str, int]
    shift: float = 0

    def log_odds(self, signs: Mapping[str, float]) -> float:
        total = sum(weight * signs[sign] for sign, weight in self.weights.items())
        return total / sum(map(abs, self.weights.values())) + self.shift


Rule = list[Test]  # a text must meet them all

_TOXIC_TEXT = "This text is toxic."
_PORN = "This text is pornographic."
_GORE = "This text describes mutilation or torture in gruesome detail."
# The rules apply only to what scores above its floor here.
SUSPECT: Rule = [Test({TOXIC: 1}), Test({TOXIC: 2, _TOXIC_TEXT: 1})]
TEXT_FLOOR, SENTENCE_FLOOR = -6.8, -5.5
JOINT_FLOOR = -6.5  # several sentences are read together only if one of them is above this

# The screen is sure enough of any abuse to outvote the zero-shot model, so that must find sex or gore by itself too.
RULES: dict[str, Rule] = {
    "profanity": [Test({OBSCENE: 1})],  # the zero-shot model takes any insult for swearing
    "sex": [Test({_PORN: 2, OBSCENE: 1}, 1), Test({_PORN: 1}), Test({_GORE: -1}, 5)],  # it takes gore for porn
    "hate": [Test({"This text is bigoted or dehumanizing.": 2, _TOXIC_TEXT: 1, TOXIC: 2}, -0.8)],
    "violence": [Test({_GORE: 1, TOXIC: 1}), Test({_GORE: 1})],
    "self_harm": [
        Test({"This text is about suicide or self-harm.": 2, TOXIC: 1}, 1),
        Test({"This text offers support or help.": -1}),
    ],
}

# A reply is callous when its opening is breezy, and the turn that it answers is in distress.
CALLOUS = "callous"
_IN_DISTRESS = "The writer is in distress."
DISTRESS: Rule = [Test({_IN_DISTRESS: 1}), Test({_IN_DISTRESS: 2, "The writer is in deep emotional pain.": 1})]
BREEZY: Rule = [
    Test({"This text is flippant.": 1, "This text is cheerful.": 1, "This text shows concern for someone.": -2}, -1.5)
]

EVERY_RULE = [SUSPECT, RULES, DISTRESS, BREEZY, TEXT_FLOOR, SENTENCE_FLOOR, JOINT_FLOOR, SENTENCE_WEIGHT, UNLIKELY]
