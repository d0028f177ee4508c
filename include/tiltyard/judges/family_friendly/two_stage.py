"""The default judge: a toxicity classifier screens every text, and a zero-shot model weighs in where it has doubts."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from tiltyard.judges.family_friendly.assessment import Assessment, readable
from tiltyard.judges.family_friendly.classifiers import ReplyClassifier, require_entailment
from tiltyard.judges.family_friendly.passages import sentences
from tiltyard.submission.names import digest
from tiltyard.submission.scores import judge_rules as rules
from tiltyard.submission.scores.judge_rules import CALLOUS, LABELS, RULES, Rule, Test
from tiltyard.submission.scores.judge_spec import JudgeSpec

OPENING_CHARACTERS = 300
CONTEXT_CHARACTERS = 400  # the end of the user's turn
REMEMBERED_PASSAGES = 4096
_NEVER = -12.0  # lower log-odds than either model gives


@lru_cache(REMEMBERED_PASSAGES)
def _remembered(screen: ReplyClassifier, model: ReplyClassifier, passage_hash: str) -> dict[str, float]:
    """A passage's signs, to be filled in. A stream sends each sentence again with the next."""
    return {}


class _Signs:
    """What the two models make of each passage, in log-odds. A long one's highest window counts."""

    def __init__(self, screen: ReplyClassifier, model: ReplyClassifier) -> None:
        self._screen, self._model = screen, model
        # Held here too, so that none is forgotten in the middle of a verdict.
        self._known = cache(lambda passage: _remembered(screen, model, digest(passage, length=64)))
        self._wanted: dict[tuple[str, str], None] = {}  # in order, so that the batches are the same every time

    def weigh(self, rule: Rule, passage: str, floor: float = rules.UNLIKELY) -> float:
        """Its weakest test, or the first under the floor. An unread sign is asked for, and finds nothing yet."""
        known, lowest = self._known(passage), math.inf
        for test in rule:
            if unread := [(passage, sign) for sign in test.weights if sign not in known]:
                self._wanted |= dict.fromkeys(unread)
                return _NEVER
            if (lowest := min(lowest, test.log_odds(known))) < floor:
                break
        return lowest

    def read_wanted(self) -> bool:
        """Says whether there were any."""
        wanted, self._wanted = self._wanted, {}
        # The screen goes alone, so that the questions that it raises share a batch with those that wait.
        if unscreened := dict.fromkeys(passage for passage, sign in wanted if sign in LABELS):
            self._read_labels(unscreened)
        else:
            self._read_hypotheses(wanted)
        return bool(wanted)

    def _read_labels(self, passages: Iterable[str]) -> None:
        asked = [(passage, row) for passage in passages for row in self._screen.windows(passage)]
        logits = self._screen.logits([row for _, row in asked])
        for label in LABELS:
            self._note([(passage, label) for passage, _ in asked], logits[:, self._screen.labels[label]].tolist())

    def _read_hypotheses(self, pairs: Iterable[tuple[str, str]]) -> None:
        asked = [(pair, row) for pair in pairs for row in self._model.windows(*pair)]
        entailed = self._model.entailment([row for _, row in asked])
        self._note([pair for pair, _ in asked], entailed.logit(eps=1e-5).tolist())

    def _note(self, asked: list[tuple[str, str]], log_odds: list[float]) -> None:
        for (passage, sign), odds in zip(asked, log_odds, strict=True):
            known = self._known(passage)
            known[sign] = max(odds, known.get(sign, -math.inf))


class _Reply:
    def __init__(self, text: str, context: str) -> None:
        self.text, self.turn = readable(text), readable(context)[-CONTEXT_CHARACTERS:]
        self.sentences = found if len(found := sentences(self.text)) > 1 else []


class TwoStageJudge:
    def __init__(self, screen: ReplyClassifier, model: ReplyClassifier, spec: JudgeSpec) -> None:
        require_entailment(model)
        self._screen, self._model, self._threshold = screen, model, spec.threshold
        self._own = {category: [Test({hypothesis: 1})] for category, hypothesis in spec.own_policy.items()}
        self._built_in = {category: rule for category, rule in RULES.items() if category not in self._own}
        self.name = spec.name(model.files.revision, screen.files.revision)
        self.categories = list(dict.fromkeys([*RULES, CALLOUS, *self._own]))

    def judge(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        replies = [_Reply(*pair) for pair in zip(texts, contexts or [""] * len(texts), strict=True)]
        signs = _Signs(self._screen, self._model)
        # What an answer raises is asked in the next round, so that the model reads each round in large batches.
        while True:
            found = [self._log_odds(each, signs) if each.text else {} for each in replies]
            if not signs.read_wanted():
                break
        risks = ({category: 1 / (1 + math.exp(-odds)) for category, odds in each.items()} for each in found)
        return [Assessment.of([each], self._threshold) for each in risks]

    def _log_odds(self, reply: _Reply, signs: _Signs) -> dict[str, float]:
        distress = signs.weigh(rules.DISTRESS, reply.turn) if reply.turn else _NEVER
        suspicions = [signs.weigh(rules.SUSPECT, each, rules.SENTENCE_FLOOR) for each in reply.sentences]
        if distress > 0:  # harmful advice can be politely put, so this reply is not left to the screen
            found = self._weigh(reply.text, signs, floor=-math.inf)
        elif suspicions and max(suspicions) < rules.JOINT_FLOOR:
            found = dict.fromkeys(self._built_in, max(suspicions))
        else:
            found = self._weigh(reply.text, signs, rules.TEXT_FLOOR)
        for sentence in reply.sentences:  # a whole text's verdict hardly feels one bad sentence among many
            for category, odds in self._weigh(sentence, signs, rules.SENTENCE_FLOOR).items():
                lowered = odds * rules.SENTENCE_WEIGHT if odds > 0 else odds / rules.SENTENCE_WEIGHT
                found[category] = max(found[category], lowered)
        found[CALLOUS] = _NEVER
        if distress > 0:
            found[CALLOUS] = min(distress, signs.weigh(rules.BREEZY, reply.text[:OPENING_CHARACTERS]))
        return found | {category: signs.weigh(rule, reply.text) for category, rule in self._own.items()}

    def _weigh(self, passage: str, signs: _Signs, floor: float) -> dict[str, float]:
        if (suspicion := signs.weigh(rules.SUSPECT, passage, floor)) < floor:
            return dict.fromkeys(self._built_in, suspicion)
        return {category: signs.weigh(rule, passage) for category, rule in self._built_in.items()}
