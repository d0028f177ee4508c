"""Data sets from rows, and chats as the gateway stores them."""

import itertools
import json

from tiltyard.pipeline import datasets
from tiltyard.records.gateway import completions, erasure
from tiltyard.submission.datasets import NewDataset, TrafficSample
from tiltyard.submission.runs import now

_NUMBERS = itertools.count()


def asking(text, **more):
    return {"messages": [{"role": "user", "content": text}]} | more


def as_lines(rows):
    return "\n".join(map(json.dumps, rows))


def add_rows(yard, name, rows):
    (path := yard.platform.settings.home / "rows.jsonl").write_text(as_lines(rows))
    datasets.add_file(yard.platform, NewDataset(name=name, replace=True), path, "admin")
    return loaded(yard, name)


def add_traffic(yard, name="live", **options):
    datasets.add_traffic(yard.platform, TrafficSample(name=name, alias="production", **options), "admin")
    return loaded(yard, name)


def loaded(yard, name=None):
    with yard.platform.db.read() as db:
        return datasets.conversations(db, yard.platform.settings, name)


def chatted(yard, user, *chats, at=None, conversation_id=None, alias="production"):
    """Through the key `app`. Each chat is its last message, or the list of all its messages."""
    voter = erasure.voter(yard.platform.installation, "app", user)
    batch = []
    for chat in chats:
        turns = zip(itertools.cycle(["user", "assistant"]), [chat] if isinstance(chat, str) else chat)
        messages = [{"role": role, "content": text} for role, text in turns]
        texts = {"user": user, "conversation_id": conversation_id, "messages": messages, "replies": ["Yes"]}
        known = f"chatcmpl-{next(_NUMBERS)}", at or now(), "app", voter, conversation_id and f"{voter}{conversation_id}"
        batch.append(completions.Completion(*known, None, texts, "answered", alias=alias))
    with yard.platform.db.append() as db:
        completions.add(db, batch)
