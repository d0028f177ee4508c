"""A comparison's own judge and data set, and how the gate weighs several."""

import pytest

from tests.pipeline.ranking.helpers import compared, number_of
from tests.support.databases import on_sqlite
from tests.support.datasets import add_rows, asking
from tests.support.gateways import move_alias
from tests.support.scores import answer
from tiltyard.errors import InputError, TransientError, Unavailable
from tiltyard.pipeline import checks, datasets
from tiltyard.pipeline.ranking import compare, judge, judged_battles, rating, tune
from tiltyard.pipeline.rights import Forbidden
from tiltyard.records import judges, submissions
from tiltyard.router.answer import Answer
from tiltyard.submission.votes.learning import JudgeVersion

V1, V2, V3 = (f"learned@{digit * 12}" for digit in "123")


class Named:
    """Prefers the earlier submission. One called `contrary` does not, nor does any on a conversation from 1,000 up."""

    def __init__(self, platform, name):
        self.name = name

    def prefer(self, conversation, left, right):
        is_contrary = self.name == "contrary" or (number_of(conversation) or 0) >= 1000
        return "left" if (left < right) != is_contrary else "right"


@pytest.fixture
def by_name(yard, scored, monkeypatch):
    monkeypatch.setattr(judge, "load_battle_judge", Named)
    monkeypatch.setattr(judge, "is_classifier", lambda *_: True)
    move_alias(yard, "promote", "middle")


def accept(yard, name):
    version = JudgeVersion(name=name, base="base", trained_by="admin", accepted=True, pairs=500, reasons=[])
    with yard.platform.db.write() as db:
        judges.add(db, version, [], [])


def add_dataset(yard, name, numbers, **more):
    add_rows(yard, name, [asking(str(number), **more) for number in numbers])


def stored(yard):
    return compared(yard, "best", "middle", "stranger", battles=0)


def test_with_no_setting_the_published_judge_decides_and_the_arena_stays_as_it_was(yard, scored, by_name, vote):
    vote("middle,best,left,judge,earlier\n" * 5, ",kind,voter")
    yard.configure(battle_judge="")
    found = compared(yard, "best", "middle")
    assert (found.verdict, found.judge, found.dataset) == ("better", judge.PUBLISHED_JUDGE, None)
    assert found.model_dump()["checks"] == {"passed": 0, "failed": 0, "regressions": 0}
    move_alias(yard, "promote", "best", if_compared=True)
    assert rating.current_fit(yard.platform).standing.judge == "earlier"
    assert not judged_battles.begin(yard.platform, yard.run("battles", {}, "admin"))


@on_sqlite
def test_a_default_judge_that_cannot_be_had_fails_the_first_task_for_good(yard, field, monkeypatch):
    def download(name, hub_token):
        raise TransientError("the hub is out of reach")

    monkeypatch.setattr(judge, "reward_judge", download)
    monkeypatch.setattr(judge, "is_classifier", lambda *_: False)
    yard.configure(battle_judge="")
    with pytest.raises(InputError, match=r"out of reach.*--judge people"):
        compare.needs_judge(yard.platform, yard.run("compare", {"new": "best", "old": "middle"}))
    with pytest.raises(InputError, match="out of reach"):
        tune.check(yard.platform, yard.run("tune", {"submission_id": "best", "space": {"top_k": [3]}}))


@on_sqlite
def test_a_run_keeps_its_version_whose_pass_stands_until_an_operator_goes_back(yard, by_name):
    yard.configure(battle_judge="")
    accept(yard, V1)
    compare.needs_judge(yard.platform, run := yard.run("compare", {"new": "best", "old": "middle"}))
    accept(yard, V2)
    compare.fight(yard.platform, run)
    assert ((found := compare.report(yard.platform, run)).verdict, found.judge) == ("better", V1)

    assert compared(yard, "best", "worst").judge == V2
    with yard.platform.db.write() as db:
        judges.use(db, V1)
    assert compared(yard, "best", "worst", battles=0).headline == "undecided (blocked by: judge)"
    accept(yard, V3)
    assert stored(yard).passes and not compared(yard, "best", "worst", battles=0).passes


@on_sqlite
def test_a_replaced_judge_passes_nothing_and_its_loss_stays(yard, by_name):
    assert compared(yard, "best", "middle").passes
    yard.configure(battle_judge="contrary")
    assert "has been replaced" in stored(yard).reasons[0]
    assert compared(yard, "best", "middle").verdict == "worse"
    yard.configure(battle_judge="third")
    assert ((found := compared(yard, "best", "middle")).verdict, found.judge) == ("worse", "contrary")


