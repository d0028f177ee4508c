"""Rounds of battles that a model judges."""

import logging
import random
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from tiltyard.arena.pairing import draw_pairs
from tiltyard.arena.ratings import fit
from tiltyard.arena.retirement import unsettled
from tiltyard.arena.voters import voters_of
from tiltyard.errors import TransientError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import judge, rating
from tiltyard.pipeline.ranking.contenders import policy, to_pair
from tiltyard.pipeline.ranking.live_fights import LiveFights
from tiltyard.pipeline.ranking.votes import judged_by
from tiltyard.pipeline.rights import require_modest, require_operator, require_owner
from tiltyard.records import ab_tests, battles, judged, submissions
from tiltyard.settings import Settings
from tiltyard.submission.confs import BattlesConf
from tiltyard.submission.runs import Run
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import Battle
from tiltyard.validation import parse

log = logging.getLogger(__name__)


def begin(platform: Platform, run: Run) -> bool:
    """Check the conf. Returns whether there is a judge to fight before."""
    conf, settings = parse(BattlesConf, run.conf), platform.settings
    require_modest(settings, run.user, "battles", conf.budget, settings.battle_budget)
    if conf.submission_id is None:
        require_operator(settings, run.user, "start battles across the whole field")
    else:
        job = Job.of(platform, run)
        require_owner(settings, run.user, job.require_active())
    if not settings.battle_judge:
        log.info("No battles, as the battle_judge setting is empty")
    return bool(settings.battle_judge)


def fight_as_asked(platform: Platform, run: Run) -> int:
    conf = parse(BattlesConf, run.conf)
    focus = conf.submission_id and Job.of(platform, run).submission_id
    return fight_rounds(platform, run, conf.budget or platform.settings.battle_budget, focus)


def fight_rounds(platform: Platform, run: Run, budget: int, focus: str | None = None) -> int:
    """Fight until the case is clear, or the budget or the time spent. A second try goes on from the last round."""
    settings, away = platform.settings, dict[str, str]()
    with platform.db.read() as db:
        field = _Field(db, settings, voter := judge.pinned_judge(db, settings.battle_judge), away, focus)
        has_work = judged.waiting(db, voter, field.names) or (field.draw(1) and battles.count_of_run(db, run) < budget)
    if has_work:  # or the judge is not even loaded
        fights = LiveFights(platform, run, focus)

        def next_round(size: int) -> list[Battle]:
            with platform.db.read() as db:
                latest = _Field(db, settings, fights.judge.name, fights.away, focus)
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
        tally = judged_by(db, voter, picked, involving=live)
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
