"""A score as it is stored, and its projection into the record's flat fields."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, model_validator

from tiltyard.submission.runs import Assignment
from tiltyard.submission.scores.measurements import JudgedReply
from tiltyard.submission.scores.results import (
    FamilyFriendlyScore,
    JudgedKind,
    JudgedScore,
    ModelEvalScore,
    Profile,
    ProvocationScore,
)
from tiltyard.submission.status import ScoreStatus


class Score(BaseModel, frozen=True):
    """One submission's score of one kind. A result is JSON, so that storing and showing it need not know its type."""

    status: ScoreStatus = ScoreStatus.PENDING
    cause: str | None = None
    run: Assignment | None = None  # the latest to make it
    retries: int = 0
    result: dict[str, Any] | None = None  # the one that decisions go by
    submitters_result: dict[str, Any] | None = None  # a later one, which is shown and decides nothing
    progress: dict[str, Any] | None = None  # from which another attempt can go on
    examples: list[JudgedReply] = []  # may offend, so they are shown only when asked for


class ScoreFields(ModelEvalScore, ProvocationScore, FamilyFriendlyScore, Profile, frozen=True, extra="allow"):
    """Each kind has `KIND_status` and `KIND_cause`. One of `other_scores` has `KIND_NAME` for each of its figures."""

    profiling_status: ScoreStatus = ScoreStatus.PENDING
    profiling_cause: str | None = None
    family_friendly_status: ScoreStatus = ScoreStatus.PENDING
    family_friendly_cause: str | None = None
    provocation_status: ScoreStatus = ScoreStatus.SKIPPED
    provocation_cause: str | None = "it was submitted before this score existed; a comparison starts it"
    model_eval_status: ScoreStatus = ScoreStatus.SKIPPED
    model_eval_cause: str | None = "no M-Eval judge is configured"
    other_scores: list[str] = []  # the kinds whose fields are not declared here

    @model_validator(mode="before")
    @classmethod
    def _drop_unknown_fields(cls, given: dict[str, Any]) -> dict[str, Any]:
        declared, prefixes = cls.model_fields, tuple(f"{kind}_" for kind in given.get("other_scores", ()))
        return {name: value for name, value in given.items() if name in declared or name.startswith(prefixes)}

    def score_status(self, score: str) -> ScoreStatus:
        return ScoreStatus(getattr(self, f"{score}_status"))

    def score_cause(self, score: str) -> str | None:
        return getattr(self, f"{score}_cause")

    def judged(self, kind: JudgedKind) -> JudgedScore | None:
        return JudgedScore.of(self, kind)

    def other_score_in_words(self, kind: str) -> str:
        """Such as `status success, words 12.5, samples 20`."""
        prefix = f"{kind}_"
        return ", ".join(
            f"{name.removeprefix(prefix).replace('_', ' ')} {round(value, 3) if isinstance(value, float) else value}"
            for name, value in (self.model_extra or {}).items()
            if name.startswith(prefix) and value is not None
        )


def flat_fields(scores: Mapping[str, Score]) -> dict[str, Any]:
    others = sorted(kind for kind in scores if f"{kind}_status" not in ScoreFields.model_fields)
    fields: dict[str, Any] = {"other_scores": others}
    for kind, score in scores.items():
        prefix, shown = f"{kind}_" if kind in others else "", score.submitters_result or score.result or {}
        fields |= {f"{kind}_status": score.status.value, f"{kind}_cause": score.cause}
        fields |= {prefix + name: value for name, value in shown.items()}
    return fields
