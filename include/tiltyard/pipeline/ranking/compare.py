"""Is the new model better than the old one?"""

import difflib
import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from sqlalchemy import Connection

from tiltyard.arena import gate
from tiltyard.arena.duel import MOST_REPEATS, Duel, Outcome
from tiltyard.arena.gate import Block, Evidence, Source
from tiltyard.arena.policy import Contender
from tiltyard.arena.sequential import Gap, conversations_needed
from tiltyard.arena.standings import shortfall
from tiltyard.errors import InputError, TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.pipeline.job import meant_by
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import judge, rating
from tiltyard.pipeline.ranking.contenders import policy
from tiltyard.pipeline.ranking.fit import Fit
from tiltyard.pipeline.ranking.judge import picked_by, pinned_judge
from tiltyard.pipeline.ranking.judged_battles import LiveFights
from tiltyard.pipeline.rights import require_modest, require_owner, usual_limit
from tiltyard.records import battles, judged, studies, submissions
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.battle import Battle, RatingKind
from tiltyard.submission.votes.standing import JudgeStanding
from tiltyard.submission.votes.study import CompareConf, Comparison, Example
from tiltyard.validation import counted, parse

log = logging.getLogger(__name__)

_DEFAULT_BATTLES = 5000

_EXAMPLES, _EXAMPLES_AMONG, _EXAMPLE_CHARACTERS = 3, 200, 400

Pair = tuple[str, str]  # the new model, and the old


def allowed_comparison(db: Connection, settings: Settings, user: str, conf: CompareConf) -> tuple[Record, Record]:
    new, old = submissions.named(db, conf.new), submissions.named(db, conf.old)
    if new.submission_id == old.submission_id:
        raise InputError(f"both sides are {new.submission_id}")
    if conf.battles != 0:
        require_owner(settings, user, new)
        require_modest(settings, user, "battles", conf.battles, settings.battle_budget)
        for record in (new, old):
            judge.require_fair_judge(db, judge.judge_for(db, settings), record)
            if not record.is_live:
                raise InputError(f"{record.submission_id} is {record.status}; only live models can fight")
    return new, old


def sides(platform: Platform, run: Run) -> tuple[Record, Record]:
    conf = _conf_with_ids(platform, run)
    with platform.db.read() as db:
        return allowed_comparison(db, platform.settings, run.user, conf)


def _conf_with_ids(platform: Platform, run: Run) -> CompareConf:
    conf = parse(CompareConf, run.conf)
    return conf.model_copy(update={"new": meant_by(platform, run, conf.new), "old": meant_by(platform, run, conf.old)})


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
        duel, _ = _duel_of(db, (new, old), fights.judge.name, fights.conversation_keys)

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
    conf = _conf_with_ids(platform, run)
    found = verdict(platform, rating.current_fit(platform), conf.new, conf.old, conf.margin)
    with platform.db.append() as db:
        studies.save(db, run, found)
    return found


def verdict(platform: Platform, fit: Fit, new: str, old: str, margin: float) -> Comparison:
    """On this fit's ratings, and on their battles and scores as they are stored now."""
    return gate.decide(_evidence(platform, fit, new, old), margin)


def require_passed(platform: Platform, new: str, old: str, margin: float) -> None:
    """The gate is asked again, so a stored verdict opens nothing, whatever margin it was reached at."""
    with platform.db.read() as db:
        is_compared = any(each.old == old for each in studies.find(db, Comparison, submission_id=new).values())
    refusal = f"{new} must first pass `tiltyard compare {new} {old}`"
    if not is_compared:
        raise InputError(f"{refusal}, and they have not been compared")
    if not (found := verdict(platform, rating.current_fit(platform), new, old, margin)).passes:
        raise InputError(f"{refusal}, and the verdict at a margin of {margin:g} is {found.verdict}. {found.reasons[0]}")


def _evidence(platform: Platform, fit: Fit, new: str, old: str) -> Evidence:
    """Their battles before the judge, the deciding ratings, and people's ratings.

    It is all that is stored, and not one run's battles, so that running a comparison again is no second chance.
    """
    settings = platform.settings
    kinds: list[RatingKind] = [settings.deciding_votes, "human"]
    with platform.db.read() as db:
        sources = [
            *_judged(db, settings, fit, (new, old)),
            *(_rated(db, settings, fit, (new, old), kind) for kind in dict.fromkeys(kinds)),
        ]
        records = _measured(db, new), _measured(db, old)
    return Evidence(*records, sources, fit.fitted_at, settings.family_friendly_floor)


