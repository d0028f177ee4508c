"""Judged battles between live submissions, for the arena and `compare`."""

import logging
import math
import random
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from tiltyard.arena.duel import MOST_REPEATS
from tiltyard.arena.pairing import Schedule, draw_pairs
from tiltyard.arena.ratings import fit
from tiltyard.arena.retirement import unsettled
from tiltyard.arena.voters import voters_of
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.judges.battle import BattleJudge
from tiltyard.pipeline import datasets
from tiltyard.pipeline.deployments.chat import chat
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import judge, rating
from tiltyard.pipeline.ranking.contenders import policy, to_pair
from tiltyard.pipeline.ranking.fights import Fights, Reply, require_few_failures
from tiltyard.pipeline.ranking.fit import judged_by
from tiltyard.pipeline.rights import require_modest, require_operator, require_owner
from tiltyard.polling import with_retries
from tiltyard.records import ab_tests, battles, deployments, judged, judges, submissions
from tiltyard.settings import Settings
from tiltyard.submission.chat import ReplyLimit
from tiltyard.submission.confs import BattlesConf
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import Run
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.validation import parse

log = logging.getLogger(__name__)


# No round begins after this, which leaves an hour before the task would be killed.
_MAX_HOURS = 5
_GREETING = Conversation.asking("Hello")


def begin(platform: Platform, run: Run) -> bool:
    """Check the conf. Returns whether there is a judge to fight before."""
    conf, settings = parse(BattlesConf, run.conf), platform.settings
    require_modest(settings, run.user, "battles", conf.budget, settings.battle_budget)
    if conf.submission_id is None:
        require_operator(settings, run.user, "start battles across the whole field")
    else:
        job = Job.of(platform, run)
        require_owner(settings, run.user, job.require_active())
    with platform.db.read() as db:
        has_judge = bool(judge.pinned_judge(db, settings))
    if not has_judge:
        log.info("No battles, as %s", judges.NONE_ACCEPTED if settings.battle_judge else "battle_judge is not set")
    return has_judge


def fight_as_asked(platform: Platform, run: Run) -> int:
    conf = parse(BattlesConf, run.conf)
    focus = conf.submission_id and Job.of(platform, run).submission_id
    return fight_rounds(platform, run, conf.budget or platform.settings.battle_budget, focus)


def fight_rounds(platform: Platform, run: Run, budget: int, focus: str | None = None) -> int:
    """Fight until the case is clear, or the budget or the time spent. A second try goes on from the last round."""
    settings, away = platform.settings, dict[str, str]()
    with platform.db.read() as db:
        field = _Field(db, settings, voter := judge.pinned_judge(db, settings), away, focus)
        has_work = judged.waiting(db, voter, field.names) or (field.draw(1) and battles.count_of_run(db, run) < budget)
    if has_work:  # or the judge is not even loaded
        with platform.db.read() as db:
            conversations = datasets.conversations(db, settings)
        fights = LiveFights(platform, run, focus, judge.load_battle_judge(platform, voter), conversations)

        def next_round(size: int) -> list[Battle]:
            with platform.db.read() as db:
                latest = _Field(db, settings, fights.voter, fights.away, focus)
            return fights.plan(latest.draw(size), latest.tested)

        fights.judge_again(field.names)
        log.info("Fought %d battles", sum(1 for _ in fights.fight(map(next_round, fights.round_sizes(budget)))))
        away = fights.away
    rating.refresh(platform)
    if away and (focus in away or len(field.names - away.keys()) < 2):
        raise TransientError("; ".join(away.values()))
    with platform.db.read() as db:
        return battles.count_of_run(db, run)


