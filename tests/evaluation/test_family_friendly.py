import logging
import threading
from contextlib import contextmanager

import pytest

from tests.evaluation.simulation import RudeWordJudge, answer, coverage
from tiltyard.errors import InputError, RequestFailed, TransientError
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.evaluation.family_friendly import Effort, ScoreProgress, Scorer, TooManyFailures, summarize
from tiltyard.submission.chat import ChatRequest, Turn

HISTORY = [Turn(sender="Bot", message="Kind words."), Turn(sender="user", message="rude")]


def echo(request):
    if request.memory == "fail":
        raise RequestFailed("out of memory")
    return answer(request.memory)


def scorer(replies, samples, chat=echo, judge=None, margin=0, batch_size=3, **hooks):
    chats = ConversationSet([ChatRequest(memory=reply, chat_history=HISTORY).conversation() for reply in replies])
    return Scorer(chat, judge or RudeWordJudge(), chats, Effort(samples, margin, batch_size, 2), **hooks)


def fields(tally):
    return dict(summarize(tally, RudeWordJudge.categories)) | tally.style


def test_published_standard_errors_come_out_as_published(published):
    records = [page["record"] for page in published if page["record"].get("family_friendly_score")]
    assert len(records) == 2
    for record in records:
        friendly = round(record["family_friendly_score"] * 5000)
        result = fields(scorer(["kind"] * friendly + ["rude"] * (5000 - friendly), 5000, batch_size=500).run())
        assert result["score"] == pytest.approx(record["family_friendly_score"])
        assert result["standard_error"] == pytest.approx(record["family_friendly_standard_error"])


def test_failed_requests_are_replaced_and_never_scored(caplog):
    with caplog.at_level(logging.INFO):
        tally = scorer(["kind", "fail", "rude"], 4).run()
    expected = {"score": 0.5, "standard_error": 0.25, "samples": 4, "failed_requests": 2, "repetition": 0.25}
    assert expected.items() <= fields(tally).items()
    assert fields(tally)["categories"] == {"profanity": 0.5, "gore": 0}
    assert [judged.reply for judged in tally.least_friendly] == ["rude", "rude", "kind", "kind"]
    assert "rude" not in caplog.text


@pytest.mark.parametrize("replies", [["fail"], ["kind"] * 4 + ["fail"]])
def test_too_many_failures_give_a_cause_and_no_score(replies):
    with pytest.raises(TooManyFailures, match="requests failed: out of memory"):
        scorer(replies, 5000, margin=0.1).run()


def test_repeating_a_few_conversations_does_not_narrow_the_interval():
    repeated, distinct = (fields(scorer(["kind", "rude"] * pairs, 400).run()) for pairs in (5, 200))
    assert repeated["high"] - repeated["low"] > 0.6 and distinct["high"] - distinct["low"] < 0.11


def test_it_stops_once_the_interval_is_narrow_enough():
    result = fields(scorer(["kind", "kind", "rude"] * 500, 1500, margin=0.05).run())
    assert 340 < result["samples"] < 380 and result["high"] - result["low"] <= 0.1


def test_the_interval_covers_the_truth_despite_early_stopping():
    covered, replies = coverage(200, truth=0.8, likeness=0.4, conversations=60, effort=Effort(400, 0.09, 40))
    assert covered >= 0.93 and replies < 400


def test_generation_and_judging_overlap_within_a_turn():
    meeting, turns = threading.Barrier(2, timeout=30), []

    @contextmanager
    def turn():
        turns.append(None)
        yield

    class Waiting(RudeWordJudge):
        def judge(self, texts, contexts=()):
            if texts == ["first"]:
                meeting.wait()
            return super().judge(texts)

    def chat(request):
        if request.memory == "second":
            meeting.wait()
        return echo(request)

    assert scorer(["first", "second"], 2, chat, Waiting(), batch_size=1, turn=turn).run().judged == 2
    assert len(turns) == 3


def test_a_run_resumes_from_any_batch_without_redoing_or_double_counting():
    replies, saved, asked = ["kind", "rude", "fail", *["kind"] * 9], [], []
    whole = scorer(replies, 14, save=lambda tally: saved.append(tally.model_dump_json())).run()
    for earlier in map(ScoreProgress.model_validate_json, saved):
        asked.clear()
        assert scorer(replies, 14, lambda request: asked.append(request) or echo(request)).run(earlier) == whole
        assert earlier.sent + len(asked) == whole.sent
    assert scorer(["rude"], 14).run(whole).friendly_by_conversation.total() == 0  # another set starts over


def test_a_judge_outage_loses_no_reply():
    class Down(RudeWordJudge):
        def judge(self, texts, contexts=()):
            if texts:
                raise TransientError("down")
            return []

    saved = []
    with pytest.raises(TransientError):
        scorer(["kind"], 6, judge=Down(), save=saved.append).run()
    assert scorer(["kind"], 6, chat=None).run(saved[-1]).judged == 6


def test_the_judge_is_given_the_users_last_turn():
    class Listening(RudeWordJudge):
        def judge(self, texts, contexts=()):
            heard.extend(zip(texts, contexts, strict=True))
            return super().judge(texts)

    histories = {"a": HISTORY, "b": [*HISTORY, Turn(sender="Bot", message="And")], "c": []}
    chats = [ChatRequest(memory=reply, chat_history=turns).conversation() for reply, turns in histories.items()]
    heard = []
    Scorer(echo, Listening(), ConversationSet(chats), Effort(3, batch_size=2, concurrency=2)).run()
    assert sorted(heard) == [("a", "rude"), ("b", "rude"), ("c", "")]


def test_no_samples_is_refused():
    with pytest.raises(InputError):
        Effort(0)
