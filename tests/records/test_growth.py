"""What the records cost as traffic goes on."""

import random
from datetime import timedelta

import pytest
import sqlalchemy as sa

from tests.support.databases import on_postgres, on_sqlite
from tiltyard.gateway.engagement import engagement
from tiltyard.pipeline import app_users
from tiltyard.records import battles, submissions, tables, traffic, transcripts
from tiltyard.records.gateway import completions, keys
from tiltyard.records.gateway.completions import Completion
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.feedback import Feedback

# What an app sends, given the conversation so far.
APPS = {
    "everything": lambda turns: turns,
    "a window": lambda turns: [turns[0], *turns[1:][-61:]],
    "a changing system prompt": lambda turns: [said("system", f"It is {len(turns)} o'clock"), *turns[1:]],
    "a closing instruction": lambda turns: [*turns, said("system", "Be brief")],
    "a rewritten last message": lambda turns: [*turns[:-1], said("user", f"Answer this: {turns[-1]['content']}")],
}


def said(role, content):
    return {"role": role, "content": content}


def completion(name, messages=(), reply="", age=0, **fields):
    texts = {"user": None, "messages": list(messages), "replies": [reply]}
    return Completion(name, now() - timedelta(days=age), "app", "app/unnamed", None, None, texts, **fields)


def exchanges(seed, count=100):
    """Each chat's messages and reply. A hundred have 46 KB of text."""
    rng, turns = random.Random(seed), [said("system", "You are a sailor.")]
    for _ in range(count):
        turns = [*turns, said("user", rng.randbytes(115).hex())]
        yield turns, (reply := rng.randbytes(115).hex())
        turns = [*turns, said("assistant", reply)]


def stored_bytes(db):
    return sum(map(len, db.scalars(sa.select(tables.transcripts.c.document))))


@on_sqlite
@pytest.mark.parametrize("app", APPS)
def test_two_conversations_at_once_are_stored_once_each_and_read_back_whole(database, app):
    sent = []
    with database.append() as db:
        for number, chats in enumerate(zip(exchanges(1), exchanges(2), strict=True)):
            for side, (turns, reply) in enumerate(chats):
                tries = 2 if number % 10 == 0 else 1
                sent += (batch := [completion(f"{side}-{number}-{n}", APPS[app](turns), reply) for n in range(tries)])
                completions.add(db, batch)
        assert stored_bytes(db) < 2 * 5 * 46_000
        found = {row["completion_id"]: (row["messages"], row["replies"]) for row in completions.export(db)}
    assert found == {each.completion_id: (each.texts["messages"], each.texts["replies"]) for each in sent}


def test_a_conversation_in_the_arena_is_stored_once(database, register):
    sides = {"left": register("a").submission_id, "right": register("b").submission_id, "voter": "ann"}
    fought = [
        Battle(battle_id=str(len(turns)), conversation=ChatRequest(messages=turns), left_reply=reply, **sides)
        for turns, reply in exchanges(0)
    ]
    with database.append() as db:
        for battle in fought:
            battles.add(db, [battle])
        assert stored_bytes(db) < 3 * 46_000
        assert [battles.get(db, battle.battle_id) for battle in fought] == fought


def test_any_chats_are_read_back_and_expiry_leaves_exactly_the_later_ones(database):
    rng, sent, turns = random.Random(0), [], []
    for number in range(300):
        start, stop = sorted(rng.choices(range(len(turns) + 1), k=2)) if rng.random() < 0.3 else (0, 0)
        words = (rng.choice(["Go on", "No\0", f"<{number}>"]) for _ in range(rng.randrange(4)))
        turns = [*turns[:start], *turns[stop:], *(said("user", each) for each in words)]
        turns[:1] = [said("system", f"<{number}>")] if rng.random() < 0.2 else turns[:1]
        sent.append(completion(str(number), turns, f"reply <{number}>", age=300 - number))
    with database.append() as db:
        for start in range(0, len(sent), 7):
            completions.add(db, sent[start : start + 7])
        for first_kept in (0, 100, 211, 299):
            transcripts.expire(db, sent[first_kept].timestamp, limit=1000)
            kept = [each.texts for each in sent[first_kept:]]
            found = [{name: row[name] for name in kept[0]} for row in completions.export(db) if "messages" in row]
            assert found == kept
            stored, words = "".join(db.scalars(sa.select(tables.transcripts.c.document))), str(kept)
            assert [f"<{n}>" in stored for n in range(300)] == [f"<{n}>" in words for n in range(300)]