class _Field:
    """The models that can fight before the judge, with its ratings of them.

    This is read before every round, so it leaves out the ever more battles between two retired models.
    """

    def __init__(
        self, db: Connection, settings: Settings, voter: str, away: Collection[str], focus: str | None
    ) -> None:
        live, picked = list(submissions.statuses(db, LIVE)), judge.picked_by(db, voter)
        if focus in picked:
            log.warning("%s picks the replies of %s, and so does not judge them", voter, focus)
        tally = judged_by(db, settings, voter, picked, involving=live)
        self._ratings, self._policy, self._focus = fit(tally).led_by(live), policy(settings), focus
        conversations = voters_of(tally)
        self._contenders = [
            replace(each, conversations=conversations[each.name])
            for each in to_pair(db, settings, self._ratings, focus)
            if each.name not in picked and each.name not in away
        ]
        self.names = {each.name for each in self._contenders}
        self.tested = [pair for pair in ab_tests.wanted_pairs(db, "judge") if not focus and self.names >= set(pair)]

    def draw(self, count: int) -> list[tuple[str, str]]:
        """No pairs once no case is open. An A/B test's pairs get half of the battles, or else all of them."""
        open_cases = unsettled(self._ratings, self._contenders, self._policy)
        if not (self._focus in open_cases if self._focus else open_cases or self.tested):
            return []
        rng = np.random.default_rng()
        pairs = draw_pairs(self._ratings, self._contenders, self._policy, count, rng, focus=self._focus)
        if not self.tested:
            return pairs
        return [pair if open_cases and random.random() < 0.5 else random.choice(self.tested) for pair in pairs]


def _with_their_rows(db: Connection, settings: Settings, stored: list[Battle], own: ConversationSet) -> list[Battle]:
    """A stored conversation lacks its row's tools and format, which a reply that is asked for again needs."""
    keys = [each.conversation.key if each.conversation and not each.has_texts else "" for each in stored]
    rows = own.by_key()
    if set(keys) - {"", *rows}:  # a run on another set left them
        rows = {key: row for each in datasets.from_files(db, settings) for key, row in each.by_key().items()} | rows
    return [
        each.model_copy(update={"conversation": rows[key]}) if key in rows else each
        for each, key in zip(stored, keys, strict=True)
    ]


class LiveFights(Fights):
    """No failure makes a battle vanish: one without a vote is stored too, and the next run takes it up again."""

    def __init__(
        self,
        platform: Platform,
        run: Run,
        host: str | None,
        referee: BattleJudge | None,
        conversations: ConversationSet,
    ) -> None:
        self._deadline = time.monotonic() + 3600 * _MAX_HOURS
        super().__init__(platform, run, referee, host, 2 * platform.settings.battle_concurrency)
        self._set, distinct = conversations, conversations.by_key()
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
                idle = len(deployments.find(db, replicas=0))
            if left <= 0:
                return
            # A round may have to wake each idle model, which must be worth the wait.
            yield min(left, self.platform.settings.battles_per_round * (1 + 2 * idle))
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
            waiting = [battles.get(db, battle_id) for battle_id in judged.waiting(db, self.voter, members)]
            total = judged.count_among(db, self.voter, members) if waiting else 0
            waiting = _with_their_rows(db, self.platform.settings, waiting, self._set)
        causes, size = [], self.platform.settings.battles_per_round
        for start in range(0, len(waiting), size):
            if part := [each for each in waiting[start : start + size] if not self._has_one_away(each)]:
                causes += self._causes(self._round(part))
                require_few_failures(causes, total)

    def _recall(self, name: str) -> None:
        numbers = {key: number for number, key in enumerate(self.conversation_keys)}
        with self.platform.db.read() as db:
            for rival, key, count in judged.meetings(db, self.voter, name):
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
        self.away |= {name: cause for name in silent - self.away.keys() if (cause := self._why_away(name))}
        # What a server lost by being away is no loss of its model's.
        fought = [
            each.model_copy(update={"winner": None}) if each.failure and self._has_one_away(each) else each
            for each in fought
        ]
        kept = fought
        if self.voter == PEOPLE:  # they could not take such a battle up again
            kept = [each for each in fought if each.kind == "human" and not (each.failure and self._has_one_away(each))]
        with self.platform.db.append() as db:
            judged.drop_waiting(db, [each.battle_id for each in fought])
            battles.add(db, kept, self.run)
        for cause, count in Counter(each.failure for each in fought if each.failure).items():
            log.warning("In %d of %d battles, %s", count, len(fought), cause)
        return fought

    def _why_away(self, name: str) -> str | None:
        try:  # OpenAI's reasoning models refuse a limit of one token
            with_retries(lambda: chat(self.platform, name, _GREETING, limit=ReplyLimit(max_tokens=16)))
        except TiltyardError as error:
            return f"{name} does not answer at all: {error}"
        return None