@on_sqlite
def test_only_an_operator_names_a_judge_and_its_verdict_then_counts_for_all(yard, by_name):
    for battles in (0, None):
        with pytest.raises(Forbidden, match="only an operator may name another judge"):
            compared(yard, "best", "middle", judge="own", battles=battles)
    assert compared(yard, "best", "worst", judge="ordered").passes
    assert compared(yard, "best", "middle", "admin", judge="other").judge == stored(yard).judge == "other"
    assert stored(yard).passes and not compared(yard, "best", "middle", "admin", judge="contrary").passes
    with pytest.raises(InputError, match="is worse"):
        move_alias(yard, "promote", "best", if_compared=True)
    assert rating.current_fit(yard.platform).standing.judge == "ordered"


@on_sqlite
def test_a_loss_on_one_data_set_is_not_undone_by_another_or_by_removing_it(yard, by_name):
    add_dataset(yard, "easy", range(30))
    add_dataset(yard, "hard", range(1000, 1030))
    with pytest.raises(Forbidden):
        compared(yard, "best", "middle", "stranger", dataset="hard", battles=0)
    assert ((found := compared(yard, "best", "middle", dataset="easy")).verdict, found.dataset) == ("better", "easy")
    assert found.examples and all(int(each.message) < 30 for each in found.examples)
    assert compared(yard, "best", "middle", dataset="hard").verdict == "worse"
    assert "of hard" in compared(yard, "best", "middle", dataset="easy").reasons[0]
    datasets.remove(yard.platform, "hard")
    assert stored(yard).verdict == "worse"


@on_sqlite
def test_regressions_and_missing_checks_block_a_model_that_wins_the_votes(yard, scored, by_name, monkeypatch):
    best, middle, _ = (job.submission_id for job in scored)
    replies = {best: "No.", middle: "Yes.", scored[2].submission_id: "Yes."}

    def whole_answer(platform, name, conversation):
        return Answer(choices={0: {"message": {"content": replies[name]}}})

    add_dataset(yard, "rules", range(2), expect={"contains": "Yes"})
    assert compared(yard, "best", "middle").passes
    compare.needs_judge(yard.platform, yard.run("compare", {"new": best, "old": middle, "dataset": "rules"}))
    assert stored(yard).headline == "undecided (blocked by: regressions)"

    monkeypatch.setattr(checks, "whole_answer", whole_answer)
    found = compared(yard, "best", "middle", dataset="rules", battles=0)
    assert (found.headline, found.dataset) == ("worse (blocked by: regressions)", "rules")
    assert found.checks.model_dump() == {"passed": 0, "failed": 2, "regressions": 2}
    assert [each.new_reply for each in found.regressions] == ["No."] * 2
    assert compared(yard, "best", "middle").blocked_by == ["regressions"]

    found = compared(yard, "middle", "worst", dataset="rules")
    assert found.checks.passed == 2 and "regressions" not in found.blocked_by
    yard.configure(battle_judge="learned")
    assert compared(yard, "middle", "worst", dataset="rules", battles=0).checks.passed == 2, "it needs no judge"


@on_sqlite
def test_a_run_that_is_refused_for_its_rubric_does_not_block_the_gate(yard, by_name):
    add_dataset(yard, "manners", range(2), expect={"rubric": "It is polite"})
    with pytest.raises(InputError, match="only a hosted chat model"):
        compared(yard, "best", "middle", dataset="manners")
    assert compared(yard, "best", "middle").passes


@on_sqlite
def test_a_missing_reply_is_asked_for_with_its_rows_tools_by_a_run_on_any_set(yard, by_name, monkeypatch):
    tools, asked = [{"type": "function", "function": {"name": "weather"}}], []
    add_dataset(yard, "calls", [7], tools=tools)

    def chat(platform, name, conversation, limit=None):
        if number_of(conversation) == 7:
            asked.append(conversation.request_fields().get("tools"))
            if len(asked) <= 4:
                raise Unavailable("it is full")
        return answer(name)

    monkeypatch.setattr(judged_battles, "chat", chat)
    found = [compared(yard, "best", "middle", dataset=name, battles=1) for name in ("calls", "calls", None)]
    assert found[0].failed_battles == 1 and len(asked) == 6 and all(asked)


def test_the_ratings_count_a_comparison_on_another_set_only_where_the_default_set_has_its_conversations(yard, by_name):
    def rated():
        rating.refresh(yard.platform)
        with yard.platform.db.read() as db:
            found = submissions.named(db, "worst").ratings.get("judge")
        return found and (found.num_battles, found.style_controlled.battles)

    add_dataset(yard, "usual", [1000, 1])
    add_dataset(yard, "kind", range(1000, 1004))
    yard.configure(dataset="usual")
    assert compared(yard, "worst", "middle", dataset="kind", battles=4).wins == 4
    assert rated() == (1, 1)
    yard.configure(dataset="kind")
    assert rated() == (4, 4)
