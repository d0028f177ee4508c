"""M-Eval, from replies of the live server."""

import logging
from functools import partial

from tiltyard.errors import TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.evaluation.family_friendly import MAX_FAILED_SHARE
from tiltyard.judges.model_eval import Marks, mark, summarize
from tiltyard.measurement.load import run_load
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.scores.judges import chat_endpoint
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.submission.messages import Conversation
from tiltyard.submission.scores.results import ModelEvalScore

log = logging.getLogger(__name__)


def model_eval(job: Job) -> None:
    if model := job.platform.settings.model_eval_judge:
        scoring.measure(job, "model_eval", partial(_mark_replies, model=model))


def _mark_replies(job: Job, model: str) -> ModelEvalScore:
    platform, settings = job.platform, job.platform.settings
    log.info("Marking replies with %s", model)
    judge = chat_endpoint(platform, "model_eval_judge", model)
    conversations = load_conversations(settings.conversations_path)
    chats = conversations.chats[: settings.model_eval_samples]

    def marked(request: Conversation) -> Marks:
        return mark(judge, request, chat(platform, job.submission_id, request).model_output)

    tolerated = max(1, int(len(chats) * MAX_FAILED_SHARE))
    with hold_machine(job, Urgency.SCORE):
        load = run_load(marked, chats, concurrency=settings.family_friendly_concurrency, max_errors=tolerated)
    if len(load.errors) > tolerated or not load.answers:
        raise TransientError(f"{len(load.errors)} replies could not be had or marked: {load.errors[-1]}")
    score = summarize(load.answers, len(load.errors), model, conversations.version)
    log.info("Out of 10: %s", ", ".join(f"{name} {getattr(score, name):.1f}" for name in Marks.model_fields))
    return score
