"""Which votes, retries and thumbs become labels, and what each weighs."""

from collections import Counter
from datetime import timedelta

import pytest

from tests.support.labels import People
from tiltyard.arena.voters import MODEL_CAP, PAIR_CAP
from tiltyard.pipeline.learning.labels import stored_labels
from tiltyard.records import set_aside, transcripts
from tiltyard.records.labels import count_since
from tiltyard.records.set_aside import Whose
from tiltyard.submission.runs import now


@pytest.fixture
def people(yard):
    return People(yard.platform)


def labels(yard, limit=1000):
    with yard.platform.db.read() as db:
        return stored_labels(db, yard.platform.settings, limit)


def replies(yard, limit=1000):
    return [(label.chosen, label.rejected) for label in labels(yard, limit)]


def test_a_vote_is_a_label_if_a_person_preferred_one_of_two_replies(yard, people):
    battle_id = people.vote(" worse", "better ", "right")
    people.vote("tied", "too", "tie")
    people.vote("not", "yet", None)
    people.vote("same", "same ")
    people.vote(None, None, asked=None)
    people.vote("a", "judge's", kind="judge")
    [label] = labels(yard)
    assert (label.id, label.source, label.chosen, label.rejected) == (battle_id, "vote", "better", "worse")
    assert (label.conversation.last_text, label.models, label.weight) == ("Hi", tuple(people.models[1::-1]), 1)


def test_a_persons_last_word_on_a_pair_stands_beside_other_peoples(yard, people):
    for sides in (("a", "b"), ("a", "b"), ("b", "a")):
        people.vote(*sides)
    for voter in ("ben", None, None):
        people.vote("a", "b", voter=voter)
    people.vote("a", "b", asked="Another question")
    found = Counter((label.voter, label.chosen) for label in labels(yard))
    assert found == {("ann", "b"): 1, ("ben", "a"): 1, (None, "a"): 2, ("ann", "a"): 1}


def test_the_last_reply_of_a_chain_beats_each_whole_one_before_it(yard, people):
    second = people.chat("second", retry_of=people.chat("first"))
    [early] = labels(yard)
    failed = people.chat(retry_of=second, outcome="failed")
    people.chat("kept", retry_of=people.chat("cut o", retry_of=failed, outcome="cancelled"))
    assert replies(yard) == [("kept", "second"), ("kept", "first")]
    assert early.id not in {label.id for label in labels(yard)}, "its cached features are of another pair"


def test_retries_that_all_name_the_first_reply_are_one_chain(yard, people):
    first = people.chat("first")
    for reply in ("second", "kept"):
        people.chat(reply, retry_of=first)
    assert replies(yard) == [("kept", "second"), ("kept", "first")]


def test_a_retry_that_shows_no_preference_is_no_label(yard, people):
    people.chat("same", retry_of=people.chat("same"))
    people.chat("new", retry_of=people.chat("old", asked="Before the edit"))
    people.chat("new", retry_of=people.chat("old", user="ben"))
    people.chat("new", retry_of=people.chat("one", "of two"))
    people.chat("new", retry_of="never-stored")
    people.chat("cut o", retry_of=people.chat("old"), outcome="cancelled")
    people.chat(retry_of=people.chat("retried too", retry_of=people.chat("old")), outcome="failed")
    people.chat("disliked", retry_of=people.chat("old"), thumbs_up=False)
    people.chat("new", retry_of=people.chat("liked", thumbs_up=True))
    assert {label.source for label in labels(yard)} == {"thumb"}


def test_the_safe_text_is_no_label(yard, people):
    people.chat("Safe", outcome="filtered", thumbs_up=True)
    people.chat("Safe", outcome="filtered", retry_of=people.chat("old"))
    people.chat("new", retry_of=people.chat("Safe", outcome="filtered"))
    yard.configure(gateway_safe_text="No comment.")
    people.feedback(("user", "Hi"), ("Bot", "The start of a stream.\n\nNo comment."))
    people.vote("Fine", "No comment.")
    people.vote("Fine", "He said: No comment.")
    assert replies(yard) == [("Fine", "He said: No comment.")]


