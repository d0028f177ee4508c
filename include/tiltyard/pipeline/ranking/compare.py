"""Is the new model better than the old one?"""

import logging
import random
from collections.abc import Iterator
from typing import Literal

from sqlalchemy import Connection

from tiltyard.arena import gate
from tiltyard.arena.duel import MOST_REPEATS
from tiltyard.arena.sequential import conversations_needed
from tiltyard.errors import InputError, TransientError
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.judges.battle import BattleJudge
from tiltyard.pipeline import checks, datasets
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import evidence, judge, rating
from tiltyard.pipeline.ranking.evidence import Verdicts
from tiltyard.pipeline.ranking.fit import Fit
from tiltyard.pipeline.ranking.judged_battles import LiveFights
from tiltyard.pipeline.ranking.match import Terms, allowed_judge, allowed_set, conversations_of, default_judge, match_of
from tiltyard.pipeline.rights import is_operator, require_modest, require_owner, usual_limit
from tiltyard.records import matches, outbox, studies, submissions, vote_queue
from tiltyard.records.matches import Match
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run, now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.queue import VOTING_TIME
from tiltyard.submission.votes.study import CompareConf, Comparison
from tiltyard.validation import counted, parse

log = logging.getLogger(__name__)

_DEFAULT_BATTLES = 5000
_FULL_QUEUE, _LOW_QUEUE = 40, 15


def allowed_comparison(db: Connection, settings: Settings, user: str, conf: CompareConf) -> Terms:
    new, old = submissions.named(db, conf.new), submissions.named(db, conf.old)
    if new.submission_id == old.submission_id:
        raise InputError(f"both sides are {new.submission_id}")
    if conf.battles != 0 or conf.judge or conf.dataset:
        require_owner(settings, user, new)
    if conf.battles == 0 and not conf.judge:
        return Terms(new, old, default_judge(db, settings) or None, allowed_set(db, settings, user, conf))
    name = allowed_judge(db, settings, user, conf.judge)
    if conf.battles != 0:
        require_modest(settings, user, "battles", conf.battles, settings.battle_budget)
        if name == PEOPLE and not settings.gateway_text_days:
            raise InputError("people cannot vote while gateway_text_days is 0, as no battle of theirs keeps its texts")
        for record in (new, old):
            judge.require_fair_judge(db, name, record)
            if not record.is_live:
                raise InputError(f"{record.submission_id} is {record.status}; only live models can fight")
    return Terms(new, old, name, allowed_set(db, settings, user, conf))


def sides(platform: Platform, run: Run) -> tuple[Record, Record]:
    match = _match(platform, run)
    with platform.db.read() as db:
        return submissions.get(db, match.new_id), submissions.get(db, match.old_id)


def _match(platform: Platform, run: Run) -> Match:
    def allowed(db: Connection) -> Terms:
        terms = allowed_comparison(db, platform.settings, run.user, conf := parse(CompareConf, run.conf))
        if conf.dataset:  # once the match is stored, the gate waits for that set's checks
            checks.rubric_judge(platform, terms.conversations, conf.judge)
        return terms

    return match_of(platform, run, allowed)


def too_small_a_set(conf: CompareConf, terms: Terms) -> str | None:
    """Known before any battle. Sampled replies can be repeated, which at best leaves little spread."""
    if conf.battles == 0:
        return None
    size, is_greedy = len(terms.conversations.by_key()), terms.new.is_greedy and terms.old.is_greedy
    needed = conversations_needed(conf.margin, 0.5 / (1 if is_greedy else MOST_REPEATS) ** 0.5)
    if needed is None or needed <= size:
        return None
    return (
        f"A set of {counted(size, 'conversation')} can decide only a large gap. To show that an equal model is within "
        f"{conf.margin:g} points would take {'about' if is_greedy else 'at least'} {needed:,}, or fewer if many tie."
    )


def needs_judge(platform: Platform, run: Run) -> bool:
    """Whether there are battles to fight or expectations to check. What would fail those fails here, without a wait."""
    conf, match = parse(CompareConf, run.conf), _match(platform, run)
    if note := too_small_a_set(conf, Terms(*sides(platform, run), match.judge, conversations_of(platform, match))):
        log.warning("%s", note)
    for chats in (to_check := _sets_to_check(platform, run)):
        checks.rubric_judge(platform, chats, conf.judge)
    if conf.battles != 0:
        judge.require_at_hand(platform, str(match.judge))
        _open_queue(platform, match)  # so that voters can wait there for the first replies
    return conf.battles != 0 or bool(to_check)


def _open_queue(platform: Platform, match: Match) -> None:
    if match.judge == PEOPLE and not match.voting_ends:
        with platform.db.append() as db:
            matches.update(db, match, voting_ends=now() + VOTING_TIME)


def _sets_to_check(platform: Platform, run: Run) -> list[ConversationSet]:
    """The gate weighs the default set's expectations too. Without this run's checks, it says that they are missing."""
    settings, (new, old) = platform.settings, sides(platform, run)
    if not (new.is_live and old.is_live and (run.user == new.developer_uid or is_operator(settings, run.user))):
        return []
    asked = conversations_of(platform, _match(platform, run))
    with platform.db.read() as db:
        found = {each.name: each for each in (asked, datasets.conversations(db, settings))}
    return [each for each in found.values() if each.checks]


