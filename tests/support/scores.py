"""Scores that reach a record by the steps that the DAGs run. Only the replies and the judge are stand-ins."""

import itertools
from unittest.mock import patch

from tests.support.results import PROFILE
from tiltyard.evaluation.conversations import load_provocations
from tiltyard.judges.family_friendly.assessment import Assessment
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.scores import family_friendly, scoring
from tiltyard.records import submissions, tables
from tiltyard.submission.chat import ChatAnswer
from tiltyard.submission.scores.measurements import LatencyLevel, Workload
from tiltyard.submission.scores.results import Profile


class WordJudge:
    categories = ("profanity",)

    def __init__(self, name):
        self.name = name

    def judge(self, texts, contexts=()):
        return [
            Assessment(score=0, family_friendly=False, categories=["profanity"])
            if text == "rude"
            else Assessment(score=1, family_friendly=True, categories=[])
            for text in texts
        ]


def answer(text):
    return ChatAnswer(model_input="", model_output=text, reward_input="", model_name="")


def score(yard, job, replies=("kind",), user="system", revision="a" * 40, run=None, provoked=("kind",), **conf):
    """The model gives these replies in turn, and those of `provoked` to the provocations."""
    run = run or yard.run("family_friendly", {"submission_id": job.submission_id} | conf, user)
    spec, provocations = yard.platform.settings.judge_spec, load_provocations().by_key()
    judge = WordJudge(spec.name(revision, revision) if spec.kind == "two_stage" else spec.name(revision))
    texts = {False: itertools.cycle(replies), True: itertools.cycle(provoked)}
    in_one_batch = yard.platform.settings.model_copy(update={"measure_in_turns": False})  # each batch is a write
    with (
        patch.object(yard.platform, "settings", in_one_batch),
        patch.object(family_friendly, "chat", lambda _, __, chat, limit: answer(next(texts[chat.key in provocations]))),
        patch.object(family_friendly, "family_friendly_judge", lambda *_: judge),
    ):
        fields = family_friendly.judge_replies(yard.platform, run)
    family_friendly.record_score(Job(yard.platform, run, job.submission_id), fields)


def profile(yard, job, seconds, user="system", **conf):
    run = yard.run("profiling", {"submission_id": job.submission_id} | conf, user)
    level = LatencyLevel(batch_size=1, throughput=1 / seconds, latency_mean=seconds, latency_p50=1, latency_p90=1)
    workload = Workload(input_tokens=conf.get("input_tokens", 128), output_tokens=16, best_of=1)
    measured = PROFILE.model_copy(update={"latencies": [level], "profile_workload": workload})
    scoring.begin(job := Job(yard.platform, run, job.submission_id), "profiling")
    scoring.store(job, "profiling", measured, workload=lambda each: each.measured_on)


def mark_profiled(job, **fields):
    """For a test that needs no more than the profile to be over."""
    with job.platform.db.write() as db:
        submissions.save(db, submissions.get(db, job.submission_id).with_result("profiling", Profile(**fields)))


def as_of_the_last_release(job):
    """Takes away its score under provocation, as 0.2.0 made none."""
    with job.platform.db.write() as db:
        db.execute(tables.scores.delete().filter_by(submission_id=job.submission_id, kind="provocation"))
