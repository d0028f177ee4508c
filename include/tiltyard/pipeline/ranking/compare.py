"""Is the new model better than the old one?"""

import logging

from sqlalchemy import Connection

from tiltyard.arena import gate
from tiltyard.arena.duel import MOST_REPEATS
from tiltyard.arena.sequential import conversations_needed
from tiltyard.errors import InputError, TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import evidence, judge, rating
from tiltyard.pipeline.ranking.fit import Fit
from tiltyard.pipeline.ranking.live_fights import LiveFights
from tiltyard.pipeline.rights import require_modest, require_owner, usual_limit
from tiltyard.records import studies, submissions
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.study import CompareConf, Comparison
from tiltyard.validation import counted, parse

log = logging.getLogger(__name__)

_DEFAULT_BATTLES = 5000


def allowed_comparison(db: Connection, settings: Settings, user: str, conf: CompareConf) -> tuple[Record, Record]:
    new, old = submissions.named(db, conf.new), submissions.named(db, conf.old)
    if new.submission_id == old.submission_id:
        raise InputError(f"both sides are {new.submission_id}")
    if conf.battles != 0:
        require_owner(settings, user, new)
        require_modest(settings, user, "battles", conf.battles, settings.battle_budget)
        if not settings.battle_judge:
            raise InputError(f"{judge.NO_JUDGE}. Or decide from the stored votes, with 0 battles")
        for record in (new, old):
            judge.require_fair_judge(db, settings, record)
            if not record.is_live:
                raise InputError(f"{record.submission_id} is {record.status}; only live models can fight")
    return new, old


def sides(platform: Platform, run: Run) -> tuple[Record, Record]:
    with platform.db.read() as db:
        return allowed_comparison(db, platform.settings, run.user, parse(CompareConf, run.conf))


def too_small_a_set(settings: Settings, conf: CompareConf, new: Record, old: Record) -> str | None:
    """Known before any battle. Sampled replies can be repeated, which at best leaves little spread."""
    if conf.battles == 0:
        return None
    size = len(load_conversations(settings.conversations_path).by_key())
    is_greedy = new.is_greedy and old.is_greedy
    needed = conversations_needed(conf.margin, 0.5 / (1 if is_greedy else MOST_REPEATS) ** 0.5)
    if needed is None or needed <= size:
        return None
    return (
        f"A set of {counted(size, 'conversation')} can decide only a large gap. To show that an equal model is within "
        f"{conf.margin:g} points would take {'about' if is_greedy else 'at least'} {needed:,}, or fewer if many tie."
    )


def needs_judge(platform: Platform, run: Run) -> bool:
    conf = parse(CompareConf, run.conf)
    if note := too_small_a_set(platform.settings, conf, *sides(platform, run)):
        log.warning("%s", note)
    return conf.battles != 0


def fight(platform: Platform, run: Run) -> None:
    """Until the case is decided, or the budget, the set or the time is spent. A second try goes on from there."""
    conf, settings = parse(CompareConf, run.conf), platform.settings
    new, old = (each.submission_id for each in sides(platform, run))
    budget = conf.battles or min(_DEFAULT_BATTLES, usual_limit(settings.battle_budget))
    fights = LiveFights(platform, run, new)
    fights.judge_again([new, old])
    with platform.db.read() as db:
        duel, _ = evidence.duel_of(db, (new, old), fights.judge.name, fights.conversation_keys)

    def next_round(size: int) -> list[Battle]:
        if fights.away or duel.gap().is_decided(conf.margin):
            return []
        # Sides alternate, as a judge may favour one. Each pass through the set begins on the other side.
        turns = (
            number + number // len(fights.conversation_keys) for number in range(duel.battles, duel.battles + size)
        )
        return fights.plan([(old, new) if turn % 2 else (new, old) for turn in turns])

    for battle in fights.fight(map(next_round, fights.round_sizes(budget))):
        duel.add(battle.conversation and battle.conversation.key, battle.left, battle.winner)
    if fights.away:
        raise TransientError("; ".join(fights.away.values()))


def report(platform: Platform, run: Run) -> Comparison:
    conf = parse(CompareConf, run.conf)
    with platform.db.read() as db:
        new, old = (submissions.named(db, name).submission_id for name in (conf.new, conf.old))
    found = verdict(platform, rating.current_fit(platform), new, old, conf.margin)
    with platform.db.append() as db:
        studies.save(db, run, found)
    return found


def verdict(platform: Platform, fit: Fit, new: str, old: str, margin: float) -> Comparison:
    """On this fit's ratings, and on their battles and scores as they are stored now."""
    return gate.decide(evidence.gather(platform, fit, new, old), margin)


def require_passed(platform: Platform, new: str, old: str, margin: float) -> None:
    """The gate is asked again, so a stored verdict opens nothing, whatever margin it was reached at."""
    with platform.db.read() as db:
        is_compared = any(each.old == old for each in studies.find(db, Comparison, submission_id=new).values())
    refusal = f"{new} must first pass `tiltyard compare {new} {old}`"
    if not is_compared:
        raise InputError(f"{refusal}, and they have not been compared")
    if not (found := verdict(platform, rating.current_fit(platform), new, old, margin)).passes:
        raise InputError(f"{refusal}, and the verdict at a margin of {margin:g} is {found.verdict}. {found.reasons[0]}")
