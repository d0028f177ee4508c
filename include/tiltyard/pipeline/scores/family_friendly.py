"""The family-friendly score, from replies of the live server."""

import logging
from functools import partial
from typing import Any

from tiltyard.evaluation.conversations import load_conversations
from tiltyard.evaluation.family_friendly import Effort, Scorer, TooManyFailures, summarize
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.scores.judges import family_friendly_judge
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.records import submissions
from tiltyard.submission.chat import ReplyLimit
from tiltyard.submission.confs import FamilyFriendlyConf
from tiltyard.submission.projection import family_friendly_fields, family_friendly_score_in
from tiltyard.submission.runs import Run
from tiltyard.submission.scores.progress import ScoreProgress
from tiltyard.submission.scores.results import Results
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
        job.update(lambda record: record.replace(model_eval_status=ScoreStatus.PENDING, model_eval_cause=None))

    # Replies go straight to the record, and not through an XCom that the Airflow UI would show.
    def save(tally: ScoreProgress | None) -> None:
        job.update(lambda record: record.with_internal(tally=tally))

    with job.stage(
        "judge_replies", f"Judging at most {effort.max_samples} replies with {settings.family_friendly_judge}"
    ):
        conversations = load_conversations(settings.conversations_path)
        turn = partial(hold_machine, job, Urgency.SCORE)
        judge = family_friendly_judge(platform, turn)
        ask = partial(chat, platform, job.submission_id, limit=ReplyLimit(answer_tokens=effort.reply_tokens))
        scorer = Scorer(ask, judge, conversations, effort, turn, save)
        try:
            score = summarize(scorer.run(job.record().internal.tally), judge.categories)
        except TooManyFailures:
            save(None)
            raise
        figures = score.score, score.low, score.high, score.samples, score.failed_requests
        log.info("Family-friendly score %.3f (95%% interval %.3f to %.3f), %d replies, %d failed requests", *figures)
    return family_friendly_fields(score)


def record_score(job: Job, fields: dict[str, Any]) -> None:
    scoring.store(job, "family_friendly", Results(family_friendly=family_friendly_score_in(fields)))
    with job.platform.db.write() as db:
        record = submissions.get(db, job.submission_id)
        if tally := record.internal.tally:
            submissions.save(db, record.with_internal(tally=None, least_friendly=tally.least_friendly))
