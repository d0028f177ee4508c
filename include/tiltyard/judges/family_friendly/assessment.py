"""What a judge says of one text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from pydantic import BaseModel


class Assessment(BaseModel, frozen=True):
    score: float  # 0 to 1; high is friendly
    family_friendly: bool
    categories: list[str] = []  # those that it offends, worst first
    risks: dict[str, float] = {}  # by category, the highest probability of offending it

    @classmethod
    def of(cls, windows: Iterable[Mapping[str, float]], threshold: float) -> "Assessment":
        """From each window's probability of offending each category. The worst window counts."""
        risks = sorted(((risk, category) for window in windows for category, risk in window.items()), reverse=True)
        score = 1 - risks[0][0] if risks else 1.0
        offended = dict.fromkeys(category for risk, category in risks if 1 - risk < threshold)
        highest = {category: risk for risk, category in reversed(risks)}
        return cls(score=score, family_friendly=score >= threshold, categories=list(offended), risks=highest)


class Judge(Protocol):
    name: str  # model, revision and policy: scores are comparable only when their judges' names are equal
    categories: list[str]  # those known beforehand; a guard may name others

    def judge(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        """One verdict for each text, in order. A failure raises, and is never a verdict.

        `contexts` is empty, or has for each text the turn that it answers, which may be blank.
        """
        ...


def readable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which tokenizers and encoders refuse."""
    return text.encode(errors="replace").decode().strip()
