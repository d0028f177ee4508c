"""Judged battles between live submissions, for the arena and `compare`. No failure makes a battle vanish.

A battle that gets no vote is stored without one, and the next run takes it up again with the replies that it has.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator

from tiltyard.arena.duel import MOST_REPEATS
from tiltyard.arena.schedule import Schedule
from tiltyard.errors import TiltyardError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import judge
from tiltyard.pipeline.ranking.fights import Fights, Reply, require_few_failures
from tiltyard.polling import with_retries
from tiltyard.records import battles, judged, submissions
from tiltyard.submission.chat import ReplyLimit
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import Run
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import Battle

log = logging.getLogger(__name__)

# No round begins after this, which leaves an hour before the task would be killed.
_MAX_HOURS = 5
_GREETING = Conversation.asking("Hello")


class LiveFights(Fights):
    def __init__(self, platform: Platform, run: Run, host: str | None) -> None:
        self._deadline = time.monotonic() + 3600 * _MAX_HOURS
        super().__init__(
            platform, run, judge.load_battle_judge(platform), host, 2 * platform.settings.battle_concurrency
        )
        distinct = load_conversations(platform.settings.conversations_path).by_key()
        self._conversations, self.conversation_keys = list(distinct.values()), distinct.keys()
        self._schedule, self._scheduled = Schedule(len(distinct)), set[str]()
        with platform.db.read() as db:
            live = submissions.find(db, LIVE)
        # Only a greedy model's reply is used again. Reusing a sampled one would make battles alike.
        self._greedy_replies: dict[str, dict[str, str]] = {each.submission_id: {} for each in live if each.is_greedy}

    def round_sizes(self, budget: int) -> Iterator[int]:
        """Until the budget or the time is spent. The battles of the run's earlier tries count."""
        while time.monotonic() < self._deadline:
            with self.platform.db.read() as db:
                left = budget - battles.count_of_run(db, self.run)
            if left <= 0:
                return
            yield min(left, self.platform.settings.battle_round)
        log.warning("Stopping after %d hours", _MAX_HOURS)

    def plan(self, pairs: list[tuple[str, str]], tested: Collection[tuple[str, str]] = ()) -> list[Battle]:
        """A pair that has been through the set as often as is of use fights no more, unless an A/B test wants it."""
        planned = []
        for left, right in pairs:
            for name in {left, right} - self._scheduled:
                self._recall(name)
            repeats = 1 if self._greedy_replies.keys() >= {left, right} else MOST_REPEATS
            if (
                number := self._schedule.take(left, right, math.inf if (left, right) in tested else repeats)
            ) is not None:
                planned.append(self._battle(left, right, self._conversations[number]))
        return planned

    def judge_again(self, members: Collection[str]) -> None:
        """The battles among these that earlier runs left without a vote. If too many still fail, so does this run."""
        with self.platform.db.read() as db:
            waiting = [battles.get(db, battle_id) for battle_id in judged.waiting(db, self.judge.name, members)]
            total = judged.count_among(db, self.judge.name, members) if waiting else 0
        causes, size = [], self.platform.settings.battle_round
        for start in range(0, len(waiting), size):
            if part := [each for each in waiting[start : start + size] if not self._has_one_away(each)]:
                causes += self._causes(self._round(part))
                require_few_failures(causes, total)

    def _recall(self, name: str) -> None:
        numbers = {key: number for number, key in enumerate(self.conversation_keys)}
        with self.platform.db.read() as db:
            for rival, key, count in judged.meetings(db, self.judge.name, name):
                if key in numbers:
                    self._schedule.note(name, rival, numbers[key], count)
        self._scheduled.add(name)

    def _reuses_replies(self, name: str) -> bool:
        return name in self._greedy_replies

    def _reply(self, name: str, conversation: Conversation) -> Reply:
        known = self._greedy_replies.get(name, {})
        try:
            if conversation.key not in known:
                known[conversation.key] = chat(self.platform, name, conversation).model_output.strip()
        except TiltyardError as error:
            return error
        return known[conversation.key]

    def _settle(self, fought: list[Battle]) -> list[Battle]:
        silent = {each.left for each in fought if each.left_reply is None}
        silent |= {each.right for each in fought if each.right_reply is None}
        self.away |= {name: cause for name in silent if (cause := self._why_away(name))}
        # What a server lost by being away is no loss of its model's.
        fought = [
            each.model_copy(update={"winner": None}) if each.failure and self._has_one_away(each) else each
            for each in fought
        ]
        with self.platform.db.append() as db:
            judged.drop_waiting(db, [each.battle_id for each in fought])
            battles.add(db, fought, self.run)
        for cause, count in Counter(each.failure for each in fought if each.failure).items():
            log.warning("In %d of %d battles, %s", count, len(fought), cause)
        return fought

    def _why_away(self, name: str) -> str | None:
        try:
            with_retries(lambda: chat(self.platform, name, _GREETING, limit=ReplyLimit(max_tokens=1)))
        except TiltyardError as error:
            return f"{name} does not answer at all: {error}"
        return None
