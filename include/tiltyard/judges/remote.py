"""The classifier service's bodies, and the judges that ask it."""

from collections.abc import Sequence
from typing import TypeVar

import httpx
from pydantic import BaseModel, Field

from tiltyard.errors import TiltyardError, TransientError, cause_in_words
from tiltyard.judges.family_friendly.assessment import Assessment, readable
from tiltyard.judges.learned.head import Head
from tiltyard.submission.messages import Conversation
from tiltyard.submission.scores.judge_spec import JudgeSpec
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.judge_names import judge_name, split_revision

MAX_TEXTS = 32
TIMEOUT_SECONDS = 600


class Case(BaseModel):
    spec: JudgeSpec  # with each request, so that the platform's settings stay the one place to edit a policy
    texts: list[str] = Field(max_length=MAX_TEXTS)
    contexts: list[str] = Field([], max_length=MAX_TEXTS)


class Pair(BaseModel):
    conversation: Conversation
    left: str
    right: str
    judge: str  # with its revision
    head: Head | None = None  # of a learned judge, as the service cannot read the store


class Answer(BaseModel):
    name: str  # of the judge, with its revision


class Ruling(Answer):
    categories: list[str]
    verdicts: list[Assessment]


class Preference(Answer):
    winner: Winner


AnswerT = TypeVar("AnswerT", bound=Answer)


class _ServiceClient:
    name = ""  # once it is known, no other judge's answer is taken

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")

    def _ask(self, route: str, answer_type: type[AnswerT], body: BaseModel | None = None) -> AnswerT:
        method, content = ("POST", body.model_dump()) if body else ("GET", None)
        try:
            response = httpx.request(method, self._url + route, json=content, timeout=TIMEOUT_SECONDS, trust_env=False)
            if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY:
                raise TiltyardError(f"the judge service refused the work: {str(response.json()['detail'])[:500]}")
            answer = answer_type.model_validate_json(response.raise_for_status().content)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError) as error:
            raise TransientError(
                f"the judge service at {self._url} gave no verdicts: {cause_in_words(error)}. "
                "`tiltyard doctor` checks it."
            ) from None
        if self.name not in ("", answer.name):
            raise TransientError(f"the judge service changed from {self.name} to {answer.name} during the run")
        return answer


class RemoteJudge(_ServiceClient):
    def __init__(self, url: str, spec: JudgeSpec) -> None:
        super().__init__(url)
        self._spec = spec
        ruling = self._rule([])
        self.name, self.categories = ruling.name, ruling.categories

    def judge(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        rulings = (self._rule(texts[start : start + MAX_TEXTS]) for start in range(0, len(texts), MAX_TEXTS))
        return [each for ruling in rulings for each in ruling.verdicts]

    def _rule(self, texts: Sequence[str]) -> Ruling:
        return self._ask("/judge", Ruling, Case(spec=self._spec, texts=[readable(text) for text in texts]))


class RemoteBattleJudge(_ServiceClient):
    def __init__(self, url: str, name: str, head: Head | None = None) -> None:
        """Without a revision in the name, it keeps to the one that the service has now."""
        super().__init__(url)
        model, revision = split_revision(name)
        served, served_revision = split_revision(self._ask("/health", Answer).name)
        if served != model and head is None:
            raise TiltyardError(f"the battle judge's service has {served}, not {model}")
        self.name, self._head = judge_name(model, revision or served_revision), head
        self._pinned = name if revision else self.name  # a setting's whole hash suits any mirror of the hub

    def prefer(self, conversation: Conversation, left: str, right: str) -> Winner:
        pair = Pair(conversation=conversation, left=left, right=right, judge=self._pinned, head=self._head)
        return self._ask("/prefer", Preference, pair).winner
