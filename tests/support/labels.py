"""Votes, chats and thumbs, stored as the doors store them."""

import itertools
from datetime import timedelta

from tiltyard.records import battles, submissions, traffic
from tiltyard.records.gateway import completions, erasure, keys
from tiltyard.records.gateway.completions import Completion
from tiltyard.records.gateway.keys import KeyRequest
from tiltyard.submission.messages import Conversation
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.feedback import Feedback


class People:
    """With the key `app`, and with five models that `owner` submitted."""

    def __init__(self, platform):
        self.platform, self._numbers, self._start = platform, itertools.count(), now() - timedelta(hours=1)
        with platform.db.write() as db:
            keys.create(db, KeyRequest(name="app"), "admin")
            requests = {name: parse_request({"model_repo": f"org/{name}"}) for name in "abcde"}
            self.models = [submissions.register(db, *each, "owner").submission_id for each in requests.items()]

    def vote(self, left_reply, right_reply, winner="left", voter="ann", asked="Hi", rival=1, **fields):
        battle = Battle(
            battle_id=f"battle-{next(self._numbers)}",
            left=self.models[0],
            right=self.models[rival],
            winner=winner,
            voter=voter,
            conversation=Conversation.asking(asked) if isinstance(asked, str) else asked,
            left_reply=left_reply,
            right_reply=right_reply,
            **fields,
        )
        with self.platform.db.append() as db:
            battles.add(db, [battle])
        return battle.battle_id

    def chat(self, *replies, retry_of=None, user="ann", asked="Hi", thumbs_up=None, outcome="answered"):
        number = next(self._numbers)
        messages = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
        completion = Completion(
            completion_id=f"chat-{number}",
            timestamp=self._start + timedelta(seconds=number),
            key_name="app",
            voter=erasure.voter(self.platform.db.installation_id(), "app", user),
            conversation=None,
            retry_of=retry_of,
            texts={"user": user} | ({"messages": messages, "replies": list(replies)} if replies else {}),
            outcome=outcome,
            submission_id=self.models[0] if replies else None,
        )
        with self.platform.db.append() as db:
            completions.add(db, [completion])
        if thumbs_up is not None:
            self.thumb(completion.completion_id, thumbs_up)
        return completion.completion_id

    def thumb(self, completion_id, is_up):
        with self.platform.db.append() as db:
            completions.note_feedback(db, completions.get(db, completion_id, "app"), {"thumbs_up": is_up}, None)

    def feedback(self, *messages, sender="ben", **fields):
        """Each message is its sender, its text and, if it was deleted, True."""
        turns = [dict(zip(("sender", "message", "deleted"), each, strict=False)) for each in messages]
        given = {"conversation_id": f"talk-{next(self._numbers)}", "thumbs_up": True, "messages": turns} | fields
        with self.platform.db.append() as db:
            traffic.add_feedback(db, self.models[0], sender, Feedback(**given))
