"""Battles before a judge, for the sweep and `compare`. No failure makes a battle vanish.

A model that fails to answer loses. If its server is away or the judge fails, the battle is stored without a vote, and
the next run takes it up again with the replies that it has.
"""

import logging
import math
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tiltyard.arena.duel import MOST_REPEATS, are_too_many
from tiltyard.arena.schedule import Schedule
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.judges.battle import BattleJudge
from tiltyard.measurement.client import RequestFailed, Unavailable
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.polling import with_retries
from tiltyard.records import battles, judged, submissions
from tiltyard.submission.chat import ChatRequest, ReplyLimit, Turn
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import Battle, Winner

log = logging.getLogger(__name__)

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

# No round begins after this, which leaves an hour before the task would be killed.
MAX_FIGHT_SECONDS = 5 * 3600
_GREETING = ChatRequest(chat_history=[Turn(sender="user", message="Hello")])


def in_turn(job: Job, work: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> list[ResultT]:
    """One round's work, with the machine claimed in the name of the job's submission."""
    with (
        job.leases(),
        hold_machine(job, Urgency.SCORE),
        ThreadPoolExecutor(job.platform.settings.battle_concurrency) as pool,
    ):
        return list(pool.map(work, items))


def winner_of(judge: BattleJudge, conversation: ChatRequest, left: str | None, right: str | None) -> Winner:
    """A model that gave no reply loses. Raises if the judge keeps failing."""
    if left is None or right is None:
        return "tie" if left == right else "left" if right is None else "right"
    return with_retries(lambda: judge.prefer(conversation, left, right))


def require_few_failures(causes: Sequence[str], battles: int) -> None:
    if are_too_many(len(causes), battles):
        [(commonest, _)] = Counter(causes).most_common(1)
        raise TransientError(f"{len(causes):,} of {battles:,} battles got no vote: {commonest}")


class Fights:
    """One run's battles between live submissions."""

    def __init__(self, platform: Platform, judge: BattleJudge) -> None:
        self._platform, self.judge = platform, judge
        distinct = load_conversations(platform.settings.conversations_path).by_key()
        self._conversations, self.conversation_keys = list(distinct.values()), distinct.keys()
        self._schedule, self._scheduled = Schedule(len(distinct)), set[str]()
        self._fought, self._failures = 0, list[str]()
        self.away: dict[str, str] = {}  # the models whose servers do not answer, with the causes
        with platform.db.read() as db:
            live = submissions.find(db, LIVE)
        # Only a greedy model's reply is used again. Reusing a sampled one would make battles alike.
        self._greedy_replies: dict[str, dict[str, str]] = {each.submission_id: {} for each in live if each.is_greedy}

    def round(self, job: Job, pairs: list[tuple[str, str]], tested: Collection[tuple[str, str]] = ()) -> list[Battle]:
        """Stores and returns them.

        A pair that has been through the set as often as is of use fights no more, unless an A/B test waits for it.
        """
        planned = [battle for pair in pairs if (battle := self._plan(*pair, is_tested=pair in tested))]
        fought = self._fight(job, planned) if planned else []
        self._fought += len(fought)
        self._failures += self._causes(fought)
        require_few_failures(self._failures, self._fought)
        return fought

    def judge_again(self, job: Job, members: Collection[str]) -> None:
        """The battles among these that earlier runs left without a vote. If too many still fail, so does this run."""
        with self._platform.db.read() as db:
            waiting = judged.waiting(db, self.judge.name, members)
            total = judged.count_among(db, self.judge.name, members) if waiting else 0
        causes, size = [], self._platform.settings.battle_round
        for start in range(0, len(waiting), size):
            if part := [each for each in waiting[start : start + size] if not self._has_one_away(each)]:
                causes += self._causes(self._fight(job, part))
                require_few_failures(causes, total)

    def _plan(self, left: str, right: str, *, is_tested: bool) -> Battle | None:
        for name in {left, right} - self._scheduled:
            self._recall(name)
        repeats = 1 if self._greedy_replies.keys() >= {left, right} else MOST_REPEATS
        if (number := self._schedule.take(left, right, math.inf if is_tested else repeats)) is None:
            return None
        given = {"left": left, "right": right, "conversation": self._conversations[number]}
        return Battle(battle_id=uuid.uuid4().hex, kind="judge", voter=self.judge.name, **given)

    def _recall(self, name: str) -> None:
        numbers = {key: number for number, key in enumerate(self.conversation_keys)}
        with self._platform.db.read() as db:
            for rival, key, count in judged.meetings(db, self.judge.name, name):
                if key in numbers:
                    self._schedule.note(name, rival, numbers[key], count)
        self._scheduled.add(name)

    def _fight(self, job: Job, planned: list[Battle]) -> list[Battle]:
        fought = in_turn(job, self._battle, planned)
        silent = {each.left for each in fought if each.left_reply is None}
        silent |= {each.right for each in fought if each.right_reply is None}
        self.away |= {name: cause for name in silent if (cause := self._why_away(name))}
        # What a server lost by being away is no loss of its model's.
        fought = [
            each.model_copy(update={"winner": None}) if each.failure and self._has_one_away(each) else each
            for each in fought
        ]
        with self._platform.db.append() as db:
            judged.drop_waiting(db, [each.battle_id for each in fought])
            battles.add(db, fought, job.run)
        for cause, count in Counter(each.failure for each in fought if each.failure).items():
            log.warning("In %d of %d battles, %s", count, len(fought), cause)
        return fought

    def _battle(self, battle: Battle) -> Battle:
        conversation = battle.conversation
        assert conversation is not None

        def answer(name: str, stored: str | None) -> str | TiltyardError:
            return self._reply(name, conversation) if stored is None else stored

        with ThreadPoolExecutor(2) as pool:
            names = battle.left, battle.right
            answers = list(pool.map(answer, names, (battle.left_reply, battle.right_reply)))
        left, right = (each if isinstance(each, str) else None for each in answers)
        errors = {name: each for name, each in zip(names, answers, strict=True) if not isinstance(each, str)}
        winner, failure = None, "; ".join(f"{name} gave no reply: {error}" for name, error in errors.items()) or None
        if all(isinstance(each, RequestFailed) and not isinstance(each, Unavailable) for each in errors.values()):
            try:
                winner = winner_of(self.judge, conversation, left, right)
            except TiltyardError as error:
                failure = str(error)
        outcome = {"winner": winner, "failure": failure, "left_reply": left, "right_reply": right}
        return battle.model_copy(update=outcome)

    def _reply(self, name: str, conversation: ChatRequest) -> str | TiltyardError:
        known = self._greedy_replies.get(name, {})
        try:
            if conversation.key not in known:
                known[conversation.key] = chat(self._platform, name, conversation).model_output.strip()
        except TiltyardError as error:
            return error
        return known[conversation.key]

    def _why_away(self, name: str) -> str | None:
        try:
            with_retries(lambda: chat(self._platform, name, _GREETING, limit=ReplyLimit(max_tokens=1)))
        except TiltyardError as error:
            return f"{name} does not answer at all: {error}"
        return None

    def _has_one_away(self, battle: Battle) -> bool:
        return battle.left in self.away or battle.right in self.away

    def _causes(self, fought: list[Battle]) -> list[str]:
        return [str(each.failure) for each in fought if each.winner is None and not self._has_one_away(each)]