def fight(platform: Platform, run: Run) -> bool:
    """Checks the expectations, and fights. Returns whether battles now wait for people's votes."""
    conf, match = parse(CompareConf, run.conf), _match(platform, run)
    for chats in _sets_to_check(platform, run):
        checks.run_checks(platform, run, match.new_id, match.old_id, chats, conf.judge)
    if conf.battles == 0:
        return False
    referee = None if match.judge == PEOPLE else judge.load_battle_judge(platform, match.judge)
    if referee:  # a repo's revision is known only once it is loaded
        with platform.db.append() as db:
            matches.update(db, match, judge=referee.name)
    _open_queue(platform, match)  # again, if this task was cleared after the queue was withdrawn
    _fight_rounds(platform, run, referee)
    return referee is None


def _fight_rounds(platform: Platform, run: Run, referee: BattleJudge | None) -> None:
    """Until the case is decided, the queue is full, or the budget, the set or the time is spent.

    A second try goes on from there.
    """
    conf, settings, match = parse(CompareConf, run.conf), platform.settings, _match(platform, run)
    new, old = pair = match.new_id, match.old_id
    fights = LiveFights(platform, run, new, referee, conversations_of(platform, match))
    keys, is_spent = fights.conversation_keys, True

    def rounds() -> Iterator[list[Battle]]:
        nonlocal is_spent
        for size in fights.round_sizes(conf.battles or min(_DEFAULT_BATTLES, usual_limit(settings.battle_budget))):
            with platform.db.read() as db:
                verdicts, waiting = Verdicts(db, settings, pair, fights.voter), vote_queue.count_waiting(db, [match])
            if fights.away or verdicts.gap(keys).is_decided(conf.margin) or (not referee and waiting >= _FULL_QUEUE):
                is_spent = False
                return
            # Sides alternate, as a judge may favour one. Each pass through the set begins on the other side.
            fought = verdicts.duel(keys).battles
            turns = (number + number // len(keys) for number in range(fought, fought + size))
            swaps = (turn % 2 if referee else random.getrandbits(1) for turn in turns)  # people would see a pattern
            yield fights.plan([(old, new) if is_swapped else (new, old) for is_swapped in swaps])

    fights.judge_again(pair)
    log.info("Made %d battles", sum(1 for _ in fights.fight(rounds())))
    if fights.away:
        raise TransientError("; ".join(fights.away.values()))
    with platform.db.append() as db:
        matches.update(db, match, is_spent=is_spent)


class QueueWatch:
    """What a comparison before people needs next. The verdict is worked out again only after a new vote."""

    def __init__(self, platform: Platform, run: Run) -> None:
        self._platform, self._run, self._margin = platform, run, parse(CompareConf, run.conf).margin
        self._votes, self._is_decided = -1, False

    def need(self) -> Literal["votes", "replies", "nothing"]:
        platform, match = self._platform, _match(self._platform, self._run)
        if not match.voting_ends or match.voting_ends <= now():
            return "nothing"
        with platform.db.read() as db:
            waiting, votes = vote_queue.count_waiting(db, [match]), vote_queue.count_votes(db, match)
            if votes != self._votes:
                keys = datasets.conversations(db, platform.settings, match.dataset).by_key()
                gap = Verdicts(db, platform.settings, (match.new_id, match.old_id), PEOPLE).gap(keys)
                self._votes, self._is_decided = votes, gap.is_decided(self._margin)
        if self._is_decided or (match.is_spent and not waiting):
            return "nothing"
        return "replies" if waiting <= _LOW_QUEUE and not match.is_spent else "votes"


def tend_queue(platform: Platform, run: Run) -> bool:
    """Makes more replies if the queue runs low. Returns whether the voting goes on."""
    while (need := QueueWatch(platform, run).need()) == "replies":
        _fight_rounds(platform, run, None)
    return need == "votes"


def withdraw_queue(platform: Platform, run: Run) -> None:
    """Reconcile withdraws that of a run which never got here."""
    with platform.db.append() as db:
        if match := matches.get(db, matches.id_of(run)):
            vote_queue.withdraw(db, match)


def report(platform: Platform, run: Run) -> Comparison:
    match, margin = _match(platform, run), parse(CompareConf, run.conf).margin
    weighed = evidence.gather(platform, rating.current_fit(platform), (match.new_id, match.old_id), match)
    found = gate.decide(weighed, margin)
    with platform.db.write() as db:
        earlier = studies.find(db, Comparison, run_key=run.key).get(run.key)
        studies.save(db, run, found)
        if not earlier or earlier.verdict != found.verdict:
            outbox.add_event(db, "compared", found.new, old=found.old, verdict=found.verdict, passes=found.passes)
    return found


def verdict(platform: Platform, fit: Fit, new: str, old: str, margin: float) -> Comparison:
    """On this fit's ratings, and on their battles, checks and scores as they are stored now."""
    return gate.decide(evidence.gather(platform, fit, (new, old)), margin)


def require_passed(platform: Platform, new: str, old: str, margin: float) -> None:
    """The gate is asked again, so a stored verdict opens nothing, whatever margin it was reached at."""
    with platform.db.read() as db:
        is_compared = any(each.old == old for each in studies.find(db, Comparison, submission_id=new).values())
    refusal = f"{new} must first pass `tiltyard compare {new} {old}`"
    if not is_compared:
        raise InputError(f"{refusal}, and they have not been compared")
    if not (found := verdict(platform, rating.current_fit(platform), new, old, margin)).passes:
        raise InputError(f"{refusal}, and the verdict at a margin of {margin:g} is {found.verdict}. {found.reasons[0]}")
