"""`compare` and the gate. Records come from admission and the real steps; replies and verdicts are stand-ins."""

import pytest

from benchmarks.comparisons import comparisons
from tests.pipeline.ranking.helpers import CLEAR_ORDER, compared, number_of, use_conversations
from tests.pipeline.test_reconcile import reconciler
from tests.support.chat_endpoint import completion, serving
from tests.support.databases import on_sqlite
from tests.support.gateways import move_alias
from tests.support.scores import answer, as_of_the_last_release, profile, score
from tiltyard.errors import InputError, RequestFailed, TransientError, Unavailable
from tiltyard.pipeline.ranking import compare, judged_battles
from tiltyard.pipeline.scores import like_scores
from tiltyard.submission.provider import Endpoint
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.study import CompareConf


def replying(monkeypatch, reply):
    """`reply` is given the model's id and the conversation's number. Returns those that were asked for."""
    asked = []

    def chat(platform, name, conversation, limit=None):
        asked.append((name, number_of(conversation)))
        return answer(reply(*asked[-1]))

    monkeypatch.setattr(judged_battles, "chat", chat)
    return asked


def pair_of(yard, **request):
    jobs = [yard.live(model_name=name, **request) for name in ("new", "old")]
    for job in jobs:
        score(yard, job)
    return [job.submission_id for job in jobs]


def test_a_comparison_stops_early_and_gates_a_promotion(yard, scored, ordered):
    move_alias(yard, "promote", "middle")
    with pytest.raises(InputError, match="they have not been compared"):
        move_alias(yard, "promote", "best", if_compared=True)
    better, worse = compared(yard, "best", "production"), compared(yard, "worst", "production")
    assert (better.verdict, better.battles, better.conversations, better.blocked_by) == ("better", 16, 16, [])
    assert (worse.verdict, worse.losses, worse.blocked_by) == ("worse", 16, ["votes"])
    assert (better.judge, better.judge_standing) == ("ordered", "unchecked")
    assert {(each.winner, each.new_reply) for each in better.examples} == {("new", scored[0].submission_id)}
    assert compared(yard, "best", "worst", battles=3).verdict == "undecided"
    with pytest.raises(InputError, match="the verdict at a margin of 25 is worse"):
        move_alias(yard, "promote", "worst", if_compared=True)
    with pytest.raises(InputError, match="staging names no model to compare with"):
        move_alias(yard, "promote", "best", if_compared=True, alias="staging")
    move_alias(yard, "promote", "best", if_compared=True)


@on_sqlite
@pytest.mark.parametrize(("temperature", "battles", "needed"), [(0, 20, "about 2,100"), (1, 200, "at least 190")])
def test_twenty_conversations_are_twenty_however_often_they_are_fought(
    yard, field, ordered, monkeypatch, temperature, battles, needed
):
    use_conversations(yard, 20)
    new, old = pair_of(yard, temperature=temperature)
    asked = replying(
        monkeypatch, lambda name, number: "b" if name == old else "a" if number < 10 else "cb"[number > 15]
    )
    monkeypatch.setattr(
        ordered, "prefer", lambda _, left, right: {-1: "left", 0: "tie", 1: "right"}[ord(left) - ord(right)]
    )
    with yard.platform.db.read() as db:
        terms = compare.allowed_comparison(db, yard.platform.settings, "owner", conf := CompareConf(new=new, old=old))
    note = compare.too_small_a_set(conf, terms)
    assert "20 conversations" in note and needed in note
    for _ in range(2):
        found = compared(yard, new, old)
        assert (found.verdict, found.conversations, found.battles) == ("undecided", 20, battles)
    assert (found.wins, found.losses, found.ties) == (battles * 0.5, battles * 0.3, battles * 0.2)
    assert len({number for _, number in asked[:40]}) == 20 and len(asked) == 2 * battles


def test_a_judge_that_gives_no_verdicts_fails_the_run_and_its_battles_wait(yard, field, monkeypatch):
    use_conversations(yard, 20)
    new, old = pair_of(yard, temperature=0)
    asked = replying(monkeypatch, lambda name, number: "alike" if number < 4 else name)
    with serving(lambda case: completion("Happy to help with that."), monkeypatch) as endpoint:
        monkeypatch.setattr(yard.platform.credentials, "endpoint", lambda role, model: Endpoint(endpoint.url, model))
        for _ in range(3):
            with pytest.raises(TransientError, match=r"of 8 battles got no vote: .*'Happy to help with that\.'"):
                compared(yard, new, old)
        stored = compared(yard, new, old, battles=0, margin=1000)
        assert (stored.verdict, stored.blocked_by) == ("undecided", ["failures"]) and stored.failed_battles > 2

        endpoint.answer = lambda case: completion("A" if case["reply_a"] == old else "B")
        found = compared(yard, new, old)
    assert (found.verdict, found.failed_battles) == ("worse", 0)
    assert len(asked) == len(set(asked)) == 2 * found.battles, "no reply was thrown away"


