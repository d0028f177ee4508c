"""Chats of the key `app`, stored as the gateway stores them behind the guard."""

import itertools
from datetime import timedelta

from tiltyard.records.gateway import completions, erasure
from tiltyard.records.gateway.completions import Completion, Tried
from tiltyard.submission.runs import now

SAFE_TEXT = "Let us talk of something else."
_NUMBERS = itertools.count()


def chat(yard, model, user, guard="passed", seconds=1.0, alias="production", days_ago=0, asked=None, said="Rude"):
    """It has texts only if something was `asked`."""
    texts = None
    if asked:
        messages = [{"role": "user", "content": "Earlier"}, {"role": "user", "content": asked}]
        texts = {"user": user, "messages": messages, "replies": [SAFE_TEXT if guard == "filtered" else "Fine"]}
        if guard in ("replaced", "filtered"):
            texts["stopped"] = [{"submission_id": model, "text": said, "categories": ["swearing", "self_harm"]}]
    return Completion(
        completion_id=f"guarded-{next(_NUMBERS)}",
        timestamp=now() - timedelta(days=days_ago),
        key_name="app",
        voter=erasure.voter(yard.platform.installation, "app", user),
        conversation=None,
        retry_of=None,
        texts=texts,
        outcome="filtered" if guard == "filtered" else "answered",
        submission_id=model,
        alias=alias,
        attempts=[Tried(model, seconds, guard)],
    )


def store(yard, chats, **ratings):
    with yard.platform.db.append() as db:
        completions.add(db, chats)
        for each in chats:
            completions.note_feedback(db, each, ratings, None)
