"""Rounds of battles that a model judges."""

import logging
import random
import time
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection

from tiltyard.arena.pairing import draw_pairs
from tiltyard.arena.ratings import Ratings, fit
from tiltyard.arena.retirement import Contender, unsettled
from tiltyard.arena.voters import voters_of
from tiltyard.errors import TransientError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import judge, rating
from tiltyard.pipeline.ranking.contenders import policy, to_pair
from tiltyard.pipeline.ranking.judged_fights import MAX_FIGHT_SECONDS, Fights
from tiltyard.pipeline.ranking.votes import judged_by
from tiltyard.pipeline.rights import require_modest, require_operator, require_owner
from tiltyard.records import ab_tests, battles, judged, submissions
from tiltyard.settings import Settings
from tiltyard.submission.confs import BattlesConf
from tiltyard.submission.runs import Run
from tiltyard.submission.status import LIVE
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
    settings, rng, fights = platform.settings, np.random.default_rng(), None
    deadline = time.monotonic() + MAX_FIGHT_SECONDS
    while True:
        with platform.db.read() as db:
            fought, wanted = battles.count_of_run(db, run), [] if focus else ab_tests.wanted_pairs(db, "judge")
            name = fights.judge.name if fights else judge.pinned_judge(db, settings.battle_judge)
            ratings, field = _field(db, settings, name, fights.away if fights else (), focus)
            names = {each.name for each in field}
            has_unjudged = not fights and bool(judged.waiting(db, name, names))
        tested = [pair for pair in wanted if names >= set(pair)]
        open_cases = unsettled(ratings, field, policy(settings))
        is_over = fought >= budget or not (open_cases or tested) or (focus and focus not in open_cases)
        if is_over and not has_unjudged:
            break
        if fights is None:
            fights = Fights(platform, judge.load_battle_judge(platform))
            fights.judge_again(Job(platform, run, focus or field[0].name), names)
            continue
        if time.monotonic() > deadline:
            log.warning("Stopping after %g hours, with part of the budget left", MAX_FIGHT_SECONDS / 3600)
            break
        pairs = draw_pairs(
            ratings, field, policy(settings), min(settings.battle_round, budget - fought), rng, focus=focus
        )
        if tested:
            pairs = [pair if open_cases and random.random() < 0.5 else random.choice(tested) for pair in pairs]
        if not fights.round(Job(platform, run, focus or pairs[0][0]), pairs, tested):
            log.info("Stopping, as the pairs that matter have been through the conversations")
            break
    log.info("Fought %d judged battles of a budget of %d", fought, budget)
    rating.refresh(platform)
    if fights and fights.away and (focus in fights.away or len(field) < 2):
        raise TransientError("; ".join(fights.away.values()))
    return fought


def _field(
    db: Connection, settings: Settings, voter: str, away: Collection[str], focus: str | None
) -> tuple[Ratings, list[Contender]]:
    """The judge's ratings, and the models that can fight before it.

    This runs after every round, so it leaves out the ever more battles between two retired models.
    """
    live, picked = list(submissions.statuses(db, LIVE)), judge.picked_by(db, voter)
    tally = judged_by(db, voter, picked, involving=live)
    ratings, conversations = fit(tally).led_by(live), voters_of(tally)
    able = (each for each in to_pair(db, settings, ratings, focus) if each.name not in picked and each.name not in away)
    if focus in picked:
        log.warning("%s picks the replies of %s, and so does not judge them", voter, focus)
    return ratings, [replace(each, conversations=conversations[each.name]) for each in able]