def _duel_of(db: Connection, pair: Pair, judge: str, conversations: Collection[str]) -> tuple[Duel, Counter[Outcome]]:
    """With the battles that were settled by a failure to answer."""
    duel, forfeits = Duel(pair[0]), Counter[Outcome]()
    for each in judged.results(db, *pair, kind="judge", voter=judge):
        if each.conversation_key in conversations:
            duel.add(each.conversation_key, each.left, each.winner, each.battles)
            if each.has_failed and each.winner:
                forfeits[duel.outcome(each.left, each.winner)] += each.battles
    return duel, forfeits


def _measured(db: Connection, submission_id: str) -> Record:
    """A blend has no profile of its own, and is as slow as its slowest member."""
    record = submissions.get(db, submission_id).impartial
    members = (submissions.get(db, member).impartial for member in record.submissions)
    seconds = [(member.latencies[0].latency_mean, member) for member in members if member.latencies]
    if not seconds:
        return record
    _, slowest = max(seconds, key=lambda pair: pair[0])
    return record.with_score("profiling", result=slowest.scores["profiling"].result)


def _judged(db: Connection, settings: Settings, fit: Fit, pair: Pair) -> Iterator[Source]:
    """Only the present judge and conversations count, and only an operator can choose those."""
    if not (judge := pinned_judge(db, settings)):
        return
    conversations = load_conversations(settings.conversations_path).by_key()
    duel, forfeits = _duel_of(db, pair, judge, conversations)
    if duel.battles:
        source = Source.of_duel(duel, standing := fit.standing_of(judge))
        flaw = _judges_flaw(standing, picked_by(db, judge), pair) or source.flaw
        yield replace(source, flaw=flaw, forfeits=forfeits, examples=_examples(db, duel, pair, judge, conversations))


def _rated(db: Connection, settings: Settings, fit: Fit, pair: Pair, kind: RatingKind) -> Source:
    """By the ratings, so their battles with other models count too."""
    ratings, gap = fit.impartial(kind), None
    if math.isfinite(error := ratings.difference_errors(pair)[0, 1]):
        gap = Gap.of_estimate(ratings.by_name[pair[0]].rating - ratings.by_name[pair[1]].rating, float(error))
    results = [] if kind == "judge" else judged.results(db, *pair, kind="human")
    results += [] if kind == "human" else judged.results(db, *pair, kind="judge", voter=fit.standing.judge)
    duel = Duel(pair[0])
    for each in results:
        duel.add(each.conversation_key, each.left, each.winner, each.battles)

    flaw = _judges_flaw(fit.standing, fit.picked, pair) if kind == "judge" else None
    for name in pair if gap else ():
        judged_on = fit.conversations[name] if kind == "judge" else None
        contender = Contender(name, voters=fit.voters_behind(name, kind), conversations=judged_on)
        if lack := shortfall(contender, policy(settings)):
            flaw = flaw or Block("votes", f"too little is known of {name}: {lack}")
    if duel.totals["unjudged"] or (kind != "human" and fit.often_unjudged & set(pair)):  # ratings leave those out
        flaw = flaw or Block("failures", "some of their judged battles have no vote")
    standing = None if kind == "human" else fit.standing
    return Source(f"the stored {kind} votes", gap, duel.totals, duel.conversations, standing, flaw)


def _judges_flaw(standing: JudgeStanding, picked: Collection[str], pair: Pair) -> Block | None:
    if standing.trust == "no_better_than_chance":
        return Block("judge", "people's votes show its judge to be no better than chance")
    if favoured := [name for name in pair if name in picked]:
        return Block("judge", f"its judge also picks the replies of {favoured[0]}")
    return None


def _examples(db: Connection, duel: Duel, pair: Pair, judge: str, conversations: Collection[str]) -> list[Example]:
    """For each winner, the battles whose replies are least alike. Viewers read these, so none has people's texts."""
    found = []
    for battle in battles.between(db, *pair, _EXAMPLES_AMONG, kind="judge", voter=judge):
        chat, outcome = battle.conversation, duel.outcome(battle.left, battle.winner)
        if battle.has_texts and chat and chat.key in conversations and outcome != "tied":
            replies = [_start_of(str(reply)) for reply in (battle.left_reply, battle.right_reply)]
            ours, theirs = replies if battle.left == duel.first else replies[::-1]
            message = chat.last_text[-_EXAMPLE_CHARACTERS:]
            winner = "new" if outcome == "won" else "old"
            found.append(Example(message=message, new_reply=ours, old_reply=theirs, winner=winner))
    unique = sorted(
        dict.fromkeys(found),
        key=lambda each: difflib.SequenceMatcher(None, each.new_reply.split(), each.old_reply.split()).ratio(),
    )
    return [each for side in ("new", "old") for each in [one for one in unique if one.winner == side][:_EXAMPLES]]


def _start_of(reply: str) -> str:
    return reply if len(reply) <= _EXAMPLE_CHARACTERS else f"{reply[:_EXAMPLE_CHARACTERS]}…"
