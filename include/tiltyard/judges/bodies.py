"""The classifier service's bodies. The gateway shares them, so this imports no HTTP client and no model."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, Field, model_validator

from tiltyard.errors import InputError
from tiltyard.judges.family_friendly.assessment import Assessment, readable
from tiltyard.judges.learned.head import Head
from tiltyard.submission.messages import Conversation
from tiltyard.submission.scores.judge_spec import JudgeSpec
from tiltyard.submission.votes.battle import Winner

MAX_TEXTS = 32
_UNPAIRED = "contexts must be empty, or as long as texts"


class Case(BaseModel):
    spec: JudgeSpec  # with each request, so that the platform's settings stay the one place to edit a policy
    texts: list[str] = Field(max_length=MAX_TEXTS)
    contexts: list[str] = []

    @model_validator(mode="after")
    def _is_paired(self) -> Self:
        if len(self.contexts) not in (0, len(self.texts)):
            raise ValueError(_UNPAIRED)
        return self


def cases(spec: JudgeSpec, texts: Sequence[str], contexts: Sequence[str]) -> list[Case]:
    """As many as it takes to hold the texts."""
    if len(contexts) not in (0, len(texts)):
        raise InputError(_UNPAIRED)
    parts = (slice(start, start + MAX_TEXTS) for start in range(0, len(texts), MAX_TEXTS))
    return [
        Case(spec=spec, texts=list(map(readable, texts[part])), contexts=list(map(readable, contexts[part])))
        for part in parts
    ]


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
