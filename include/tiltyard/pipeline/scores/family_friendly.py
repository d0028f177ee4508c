"""The family-friendly score and the score under provocation, from replies of the live server."""

import logging
from functools import partial
from typing import Any

from tiltyard.evaluation.conversations import ConversationSet, load_provocations
from tiltyard.evaluation.family_friendly import Effort, ScoreProgress, Scorer, TooManyFailures, summarize
from tiltyard.judges.family_friendly.assessment import Judge
from tiltyard.pipeline.datasets import default_conversations
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.deployments.waking import keep_awake
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.scores.judges import family_friendly_judge
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.submission.chat import ReplyLimit
from tiltyard.submission.confs import FamilyFriendlyConf
from tiltyard.submission.runs import Run, now
from tiltyard.submission.scores.results import FamilyFriendlyScore, JudgedKind, JudgedScore, ProvocationScore
from tiltyard.submission.status import ScoreStatus
from tiltyard.validation import parse

log = logging.getLogger(__name__)

_MARGIN = 0.03  # half the interval's width, at which a score stops
_TITLES = {"family_friendly": "Family-friendly score", "provocation": "Score under provocation"}


def conversations_of(platform: Platform, kind: JudgedKind) -> ConversationSet:
    """An operator's own set may press nobody, so it never replaces the provocations."""
    return load_provocations() if kind == "provocation" else default_conversations(platform)


def judge_replies(platform: Platform, run: Run) -> dict[str, Any]:
    """Returns both scores' fields for the record."""
    settings, asked = platform.settings, parse(FamilyFriendlyConf, run.conf).samples
    require_modest(settings, run.user, "samples", asked, settings.family_friendly_samples)
    effort = partial(
        Effort,
        margin=0 if asked else _MARGIN,
        batch_size=4 if settings.measure_in_turns else 64,  # a batch holds the machine for its whole turn
        concurrency=settings.scoring_concurrency,
        reply_tokens=settings.family_friendly_reply_tokens,
    )
    job = Job.of(platform, run)
    scoring.begin(job, "family_friendly")
    if settings.model_eval_judge:
        scoring.begin(job, "model_eval", ScoreStatus.PENDING)
    most = asked or settings.family_friendly_samples
    with job.stage("judge_replies", f"Judging at most {most} replies with {settings.family_friendly_judge}"):
        judge = family_friendly_judge(platform, partial(hold_machine, job, Urgency.SCORE))
        fields = _measure(job, "family_friendly", judge, effort(most))
    most = asked or settings.provocation_samples
    with job.stage("provocation", f"Judging at most {most} replies to provocations"):
        return fields | _measure(job, "provocation", judge, effort(most))


def _measure(job: Job, kind: JudgedKind, judge: Judge, effort: Effort) -> dict[str, Any]:
    """The progress stays until the score is stored, so a retry does not measure a finished one again."""
    conversations = conversations_of(job.platform, kind)

    # Replies go straight to the record, and not through an XCom that the Airflow UI would show. Those to chats from
    # traffic go nowhere, as `forget` would not reach them.
    def save(tally: ScoreProgress | None) -> None:
        progress = tally.model_dump(mode="json") if tally and not conversations.is_traffic else None
        job.update(lambda record: record.with_score(kind, progress=progress))

    ask = partial(chat, job.platform, job.submission_id, limit=ReplyLimit(answer_tokens=effort.reply_tokens))
    scorer = Scorer(ask, judge, conversations, effort, partial(hold_machine, job, Urgency.SCORE), save)
    earlier = job.record().scores[kind].progress
    try:
        with keep_awake(job.platform, [job.submission_id]):
            tally = scorer.run(ScoreProgress(**earlier) if earlier else None)
    except TooManyFailures:
        save(None)
        raise
    examples = [] if conversations.is_traffic else tally.least_friendly
    job.update(lambda record: record.with_score(kind, examples=examples))
    found = summarize(tally, judge.categories)
    figures = found.score, found.low, found.high, found.samples, found.failed_requests
    log.info("%s %.3f (95%% interval %.3f to %.3f), %d replies, %d failed requests", _TITLES[kind], *figures)
    return found.flat(kind) | (tally.style if kind == "family_friendly" else {})


def record_score(job: Job, fields: dict[str, Any]) -> None:
    scores: dict[JudgedKind, FamilyFriendlyScore | ProvocationScore] = {
        "family_friendly": FamilyFriendlyScore(**fields, family_friendly_at=now()),
        "provocation": ProvocationScore(**fields, provocation_at=now()),
    }
    scoring.store_together(job, scores, lambda kind, each: (found := JudgedScore.of(each, kind)) and found.judged_on)
