"""Makes the judge that a spec describes, of a classifier that is loaded."""

from functools import cache

from tiltyard.judges.family_friendly.assessment import Judge
from tiltyard.judges.family_friendly.classifiers import LabelJudge, ReplyClassifier, ZeroShotJudge
from tiltyard.judges.family_friendly.two_stage import TwoStageJudge
from tiltyard.judges.files import fetch_judge
from tiltyard.submission.scores.judge_rules import SCREEN_MODEL
from tiltyard.submission.scores.judge_spec import JudgeSpec


def judge_with(model: ReplyClassifier, spec: JudgeSpec, hub_token: str | None) -> Judge:
    if spec.kind == "two_stage":
        return TwoStageJudge(_screen(hub_token), model, spec)
    return ZeroShotJudge(model, spec) if spec.kind == "zero_shot" else LabelJudge(model, spec)


@cache
def _screen(hub_token: str | None) -> ReplyClassifier:
    return ReplyClassifier(fetch_judge(SCREEN_MODEL, hub_token))