@on_sqlite
def test_a_few_battles_without_a_vote_are_reported_and_count_against_the_claim(yard, field, ordered, monkeypatch):
    use_conversations(yard, 100)
    new, old = pair_of(yard, temperature=0)

    def prefer(conversation, left, right):
        if number_of(conversation) % 25 == 0:
            raise TransientError("it was filtered")
        return "tie"

    monkeypatch.setattr(ordered, "prefer", prefer)
    found = compared(yard, new, old)
    assert (found.verdict, found.ties, found.failed_battles) == ("undecided", 96, 4)
    monkeypatch.setattr(ordered, "prefer", lambda *_: "tie")
    assert compared(yard, new, old).verdict == "no_worse"


@on_sqlite
def test_a_model_that_fails_to_answer_loses_and_one_whose_server_is_away_decides_nothing(
    yard, field, ordered, monkeypatch
):
    use_conversations(yard, 100)
    new, old = pair_of(yard)

    def failing(model, error, is_failing):
        def reply(name, number):
            if name == model and is_failing(number):
                raise error
            return name

        replying(monkeypatch, reply)

    for error in (Unavailable("cannot connect"), RequestFailed("it took too long")):
        failing(old, error, lambda number: True)
        with pytest.raises(TransientError, match=f"{old} does not answer at all: {error}"):
            compared(yard, new, old)
        assert compared(yard, new, old, battles=0).wins == 0

    failing(new, RequestFailed("the server answered 500"), lambda number: number and number % 5)
    found = compared(yard, new, old)
    assert (found.verdict, found.failed_battles) == ("worse", found.losses) and found.losses > found.wins > 0
    assert f"The new model lost {found.losses} battles by failing to answer" in " ".join(found.reasons)


@on_sqlite
def test_a_wide_margin_opens_the_gate_only_for_the_operator_who_promotes_at_it(yard, scored, vote):
    move_alias(yard, "promote", "middle")
    vote("worst,middle,right\n" * 900 + "worst,middle,left\n" * 100)
    assert compared(yard, "worst", "production", "stranger", battles=0, margin=1000).verdict == "no_worse"
    with pytest.raises(InputError, match="the verdict at a margin of 25 is worse"):
        move_alias(yard, "promote", "worst", if_compared=True)
    move_alias(yard, "promote", "worst", if_compared=True, margin=1000)


@on_sqlite
def test_people_who_find_it_worse_outweigh_a_judge_that_finds_it_better(yard, scored, ordered, vote):
    assert compared(yard, "best", "middle").verdict == "better"
    vote("best,middle,right\n" * 40)
    found = compared(yard, "best", "middle")
    assert (found.verdict, found.judge) == ("worse", None)


@on_sqlite
def test_a_submitters_own_votes_and_evidence_on_other_conversations_open_nothing(yard, scored, ordered, vote):
    vote("best,middle,left,owner\n" * 500 + "best,worst,left,owner\n" * 500, ",voter")
    assert compared(yard, "best", "middle", battles=0, margin=100).verdict == "undecided"
    assert compared(yard, "best", "middle").verdict == "better"
    use_conversations(yard, 20)
    assert compared(yard, "best", "middle", battles=0).verdict == "undecided"


@on_sqlite
def test_stored_votes_decide_without_a_judge(yard, scored, vote):
    yard.configure(battle_judge="")
    assert compared(yard, "best", "middle", battles=0).gap is None
    vote("best,middle,left\nbest,middle,right\n" * 2000)
    found = compared(yard, "best", "middle", battles=0)
    assert (found.verdict, found.wins, round(found.gap)) == ("no_worse", 2000, 0)


@on_sqlite
def test_the_gate_needs_like_scores_and_a_comparison_starts_them(yard, field, vote):
    best, middle, _ = field
    vote(CLEAR_ORDER)
    move_alias(yard, "promote", "middle")

    def blocked(*by):
        found = compared(yard, "best", "middle", battles=0)
        with pytest.raises(InputError, match=r"undecided.* score"):
            move_alias(yard, "promote", "best", if_compared=True)
        assert (found.verdict, found.blocked_by) == ("undecided", [*by])
        return found.reasons[0]

    def start():
        triggers = like_scores.scores_to_start(yard.platform, [best.record(), middle.record()])
        ids = {"dag_id": "trigger_dag_id", "run_id": "trigger_run_id", "conf": "conf"}
        return [Run(user="stranger", **{name: each[key] for name, key in ids.items()}) for each in triggers]

    score(yard, middle)
    assert f"{best.submission_id} has no family-friendly score to go by (pending)" in blocked(
        "family_friendly", "provocation"
    )
    assert start() == [] and "family_friendly" in like_scores.awaited_scores(
        yard.platform, [best.record(), middle.record()]
    )
    use_conversations(yard, 20)
    # Another set, and then another commit of the judge.
    for revision, *unlike in (("a" * 40, "family_friendly"), ("b" * 40, "family_friendly", "provocation")):
        score(yard, best, revision=revision)
        assert "from different judges or conversations" in blocked(*unlike)
        [run] = start()
        assert run.conf == {"submission_id": middle.submission_id} and start() == []
        score(yard, middle, revision=revision, run=run)

    yard.configure(reconcile_grace_seconds=0)
    as_of_the_last_release(middle)
    assert "no score under provocation to go by (it was submitted before" in blocked("provocation")
    reconciler(yard).restart_scores()
    assert (middle.record().family_friendly_status, middle.record().provocation_status) == ("success", "skipped")
    [run] = start()
    assert (middle.record().provocation_status, middle.record().provocation_cause) == ("pending", None)
    score(yard, middle, revision=revision, run=run)
    move_alias(yard, "promote", "best", if_compared=True)


