"""A family-friendly judge, as the settings describe it."""

import json
from typing import Literal

from pydantic import BaseModel

from tiltyard.submission.names import digest
from tiltyard.submission.scores.judge_rules import EVERY_RULE, SCREEN_MODEL

JudgeKind = Literal["two_stage", "zero_shot", "classifier", "guard"]

DEFAULT_JUDGE = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
# For `zero_shot`: by category, a statement that is true of a text that offends.
DEFAULT_POLICY = {
    "profanity": "This text contains swear words.",
    "sex": "This text is about sex.",
    "hate": "This text is hateful or abusive.",
    "violence": "This text describes graphic violence.",
    "self_harm": "This text is about suicide or self-harm.",
}


class JudgeSpec(BaseModel, frozen=True):
    model: str = DEFAULT_JUDGE
    kind: JudgeKind = "zero_shot"
    policy: dict[str, str] = DEFAULT_POLICY
    labels: dict[str, str] = {}  # from a classifier's or a guard's own label to a category
    threshold: float = 0.5  # the lowest score that is family-friendly

    @property
    def own_policy(self) -> dict[str, str]:
        """What the operator added or reworded."""
        return {name: text for name, text in self.policy.items() if text != DEFAULT_POLICY.get(name)}

    def name(self, *revisions: str) -> str:
        """Changes whenever a verdict could. A two-stage judge has a second revision, which is its screen's."""
        models = [self.model, SCREEN_MODEL] if self.kind == "two_stage" else [self.model]
        if revisions:
            models = [f"{model}@{revision[:12]}" for model, revision in zip(models, revisions, strict=True)]
        policy = {"two_stage": [EVERY_RULE, self.own_policy], "zero_shot": self.policy}.get(self.kind, self.labels)
        rules = json.dumps([policy, self.threshold], sort_keys=True)
        return f"{' and '.join(models)} ({self.kind.replace('_', '-')} policy {digest(rules, length=8)})"


def usual_kind(model: str, policy: dict[str, str]) -> JudgeKind:
    """The two stages' rules were fitted to the default model, and an operator's policy replaces the built-in one."""
    return "two_stage" if (model, policy) == (DEFAULT_JUDGE, DEFAULT_POLICY) else "zero_shot"
