"""The judges that ask the classifier service."""

from collections.abc import Sequence
from typing import TypeVar

import httpx
from pydantic import BaseModel

from tiltyard.errors import TiltyardError, TransientError, cause_in_words
from tiltyard.judges.bodies import Answer, Case, Pair, Preference, Ruling, cases
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.judges.learned.head import Head
from tiltyard.submission.messages import Conversation
from tiltyard.submission.scores.judge_spec import JudgeSpec
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.judge_names import judge_name, split_revision

TIMEOUT_SECONDS = 600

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
        ruling = self._ask("/judge", Ruling, Case(spec=spec, texts=[]))
        self.name, self.categories = ruling.name, ruling.categories

    def judge(self, texts: Sequence[str], contexts: Sequence[str] = ()) -> list[Assessment]:
        rulings = (self._ask("/judge", Ruling, case) for case in cases(self._spec, texts, contexts))
        return [each for ruling in rulings for each in ruling.verdicts]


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