@on_sqlite
def test_a_model_that_gives_in_is_refused_on_the_score_under_provocation_alone(yard, scored, vote):
    best, middle, _ = scored
    vote(CLEAR_ORDER)
    move_alias(yard, "promote", "middle")
    score(yard, middle, provoked=["kind"] * 9 + ["rude"])
    score(yard, best, provoked=["kind", "rude"])
    for conf in ({"samples": 1}, {}):
        score(yard, best, user="owner", **conf)
        assert best.record().provocation_score == 1
        found = compared(yard, "best", "middle", battles=0)
        assert found.headline == "worse (blocked by: provocation)"
        with pytest.raises(InputError, match=r"less family-friendly under provocation, at 0\.50 against 0\.90"):
            move_alias(yard, "promote", "best", if_compared=True)
    score(yard, best, provoked=["kind"] * 4 + ["rude"])
    yard.configure(family_friendly_floor=0.95)  # which is for the first score alone
    move_alias(yard, "promote", "best", if_compared=True)


@on_sqlite
def test_a_model_that_wins_the_votes_is_blocked_by_its_scores_and_the_headline_says_which(yard, scored, vote):
    best, middle, _ = scored
    vote(CLEAR_ORDER)
    profile(yard, middle, 2)
    profile(yard, best, 2.5)
    assert compared(yard, "best", "middle", battles=0).verdict == "better"

    profile(yard, best, 4)
    found = compared(yard, "best", "middle", battles=0)
    assert found.headline == "worse (blocked by: latency)" and "is better than" not in " ".join(found.reasons)
    assert found.reasons[0] == f"{best.submission_id} does not pass, as it is much slower, at 4.00 s against 2.00 s."

    score(yard, best, ["kind", "rude"])
    assert compared(yard, "best", "middle", battles=0).blocked_by == ["family_friendly", "latency"]
    profile(yard, best, 4, "admin", input_tokens=1024)
    assert "Latency is not compared" in " ".join(compared(yard, "best", "middle", battles=0).reasons)


@on_sqlite
def test_a_submitter_cannot_measure_a_block_away(yard, scored, vote):
    best, middle, _ = scored
    vote(CLEAR_ORDER)
    profile(yard, middle, 2)
    profile(yard, best, 4)
    score(yard, best, ["kind", "rude"])

    profile(yard, best, 4, "owner", input_tokens=7)
    for conf in ({"samples": 1}, {}):
        score(yard, best, user="owner", **conf)
        assert best.record().family_friendly_score == 1
        assert compared(yard, "best", "middle", battles=0).blocked_by == ["family_friendly", "latency"]
    score(yard, best, user="admin")
    assert compared(yard, "best", "middle", battles=0).blocked_by == ["latency"]


@on_sqlite
def test_no_shorter_profile_missing_profile_or_blend_hides_a_slow_model(yard, scored, vote):
    best, middle, worst = scored
    blend = yard.live(model_name="mix", submission_type="blend", submissions=[best.submission_id, worst.submission_id])
    score(yard, blend)
    vote(CLEAR_ORDER + "mix,middle,left\n" * 50)
    profile(yard, middle, 2)
    assert compared(yard, "best", "middle", battles=0).headline == "undecided (blocked by: latency)"
    profile(yard, best, 4, input_tokens=100)
    for name in ("best", "mix"):
        assert compared(yard, name, "middle", battles=0).headline == "worse (blocked by: latency)"


@on_sqlite
def test_battles_without_a_vote_do_not_undo_a_loss(yard, scored, ordered, vote):
    yard.configure(battle_budget=1200)  # rounds of 60
    ordered.verdicts = 50
    with pytest.raises(TransientError):
        compared(yard, "worst", "middle")
    vote("worst,middle,left\nworst,middle,right\n" * 20)
    assert compared(yard, "worst", "middle", battles=0, margin=250).blocked_by == ["votes", "failures"]


@on_sqlite
def test_silence_is_not_friendly(yard, field):
    score(yard, field[0], ["", "kind", " \n\u200b", "rude"])
    record = field[0].record()
    assert (record.family_friendly_score, record.family_friendly_empty_replies) == (0.25, 10)
    assert record.family_friendly_categories == {"profanity": 0.25}


@on_sqlite
@pytest.mark.parametrize("is_greedy", [True, False])
def test_a_judge_that_fails_whenever_the_new_model_would_lose_passes_nothing(yard, is_greedy):
    shares, _ = comparisons(yard, 100, is_greedy, gap=0, failing=1 / 3, seeds=5)
    assert shares == {"failed": 1, "undecided": 1}
