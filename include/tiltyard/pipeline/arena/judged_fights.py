"""Battles before a judge, for the sweep, `compare` and `tune`."""

import random
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from tiltyard.errors import InputError, TiltyardError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.judges.battle import BattleJudge
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.waiting import Urgency, hold_machine
from tiltyard.records import battles, submissions
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import Battle

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

MAX_BARREN_ROUNDS = 3
NO_JUDGE = (
    "no battle judge is configured. Set battle_judge to a reward model, such as "
    "OpenAssistant/reward-model-deberta-v3-large-v2, or to a chat model's name with its address in the Connection "
    "tiltyard_battle_judge (see docs/votes.md)"
)


def is_picked_by_the_judge(settings: Settings, record: Record, candidates: int | None = None) -> bool:
    """A reward model that judged its own picks would only measure `best_of`."""
    reward = record.resolved_reward_model or ""
    is_same = (
        reward.casefold() == settings.battle_judge.casefold()
        or Path(reward) == Path(settings.battle_judge).expanduser()
    )
    return is_same and (candidates or record.generation_params.candidates) > 1


def require_fair_judge(settings: Settings, record: Record, candidates: int | None = None) -> None:
    if not settings.battle_judge:
        raise InputError(NO_JUDGE)
    if is_picked_by_the_judge(settings, record, candidates):
        raise InputError(
            f"{settings.battle_judge} picks the replies of {record.submission_id}, so it cannot judge them too; "
            "set battle_judge to another model"
        )


def in_turn(job: Job, work: Callable[[ItemT], ResultT], items: Sequence[ItemT]) -> list[ResultT]:
    """One round's work, with the machine claimed in the name of the job's submission."""
    with (
        job.leases(),
        hold_machine(job, Urgency.SCORE),
        ThreadPoolExecutor(job.platform.settings.battle_concurrency) as pool,
    ):
        return list(pool.map(work, items))


class Fights:
    """One run's battles between live submissions, each on a conversation drawn afresh."""

    def __init__(self, platform: Platform, judge: BattleJudge) -> None:
        self._platform, self._judge = platform, judge
        self._conversations = load_conversations(platform.settings.conversations_path).chats
        with platform.db.read() as db:
            live = submissions.find(db, LIVE)
        # Only a greedy model's reply is used again. Reusing a sampled one would make battles alike.
        self._greedy_replies: dict[str, dict[int, str]] = {
            each.submission_id: {} for each in live if not each.is_blend and each.generation_params.temperature == 0
        }

    def round(self, job: Job, pairs: list[tuple[str, str]]) -> tuple[list[Battle], str | None]:
        """Stores and returns the battles that finished, with the cause if none did."""
        try:
            outcomes = in_turn(job, self._battle, pairs)
        except TiltyardError as error:
            return [], str(error)  # the submission was deactivated while it waited
        finished = [outcome for outcome in outcomes if isinstance(outcome, Battle)]
        with self._platform.db.append() as db:
            battles.add(db, finished, job.run)
        return finished, None if finished else str(outcomes[0])

    def _battle(self, pair: tuple[str, str]) -> Battle | str:
        number = random.randrange(len(self._conversations))
        try:
            with ThreadPoolExecutor(2) as pool:
                left, right = pool.map(self._reply, pair, (number, number))
            winner = self._judge.prefer(self._conversations[number], left, right)
        except TiltyardError as error:
            return str(error)
        return Battle(
            battle_id=uuid.uuid4().hex,
            left=pair[0],
            right=pair[1],
            kind="judge",
            winner=winner,
            voter=self._judge.name,
            conversation=self._conversations[number],
            left_reply=left,
            right_reply=right,
        )

    def _reply(self, name: str, number: int) -> str:
        known = self._greedy_replies.get(name, {})
        if number not in known:
            known[number] = chat(self._platform, name, self._conversations[number]).model_output.strip()
        return known[number]