@on_sqlite
def test_a_transcript_stays_small_beside_its_chats(database):
    with database.append() as db:
        chats = [[said("system", "Translate."), said("user", f"{number} " * 500)] for number in range(200)]
        completions.add(db, [completion(str(number), turns) for number, turns in enumerate(chats)])
        assert max(map(len, db.scalars(sa.select(tables.transcripts.c.document)))) < 40_000


def test_old_traffic_is_rolled_up_and_every_total_stays(yard, monkeypatch):
    monkeypatch.setattr(app_users, "ROWS_A_PART", 2)
    name, rival = (yard.live().submission_id for _ in range(2))
    sides = {"left": name, "right": rival, "timestamp": now() - timedelta(days=40)}
    with yard.platform.db.append() as db:
        keys.create(db, keys.KeyRequest(name="app"), "admin")
        for number, age in enumerate([41, 40, 40, 40, 31, 29, 1]):
            guard = [None, "passed", "replaced", "filtered"][number % 4]
            attempts = [completions.Tried(name, 1.0 if number else None, guard)]
            counts = {"attempts": attempts, "prompt_tokens": 10, "completion_tokens": 3}
            completions.add(db, [completion(str(number), age=age, submission_id=name, **counts)])
        traffic.count_feedback(db, name, {}, {"thumbs_up": True})
        battles.add(db, [Battle(battle_id="abandoned", **sides), Battle(battle_id="voted", winner="tie", **sides)])
        battles.add(db, [Battle(battle_id="to be judged", kind="judge", failure="timed out", **sides)])
    for _ in range(2):
        app_users.roll_up_traffic(yard.platform)
    with yard.platform.db.read() as db:
        old = engagement(db, name).rolled_up
        assert (old.requests, old.errors, old.prompt_tokens, old.completion_tokens) == (5, 1, 50, 15)
        assert (old.checked, old.stopped, old.filtered) == (3, 2, 1)
        assert [row["completion_id"] for row in completions.export(db)] == ["5", "6"]
        assert [len(db.execute(table.select()).all()) for table in (tables.chats, tables.daily_traffic)] == [2, 3]
        assert set(db.scalars(sa.select(tables.battles.c.battle_id))) == {"voted", "to be judged"}
        assert (keys.get(db, "app").requests, submissions.get(db, name).thumbs_up) == (7, 1)


@on_sqlite
def test_a_thumb_costs_the_same_however_many_its_model_has(database, register):
    name = register("a").submission_id

    def steps_of_a_thumb(completion_id):
        """As SQLite counts its work, from the API and then from the gateway."""
        steps = []
        with database.append() as db:
            completions.add(db, [completion(completion_id, submission_id=name)])
            db.connection.set_progress_handler(lambda: steps.append(1), 1)
            traffic.add_feedback(db, name, "app", Feedback(conversation_id=completion_id, thumbs_up=True))
            stored = completions.get(db, completion_id, "app")
            traffic.count_feedback(db, name, {}, {"thumbs_up": True})
            completions.note_feedback(db, stored, {"thumbs_up": True}, "good")
            db.connection.set_progress_handler(None, 1)
        return len(steps)

    steps_of_a_thumb("first")
    among_few = steps_of_a_thumb("second")
    rated = {"submission_id": name, "timestamp": now(), "thumbs_up": True}
    chat = {"key_name": "app", "outcome": "answered", "voter": "app/ann", "prompt_tokens": 1, "completion_tokens": 1}
    with database.append() as db:
        db.execute(tables.feedback.insert(), [rated | {"sender": "app", "conversation_id": n} for n in range(2000)])
        db.execute(tables.completions.insert(), [rated | chat | {"completion_id": n} for n in range(2000)])
    assert 0 < steps_of_a_thumb("third") < 1.5 * among_few


@on_postgres
def test_ids_go_past_32_bits(database, register):
    left, right = (register(run).submission_id for run in "ab")
    with database.append() as db:
        numbered = [table for table in tables.metadata.sorted_tables if table.autoincrement_column is not None]
        for table in numbered:
            db.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table.name, "id"), 2**31)))
            assert db.scalar(sa.text(f"SELECT pg_typeof(max(id))::text FROM {table.name}")) == "bigint"
        completions.add(db, [completion("1", attempts=[completions.Tried(left, 1.0)])])
        battles.add(db, [Battle(battle_id="b", left=left, right=right, winner="tie")])
        assert db.scalar(sa.select(tables.chats.c.id)) == 2**31 + 1
        battles.add(db, [Battle(battle_id="c", left=left, right=right, winner="tie")])
        assert list(battles.latest(db, 1, before=2**31 + 2)) == [2**31 + 1]
