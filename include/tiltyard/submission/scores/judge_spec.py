"""A family-friendly judge, as the settings describe it."""

import json
from typing import Literal

from pydantic import BaseModel

from tiltyard.submission.names import digest

JudgeKind = Literal["zero_shot", "classifier", "guard"]

DEFAULT_JUDGE = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
# By category, a statement that is true of a text that offends.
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

    def name(self, revision: str | None = None) -> str:
        """Changes whenever a verdict could."""
        rules = json.dumps([self.policy if self.kind == "zero_shot" else self.labels, self.threshold], sort_keys=True)
        model = f"{self.model}@{revision[:12]}" if revision else self.model
        return f"{model} ({self.kind.replace('_', '-')} policy {digest(rules, length=8)})"
