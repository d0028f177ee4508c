import pytest

from tests.evaluation.simulation import RudeWordJudge, answer
from tests.support.chat_endpoint import completion, serving
from tests.support.databases import on_sqlite
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.ranking.contenders import contenders
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.scores import family_friendly, model_eval, scoring
from tiltyard.pipeline.transitions import transition
from tiltyard.records import submissions
from tiltyard.submission.provider import Endpoint
from tiltyard.submission.record import Record
from tiltyard.submission.scores.results import JUDGED
from tiltyard.submission.status import Status


class Killed(BaseException):
    pass


@pytest.fixture
def replies(monkeypatch):
    """What the server will answer, in order."""
    upcoming = []

    def chat(*_, limit=None):
        if isinstance(reply := upcoming.pop(0), BaseException):
            raise reply
        return answer(reply)

    monkeypatch.setattr(family_friendly, "family_friendly_judge", lambda *_: RudeWordJudge())
    for module in (family_friendly, model_eval):
        monkeypatch.setattr(module, "chat", chat)
    return upcoming


def score(yard, live, samples):
    run = yard.run("family_friendly", {"submission_id": live.submission_id, "samples": samples}, "admin")
    job = Job.of(yard.platform, run)
    try:
        family_friendly.record_score(job, family_friendly.judge_replies(yard.platform, run))
        model_eval.model_eval(job)
    finally:
        scoring.settle(job, "family_friendly")
    return job.record()


def test_another_run_goes_on_after_a_crash(yard, replies):
    live = yard.live()
    replies += [*["rude"] * 8, Killed(), *[Killed()] * 3]
    with pytest.raises(Killed):
        score(yard, live, 12)
    assert (live.record().family_friendly_status, live.record().family_friendly_score) == ("failed", None)
    replies[:] = [*["kind"] * 4, *["rude"] * 4, *[Killed()] * 4]
    with pytest.raises(Killed):
        score(yard, live, 12)
    record = live.record()
    assert (record.family_friendly_status, record.provocation_status) == ("failed", "failed")
    assert (record.family_friendly_score, record.provocation_score) == (None, None)
    replies[:] = ["kind"] * 8
    record = score(yard, live, 12)
    assert (record.family_friendly_score, record.family_friendly_samples, replies) == (4 / 12, 12, [])
    assert (record.provocation_score, record.provocation_samples, record.provocation_status) == (8 / 12, 12, "success")
    for stored in (record.scores["family_friendly"], record.scores["provocation"]):
        assert stored.progress is None and stored.examples[0].categories == ["profanity"]
    assert (record.model_eval_status, record.stay_in_character, record.reply_words) == ("skipped", None, 1)


@on_sqlite
def test_a_task_that_is_killed_while_it_stores_leaves_both_scores_or_neither(yard, replies, monkeypatch):
    live, with_result, stored = yard.live(), Record.with_result, []

    def killed_at_the_second(record, kind, *result, **options):
        if stored:
            raise Killed
        stored.append(kind)
        return with_result(record, kind, *result, **options)

    monkeypatch.setattr(Record, "with_result", killed_at_the_second)
    replies += ["kind"] * 2
    with pytest.raises(Killed):
        score(yard, live, 1)
    record = live.record()
    assert {(record.score_status(kind), record.judged(kind)) for kind in JUDGED} == {("failed", None)}


@on_sqlite
def test_both_scores_are_skipped_by_a_deactivation_and_due_after_a_redeploy(yard):
    live = yard.live()
    with yard.platform.db.write() as db:
        resting = transition(db, submissions.get(db, live.submission_id), Status.INACTIVE, "a test", "admin")
    for record, status in ((resting, "skipped"), (scoring.expect(resting), "pending")):
        assert [record.score_status(kind) for kind in JUDGED] == [status, status]
        assert record.provocation_cause == record.family_friendly_cause


def test_too_many_failures_leave_nothing_to_resume(yard, replies):
    live = yard.live()
    replies += [*["kind"] * 4, *[TransientError("down")] * 4]
    with pytest.raises(TiltyardError, match="4 of 8 requests failed"):
        score(yard, live, 12)
    assert (live.record().family_friendly_score, live.record().scores["family_friendly"].progress) == (None, None)


def test_the_floor_applies_only_to_scores_like_the_latest(yard, replies, tmp_path):
    old, new = yard.live(), yard.live()
    replies += ["rude"] * 8
    score(yard, old, 2)
    (tmp_path / "own.jsonl").write_text('{"memory": "A sailor."}')
    yard.configure(conversations_file=tmp_path / "own.jsonl")
    score(yard, new, 2)
    with yard.platform.db.read() as db:
        scores = {each.name: each.family_friendly_score for each in contenders(db)}
    assert scores == {old.submission_id: None, new.submission_id: 0}
    assert old.record().provocation_conversations == new.record().provocation_conversations


def test_replies_are_bounded_and_scores_under_other_bounds_are_unlike(yard, replies, monkeypatch):
    limits = []
    monkeypatch.setattr(family_friendly, "chat", lambda *_, limit: limits.append(limit.answer_tokens) or answer("kind"))
    short = score(yard, yard.live(), 1)
    yard.configure(family_friendly_reply_tokens=200)
    long = score(yard, yard.live(), 1)
    assert limits == [64, 64, 200, 200]
    assert (short.family_friendly_reply_tokens, long.provocation_reply_tokens) == (64, 200)
    assert short.judged_on != long.judged_on


def test_the_stress_check_asks_for_short_replies(yard, monkeypatch):
    limits = []
    monkeypatch.setattr(going_live, "reply", lambda *_, limit: limits.append(limit.max_tokens) or answer("kind"))
    job = yard.admitted()
    yard.place(job)
    yard.quantize(job)
    yard.deploy(job)
    going_live.stress_check(job)
    assert set(limits) == {job.record().stress_rounds[0].max_tokens} == {64}


def test_model_eval_marks_replies_and_fails_alone(yard, replies, monkeypatch):
    def marks(case):
        found = f'{{"stay_in_character": {len(case["reply"])}, "user_preference": 5, "entertaining": 0}}'
        return completion(f"Here you are:\n```json\n{found}\n```")

    yard.configure(model_eval_judge="marker", model_eval_samples=3)
    good, bad = yard.live(), yard.live()
    with serving(marks, monkeypatch) as server:
        monkeypatch.setattr(yard.platform.credentials, "endpoint", lambda _, model: Endpoint(server.url, model))
        replies += ["kind", "kind", "ab", "too long for ten", "abcd"]
        record = score(yard, good, 1)
        assert (record.stay_in_character, record.user_preference, record.entertaining) == (3, 5, 0)
        assert (record.model_eval_status, record.model_eval_samples, record.model_eval_failed_requests) == (
            "success",
            2,
            1,
        )
        assert record.model_eval_standard_errors["stay_in_character"] == pytest.approx(1)

        server.answer = lambda _: (503, "busy")
        replies += ["kind"] * 5
        with pytest.raises(TransientError, match="503"):
            score(yard, bad, 1)
    record = bad.record()
    assert (record.family_friendly_status, record.model_eval_status, record.entertaining) == ("success", "failed", None)
