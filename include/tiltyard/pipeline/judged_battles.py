"""Rounds of battles that a model judges."""

import logging
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tiltyard.arena.judges import BattleJudge, endpoint_judge, reward_judge
from tiltyard.arena.pairing import draw_pairs
from tiltyard.arena.retirement import unsettled
from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.pipeline import ab_tests, rating
from tiltyard.pipeline.battles import fight
from tiltyard.pipeline.field import contenders, policy
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest, require_operator, require_owner
from tiltyard.pipeline.waiting import Urgency, turn
from tiltyard.records import battles
from tiltyard.submission.battle import Battle
from tiltyard.submission.confs import BattlesConf
from tiltyard.submission.runs import Run
from tiltyard.validation import parse

log = logging.getLogger(__name__)

_MAX_BARREN_ROUNDS = 3


def load_battle_judge(platform: Platform) -> BattleJudge:
    model = platform.settings.battle_judge
    if not model:
        raise InputError("no battle judge is configured; set battle_judge")
    if endpoint := platform.credentials.endpoint("battle_judge"):
        return endpoint_judge(endpoint.url, model, api_key=endpoint.key)
    return reward_judge(model, hub_token=platform.credentials.hub_token())


def begin(platform: Platform, run: Run) -> bool:
    """Check the conf. Returns whether there is a judge to fight before."""
    conf, settings = parse(BattlesConf, run.conf), platform.settings
    require_modest(settings, run.user, "battles", conf.budget, settings.battle_budget)
    if conf.submission_id is None:
        require_operator(settings, run.user, "start battles across the whole field")
    else:
        job = Job.of(platform, run)
        require_owner(settings, run.user, job.wanted())
    if not settings.battle_judge:
        log.info("No battles, as the battle_judge setting is empty")
    return bool(settings.battle_judge)


def fight_as_asked(platform: Platform, run: Run) -> int:
    conf = parse(BattlesConf, run.conf)
    return fight_rounds(platform, run, conf.budget or platform.settings.battle_budget, conf.submission_id)


def fight_rounds(platform: Platform, run: Run, budget: int, focus: str | None = None) -> int:
    """Fight until the case is clear or the budget spent. Each round is stored, so a second try goes on from there."""
    judge, barren, rng = None, 0, np.random.default_rng()
    while True:
        with platform.db.read() as db:
            fought, field = battles.count_of_run(db, run), contenders(db)
            tested = [] if focus else ab_tests.wanted_pairs(db, "judge")
        if fought >= budget or len(field) < 2:
            break
        ratings, rules = rating.current_ratings(platform, "judge"), policy(platform.settings)
        open_cases = unsettled(ratings, field, rules)
        # A model whose place is safe still needs enough battles for its rating to be shown.
        for contender in field:
            known = ratings.by_name.get(contender.name)
            if known is None or known.num_battles < platform.settings.rating_min_battles:
                open_cases.add(contender.name)
        if not (open_cases or tested) or (focus and focus not in open_cases):
            break
        judge = judge or load_battle_judge(platform)
        pairs = draw_pairs(
            ratings, field, rules, min(platform.settings.battle_round, budget - fought), rng, focus=focus
        )
        if tested:
            pairs = [pair if open_cases and random.random() < 0.5 else random.choice(tested) for pair in pairs]
        failure = _round(Job(platform, run, focus or pairs[0][0]), judge, pairs)
        barren = barren + 1 if failure else 0
        if barren == _MAX_BARREN_ROUNDS:
            raise TransientError(f"no battle finished in {barren} rounds, after {fought} that did: {failure}")
    log.info("Fought %d judged battles of a budget of %d", fought, budget)
    rating.refresh(platform)
    return fought


def _round(host: Job, judge: BattleJudge, pairs: list[tuple[str, str]]) -> str | None:
    """Returns the cause if not one battle finished. The host is the submission in whose name the turn is taken."""
    conversations, platform = load_conversations(host.platform.settings.conversations_path).chats, host.platform

    def judged(pair: tuple[str, str]) -> Battle | str:
        conversation = random.choice(conversations)
        try:
            battle = fight(platform, *pair, conversation)
            winner = judge.prefer(conversation, battle.left_reply or "", battle.right_reply or "")
        except TiltyardError as error:
            return str(error)
        return battle.model_copy(update={"kind": "judge", "winner": winner, "voter": judge.name})

    try:
        with host.leases(), turn(host, Urgency.SCORE), ThreadPoolExecutor(platform.settings.battle_concurrency) as pool:
            outcomes = list(pool.map(judged, pairs))
    except TiltyardError as error:
        return str(error)  # the host left the field while it waited
    finished = [outcome for outcome in outcomes if isinstance(outcome, Battle)]
    with platform.db.write() as db:
        battles.add(db, finished, host.run)
    log.info("A round of %d battles: %d finished", len(pairs), len(finished))
    return None if finished else str(outcomes[0])
