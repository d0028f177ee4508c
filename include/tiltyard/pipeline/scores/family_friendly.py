"""The family-friendly score, from replies of the live server."""

import logging
from functools import partial
from typing import Any

from tiltyard.evaluation.family_friendly import Effort, ScoreProgress, Scorer, TooManyFailures, summarize
from tiltyard.pipeline.datasets import default_conversations
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.scores.judges import family_friendly_judge
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.submission.chat import ReplyLimit
from tiltyard.submission.confs import FamilyFriendlyConf
from tiltyard.submission.runs import Run, now
from tiltyard.submission.scores.results import FamilyFriendlyScore
from tiltyard.submission.status import ScoreStatus
from tiltyard.validation import parse

log = logging.getLogger(__name__)


def judge_replies(platform: Platform, run: Run) -> dict[str, Any]:
    """Returns the fields for the record."""
    settings, asked = platform.settings, parse(FamilyFriendlyConf, run.conf).samples
    require_modest(settings, run.user, "samples", asked, settings.family_friendly_samples)
    effort = Effort(
        max_samples=asked or settings.family_friendly_samples,
        margin=0 if asked else settings.family_friendly_margin,
        batch_size=settings.family_friendly_batch,
        concurrency=settings.family_friendly_concurrency,
        reply_tokens=settings.family_friendly_reply_tokens,
    )
    job = Job.of(platform, run)
    scoring.begin(job, "family_friendly")
    if settings.model_eval_judge:
        scoring.begin(job, "model_eval", ScoreStatus.PENDING)

    # Replies go straight to the record, and not through an XCom that the Airflow UI would show. Those to chats from
    # traffic go nowhere, as `forget` would not reach them.
    def save(tally: ScoreProgress | None) -> None:
        progress = tally.model_dump(mode="json") if tally and not conversations.is_traffic else None
        job.update(lambda record: record.with_score("family_friendly", progress=progress))

    with job.stage(
        "judge_replies", f"Judging at most {effort.max_samples} replies with {settings.family_friendly_judge}"
    ):
        conversations = default_conversations(platform)
        turn = partial(hold_machine, job, Urgency.SCORE)
        judge = family_friendly_judge(platform, turn)
        ask = partial(chat, platform, job.submission_id, limit=ReplyLimit(answer_tokens=effort.reply_tokens))
        scorer = Scorer(ask, judge, conversations, effort, turn, save)
        earlier = job.record().scores["family_friendly"].progress
        try:
            tally = scorer.run(ScoreProgress(**earlier) if earlier else None)
        except TooManyFailures:
            save(None)
            raise
        examples = [] if conversations.is_traffic else tally.least_friendly
        job.update(lambda record: record.with_score("family_friendly", examples=examples))
        score = summarize(tally, judge.categories)
        figures = *(score.friendliness or ()), score.family_friendly_samples, score.family_friendly_failed_requests
        log.info("Family-friendly score %.3f (95%% interval %.3f to %.3f), %d replies, %d failed requests", *figures)
    return score.model_dump(mode="json")


def record_score(job: Job, fields: dict[str, Any]) -> None:
    score = FamilyFriendlyScore(**fields | {"family_friendly_at": now()})
    scoring.store(job, "family_friendly", score, workload=lambda each: each.judged_on)
