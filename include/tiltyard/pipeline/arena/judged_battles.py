"""Rounds of battles that a model judges."""

import logging
import random
import time
from importlib.util import find_spec

import numpy as np

from tiltyard.arena.pairing import draw_pairs
from tiltyard.arena.ratings import fit
from tiltyard.arena.retirement import unsettled
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.judges.battle import BattleJudge, endpoint_judge, reward_judge
from tiltyard.judges.battle.remote import RemoteBattleJudge
from tiltyard.pipeline.arena import rating
from tiltyard.pipeline.arena.contenders import policy, to_pair
from tiltyard.pipeline.arena.judged_fights import MAX_BARREN_ROUNDS, NO_JUDGE, Fights, is_picked_by_the_judge
from tiltyard.pipeline.arena.votes import is_judge, judged_by
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest, require_operator, require_owner
from tiltyard.records import ab_tests, battles, submissions
from tiltyard.settings import Settings
from tiltyard.submission.confs import BattlesConf
from tiltyard.submission.runs import Run
from tiltyard.submission.status import LIVE
from tiltyard.validation import parse

log = logging.getLogger(__name__)

# No round begins after this, which leaves an hour before the sweep's task would be killed.
MAX_FIGHT_SECONDS = 5 * 3600


def load_battle_judge(platform: Platform) -> BattleJudge:
    model = platform.settings.battle_judge
    if not model:
        raise InputError(NO_JUDGE)
    if endpoint := platform.credentials.endpoint("battle_judge"):
        return endpoint_judge(endpoint.url, model, api_key=endpoint.key)
    try:
        if platform.settings.battle_judge_url:
            return served_battle_judge(platform.settings)
    except TiltyardError as error:
        if not find_spec("torch"):
            raise
        # The verdicts are the same either way, and a cluster need not have the service.
        log.warning("Loading the battle judge in this task, as %s", error)
    return reward_judge(model, hub_token=platform.credentials.hub_token())


def served_battle_judge(settings: Settings) -> BattleJudge:
    judge = RemoteBattleJudge(settings.battle_judge_url)
    if judge.model != settings.battle_judge:
        raise TiltyardError(f"the battle judge's service has {judge.model}, not {settings.battle_judge}")
    return judge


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
    settings, barren, rng = platform.settings, 0, np.random.default_rng()
    deadline, judge, fights = time.monotonic() + MAX_FIGHT_SECONDS, None, None
    while True:
        with platform.db.read() as db:
            fought, tested = battles.count_of_run(db, run), [] if focus else ab_tests.wanted_pairs(db, "judge")
            own = (
                [judge.name]
                if judge
                else [name for name in battles.judges(db) if is_judge(name, settings.battle_judge)]
            )
            ratings = fit(judged_by(db, *own[:1]))
            biased = {
                each.submission_id for each in submissions.find(db, LIVE) if is_picked_by_the_judge(settings, each)
            }
            field = [each for each in to_pair(db, settings, ratings, focus) if each.name not in biased]
        if biased and not judge:
            log.warning(
                "%s picks the replies of %s, and so does not judge them", settings.battle_judge, ", ".join(biased)
            )
        if fought >= budget or len(field) < 2:
            break
        if time.monotonic() > deadline:
            log.warning("Stopping after %g hours, with part of the budget left", MAX_FIGHT_SECONDS / 3600)
            break
        open_cases = unsettled(ratings, field, policy(settings))
        if not (open_cases or tested) or (focus and focus not in open_cases):
            break
        judge = judge or load_battle_judge(platform)
        fights = fights or Fights(platform, judge)
        pairs = draw_pairs(
            ratings, field, policy(settings), min(settings.battle_round, budget - fought), rng, focus=focus
        )
        if tested:
            pairs = [pair if open_cases and random.random() < 0.5 else random.choice(tested) for pair in pairs]
        finished, failure = fights.round(Job(platform, run, focus or pairs[0][0]), pairs)
        log.info("A round of %d battles: %d finished", len(pairs), len(finished))
        barren = barren + 1 if failure else 0
        if barren == MAX_BARREN_ROUNDS:
            raise TransientError(f"no battle finished in {barren} rounds, after {fought} that did: {failure}")
    log.info("Fought %d judged battles of a budget of %d", fought, budget)
    rating.refresh(platform)
    return fought
