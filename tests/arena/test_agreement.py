import json

import pytest
from scipy.stats import binomtest

from tiltyard.arena.judge_standing import agreement
from tiltyard.arena.preference_files import read_preferences
from tiltyard.errors import InputError
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import Battle


class ScriptedJudge:
    """Says whatever the left reply says."""

    name = "scripted"

    def prefer(self, conversation, left, right):
        return left


def battle(people, judge, **fields):
    texts = {"conversation": Conversation(memory="m"), "left_reply": judge, "right_reply": ""}
    return Battle(**{"battle_id": "1", "left": "a", "right": "b", "winner": people} | texts | fields)


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        (tmp_path / "pairs").write_text("\n".join(map(json.dumps, rows)))
        return read_preferences(tmp_path / "pairs")

    return read


def test_a_judges_tie_is_half_right_and_peoples_ties_are_left_out():
    counted = [battle("left", "left")] * 6 + [battle("right", "left")] * 2 + [battle("left", "tie")] * 2
    others = [battle(None, "left"), battle("left", "left", kind="judge"), battle("left", "left", conversation=None)]
    found = agreement(ScriptedJudge(), [*counted, battle("tie", "tie"), *others])
    assert (found.battles, found.agreed, found.judge_ties, found.people_ties, found.agreement) == (10, 6, 2, 1, 0.7)
    assert (found.low, found.high) == pytest.approx(tuple(binomtest(7, 10).proportion_ci(method="wilson")))


def test_nothing_to_compare_is_refused():
    with pytest.raises(InputError, match="no battle"):
        agreement(ScriptedJudge(), [battle("tie", "left")])


def test_chosen_replies_alternate_sides(read):
    battles = read(*[{"prompt": "Hi", "chosen": "good", "rejected": "bad"}] * 2)
    assert [(b.left_reply, b.right_reply, b.winner) for b in battles] == [
        ("good", "bad", "left"),
        ("bad", "good", "right"),
    ]


def test_messages_with_and_without_a_prompt(read):
    roles = [("system", "A knight."), ("user", "Hi"), ("assistant", "good"), ("assistant", "bad")]
    *prompt, good, bad = ({"role": role, "content": text} for role, text in roles)
    for row in [
        {"prompt": prompt, "chosen": [good], "rejected": [bad]},
        {"chosen": [*prompt, good], "rejected": [*prompt, bad]},
    ]:
        (found,) = read(row)
        assert found.conversation == Conversation(memory="A knight.", messages=[{"role": "user", "content": "Hi"}])
        assert (found.left_reply, found.right_reply) == ("good", "bad")


def test_an_export_gives_only_peoples_votes_with_texts(read):
    kept = battle("right", "x")
    others = [battle("left", "x", battle_id="2", kind="judge"), battle("left", None, battle_id="3")]
    assert read(*(b.model_dump(mode="json") | {"chosen": "", "rejected": "x"} for b in [*others, kept])) == [kept]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"input": "q", "output_1": "a", "output_2": "b", "label": 3}, "line 1: unknown label 3"),
        ({"prompt": "q", "chosen": "a"}, "line 1: rejected: is required"),
        ({"prompt": "q", "chosen": [], "rejected": []}, "line 1: chosen"),
        ({"chosen": "a", "rejected": "b"}, "line 1: prompt is missing"),
        ({"prompt": "q", "chosen": "a", "rejected": "b", "kind": "judge"}, "no votes by people"),
    ],
)
def test_refusals(read, row, cause):
    with pytest.raises(InputError, match=cause):
        read(row)


def test_an_empty_reply_can_be_the_rejected_one(read):
    assert read({"prompt": "q", "chosen": "a", "rejected": ""})[0].right_reply == ""


def test_llmbar_reads_as_published(shared_file):
    path = shared_file("llmbar-natural.json")
    preferred = [b.left_reply if b.winner == "left" else b.right_reply for b in read_preferences(path)]
    assert preferred == [row[f"output_{row['label']}"] for row in json.loads(path.read_text())]