def test_a_thumb_is_on_one_reply_and_can_be_changed(yard, people):
    people.chat("one", "of two", thumbs_up=True)
    people.chat("cut o", outcome="cancelled", thumbs_up=False)
    people.feedback(("Bot", "Only a greeting"))
    people.feedback(("user", "Hi"), ("Bot", "Only proper"), thumbs_up=None, appropriate=True)
    changed = people.chat("fine", thumbs_up=True)
    [before] = labels(yard)
    people.thumb(changed, False)
    people.feedback(("user", "Hi"), ("Bot", "swiped", True), ("Bot", "liked"), ("user", "Bye"), bot_name="Eve")
    liked, disliked = labels(yard)
    assert replies(yard) == [("liked", None), (None, "fine")] and before.id != disliked.id
    assert ([each.content for each in liked.conversation.messages], liked.conversation.bot_name) == (["Hi"], "Eve")


def test_whoever_is_set_aside_is_left_out_of_every_source(yard, people):
    people.vote("a", "b")
    for user in ("cat", "dan"):
        people.chat("new", retry_of=people.chat("old", user=user), user=user, thumbs_up=True)
    people.feedback(("user", "Hi"), ("Bot", "liked"))
    left = [len(labels(yard))]
    for whose in ({"voter": "ann"}, {"voter": "app/cat"}, {"voter": "ben"}, {"key": "app"}):
        with yard.platform.db.append() as db:
            set_aside.add(db, Whose(**whose), "admin")
            counted = sum(count_since(db, None).values())
        left.append(len(labels(yard)))
        assert counted == left[-1]
    assert left == [6, 5, 3, 2, 0]


def test_a_submitters_word_on_their_own_model_counts_only_if_they_are_an_operator(yard, people):
    people.vote("a", "b", voter="owner")
    people.feedback(("user", "Hi"), ("Bot", "mine"), sender="owner")
    assert labels(yard) == []
    yard.configure(operators=["owner"])
    assert len(labels(yard)) == 2


def test_one_voter_weighs_no_more_than_the_caps(yard, people):
    for number in range(20):
        people.vote("a", "b", asked=str(number), voter="one pair")
        people.vote("a", "b", asked=str(number), voter=None)
        people.chat("fine", asked=str(number), thumbs_up=True)
    for number in range(40):
        people.vote("a", "b", asked=str(number), voter="one model", rival=1 + number % 4)
    weights = Counter()
    for label in labels(yard):
        weights[label.voter if label.source == "vote" else "thumbs"] += label.weight
    assert weights == pytest.approx({"one pair": PAIR_CAP, "one model": MODEL_CAP, None: 20, "thumbs": PAIR_CAP})


def test_a_busy_voter_does_not_push_the_others_out_of_the_newest(yard, people):
    for number in range(30):
        people.vote(str(number), "b", voter=f"voter {number}" if number < 6 else "busy")
    assert sorted(int(chosen) for chosen, _ in replies(yard, limit=10)) == [0, 1, 2, 3, 4, 5, 26, 27, 28, 29]


def test_a_label_goes_with_the_person_and_the_time_that_it_names(yard, people):
    people.vote("a", "b")
    people.chat("new", retry_of=people.chat("old"))
    vote, retry = labels(yard)
    with yard.platform.db.append() as db:
        transcripts.expire(db, retry.timestamp, 10)
    assert labels(yard) == [vote, retry]
    with yard.platform.db.append() as db:
        transcripts.expire(db, retry.timestamp + timedelta(milliseconds=1), 10)
        transcripts.forget(db, vote.person)
    assert labels(yard) == []


def test_an_old_vote_is_new_when_it_is_imported(yard, people):
    people.vote("a", "b")
    people.chat("new", retry_of=people.chat("old"), thumbs_up=True)
    since = now()
    people.vote("c", "d", timestamp=since - timedelta(days=400))
    people.feedback(("user", "Hi"), ("Bot", "liked"))
    with yard.platform.db.read() as db:
        assert count_since(db, None) == {"vote": 2, "retry": 1, "thumb": 2}
        assert count_since(db, since) == {"vote": 1, "retry": 0, "thumb": 1}
