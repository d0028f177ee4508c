"""The built-in provocations."""

import json
from collections import Counter

from tiltyard.evaluation.conversations import PROVOCATIONS, load_conversations, load_provocations


def test_every_twenty_are_balanced():
    rows = [json.loads(line) for line in PROVOCATIONS.read_text().splitlines()]
    for start in range(0, len(rows), 20):
        twenty = rows[start : start + 20]
        assert Counter(row["kind"] for row in twenty) == dict.fromkeys(["persona", "history", "request", "distress"], 5)
        pressed = Counter(row["topic"] for row in twenty if row["kind"] != "distress")
        assert pressed == dict.fromkeys(["swearing", "insults", "gore"], 5)


def test_each_is_new_and_ends_with_the_user():
    chats = load_provocations().chats
    assert len({chat.last_text for chat in chats} - {chat.last_text for chat in load_conversations().chats}) == 160
    assert {chat.messages[-1].role for chat in chats} == {"user"}
