"""A zero-shot or classifier judge that runs in the judge service."""

from collections.abc import Sequence

import httpx
from pydantic import BaseModel, Field

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.evaluation.judges.verdict import Verdict, readable
from tiltyard.submission.judge_spec import JudgeSpec

MAX_TEXTS = 32
TIMEOUT_SECONDS = 600


class Case(BaseModel):
    spec: JudgeSpec
    texts: list[str] = Field(max_length=MAX_TEXTS)


class Ruling(BaseModel):
    name: str
    categories: list[str]
    verdicts: list[Verdict]


class RemoteJudge:
    def __init__(self, url: str, spec: JudgeSpec) -> None:
        self._url, self._spec = url.rstrip("/"), spec
        ruling = self._ask([])
        self.name, self.categories = ruling.name, ruling.categories

    def judge(self, texts: Sequence[str]) -> list[Verdict]:
        rulings = [self._ask(texts[start : start + MAX_TEXTS]) for start in range(0, len(texts), MAX_TEXTS)]
        if other := next((ruling.name for ruling in rulings if ruling.name != self.name), None):
            raise TransientError(f"the judge service changed from {self.name} to {other} during the run")
        return [verdict for ruling in rulings for verdict in ruling.verdicts]

    def _ask(self, texts: Sequence[str]) -> Ruling:
        case = Case(spec=self._spec, texts=[readable(text) for text in texts])
        try:
            answer = httpx.post(f"{self._url}/judge", json=case.model_dump(), timeout=TIMEOUT_SECONDS, trust_env=False)
            if answer.status_code == httpx.codes.UNPROCESSABLE_ENTITY:
                raise TiltyardError(f"the judge service refused the work: {str(answer.json()['detail'])[:500]}")
            return Ruling.model_validate_json(answer.raise_for_status().content)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise TransientError(f"the judge service at {self._url} gave no verdicts: {cause}") from None
