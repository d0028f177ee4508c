"""A zero-shot or classifier judge that runs in the judge service."""

from collections.abc import Sequence

from pydantic import BaseModel, Field

from tiltyard.errors import TransientError
from tiltyard.judges.client import ask_service
from tiltyard.judges.family_friendly.verdict import Verdict, readable
from tiltyard.submission.scores.judge_spec import JudgeSpec

MAX_TEXTS = 32


class Case(BaseModel):
    spec: JudgeSpec
    texts: list[str] = Field(max_length=MAX_TEXTS)


class Ruling(BaseModel):
    name: str
    categories: list[str]
    verdicts: list[Verdict]


class RemoteJudge:
    def __init__(self, url: str, spec: JudgeSpec) -> None:
        self._url, self._spec = url, spec
        ruling = self._ask([])
        self.name, self.categories = ruling.name, ruling.categories

    def judge(self, texts: Sequence[str]) -> list[Verdict]:
        rulings = [self._ask(texts[start : start + MAX_TEXTS]) for start in range(0, len(texts), MAX_TEXTS)]
        if other := next((ruling.name for ruling in rulings if ruling.name != self.name), None):
            raise TransientError(f"the judge service changed from {self.name} to {other} during the run")
        return [verdict for ruling in rulings for verdict in ruling.verdicts]

    def _ask(self, texts: Sequence[str]) -> Ruling:
        case = Case(spec=self._spec, texts=[readable(text) for text in texts])
        return ask_service(self._url, "/judge", Ruling, case)
