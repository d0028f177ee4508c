"""All that is stored about two models, as the gate weighs it.

It is never one run's battles alone, so neither a second run nor another judge or data set is a second chance.
"""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection

from tiltyard.arena.duel import Duel, Outcome, are_too_many
from tiltyard.arena.gate import Block, Evidence, Source
from tiltyard.arena.policy import Contender
from tiltyard.arena.sequential import Gap
from tiltyard.arena.standings import shortfall
from tiltyard.arena.style_control import style_gap
from tiltyard.errors import InputError
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.pipeline import checks, datasets
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.contenders import policy
from tiltyard.pipeline.ranking.fit import Fit
from tiltyard.pipeline.ranking.judge import picked_by
from tiltyard.pipeline.ranking.match import default_judge
from tiltyard.pipeline.ranking.voting import partial_voters
from tiltyard.pipeline.rights import is_operator
from tiltyard.records import battles, judged, judges, matches, styles, submissions
from tiltyard.records.judged import Result
from tiltyard.records.matches import Match
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.standing import JudgeStanding
from tiltyard.submission.votes.study import Example
from tiltyard.validation import counted

_EXAMPLES, _EXAMPLES_AMONG = 3, 200
_FORMER_JUDGE = Block("judge", "its judge has been replaced since; compare them again", keeps_loss=True)
_FORMER_SET = Block("votes", "their battles were on conversations that are no longer in use", keeps_loss=True)

Pair = tuple[str, str]  # the new model, and the old
Sets = dict[str | None, ConversationSet]  # by name, and the default one also under None


class Verdicts:
    """What one judge, or the people of the queue, said of a pair's battles."""

    def __init__(self, db: Connection, settings: Settings, pair: Pair, judge: str) -> None:
        self.pair, self.judge = pair, judge
        self._by_voter: dict[str | None, list[Result]]
        if judge == PEOPLE:
            partial = partial_voters(db, settings, *pair)
            self._by_voter = {name: own for name, own in judged.queued(db, *pair).items() if name not in partial}
        else:
            self._by_voter = {judge: judged.results(db, *pair, kind="judge", voter=judge)}
        # People's caps would leave a small team without a verdict. So it must hold without any one of these instead.
        self._doubted = [name for name in self._by_voter if judge == PEOPLE and not is_operator(settings, str(name))]
        self.conversation_keys = {each.conversation_key for own in self._by_voter.values() for each in own} - {None}

    def duel(self, keys: Collection[str | None], without: Collection[str | None] = ()) -> Duel:
        duel = Duel(self.pair[0])
        for each in self._results(keys, without):
            duel.add(each.conversation_key, each.left, each.winner, each.battles)
        return duel

    def gap(self, keys: Collection[str | None]) -> Gap:
        gaps = [self.duel(keys).gap(), *(self.duel(keys, [name]).gap() for name in self._doubted)]
        return Gap(gaps[0].gap, min(each.low for each in gaps), max(each.high for each in gaps))

    def source(self, keys: Collection[str | None], of_what: str, standing: JudgeStanding | None) -> Source:
        duel, forfeits = self.duel(keys), Counter[Outcome]()
        for each in self._results(keys):
            if each.has_failed and each.winner:
                forfeits[duel.outcome(each.left, each.winner)] += each.battles
        words = f"{counted(duel.battles, 'battle')} on {counted(duel.conversations, 'conversation')}{of_what}"
        source = Source.of_duel(duel, f"{words}, judged by {self.judge}", self.gap(keys))
        return replace(
            source, judge=self.judge, standing=standing, forfeits=forfeits, holds_without_any_voter=bool(self._doubted)
        )

    def _results(self, keys: Collection[str | None], without: Collection[str | None] = ()) -> Iterator[Result]:
        for name, own in self._by_voter.items():
            yield from (each for each in own if each.conversation_key in keys and name not in without)


def gather(platform: Platform, fit: Fit, pair: Pair, asked: Match | None = None) -> Evidence:
    """The judge and the data set that were `asked` for come first, which changes what is shown and no verdict."""
    settings = platform.settings
    kinds: list[RatingKind] = [settings.deciding_votes, "human"]
    with platform.db.read() as db:
        held = sorted(matches.between(db, *pair), key=lambda each: not asked or each.match_id != asked.match_id)
        sets = _sets(db, settings, held)
        sources = [
            *_judged(db, settings, fit, pair, held, sets),
            *(_rated(db, settings, fit, pair, kind) for kind in dict.fromkeys(kinds)),
        ]
        new, old = (_measured(db, name) for name in pair)
        # Expectations are checked one way round.
        named = {None, *(each.dataset for each in held if each.new_id == new.submission_id)}
        checked = [each for name, each in sets.items() if name in named]
        reports = {each.name: checks.stored_checks(db, new, old, each) for each in checked if each.checks}
    dataset = asked.dataset if asked else None
    return Evidence(new, old, sources, fit.fitted_at, settings.family_friendly_floor, reports, dataset)


def _sets(db: Connection, settings: Settings, held: list[Match]) -> Sets:
    """The default one is always among them, or naming another would get round its expectations."""
    found: Sets = {None: datasets.conversations(db, settings)}
    for name in {each.dataset for each in held if each.dataset}:
        with suppress(InputError):  # it was removed, or has expired
            found[name] = datasets.conversations(db, settings, name)
    return dict(sorted(found.items(), key=lambda item: item[0] or ""))


def _distinct(sets: Iterable[ConversationSet]) -> list[ConversationSet]:
    return list({each.name: each for each in sets}.values())


def _measured(db: Connection, submission_id: str) -> Record:
    """A blend has no profile of its own, and is as slow as its slowest member."""
    record = submissions.get(db, submission_id).impartial
    members = (submissions.get(db, member).impartial for member in record.submissions)
    seconds = [(member.latencies[0].latency_mean, member) for member in members if member.latencies]
    if not seconds:
        return record
    _, slowest = max(seconds, key=lambda pair: pair[0])
    return record.with_score("profiling", result=slowest.scores["profiling"].result)


def _judged(
    db: Connection, settings: Settings, fit: Fit, pair: Pair, held: list[Match], sets: Sets
) -> Iterator[Source]:
    """One source for each judge and data set. A judge or conversations that were replaced can only show a loss."""
    default = default_judge(db, settings)
    for judge in dict.fromkeys(filter(None, [*(each.judge for each in held), default])):
        verdicts, own = Verdicts(db, settings, pair, judge), [each for each in held if each.judge == judge]
        if not (others := set(verdicts.conversation_keys)):
            continue
        if judge == PEOPLE:
            styled = list(styles.queued_between(db, *pair, without=partial_voters(db, settings, *pair)))
        else:
            styled = list(styles.judged_between(db, *pair, judge))
        standing = None if judge == PEOPLE else fit.standing_of(judge)
        unfit = standing and _judges_flaw(standing, picked_by(db, judge), pair)
        # A newer version of the learned judge is no verdict on an earlier one. Going back to an older version is.
        may_pass = judge in (PEOPLE, *judges.lineage(db, default)) or any(each.is_judge_named for each in own)
        former = None if may_pass else _FORMER_JUDGE
        for chats in _distinct(sets[name] for name in (*(each.dataset for each in own), None) if name in sets):
            if keys := verdicts.conversation_keys & chats.by_key().keys():
                others -= keys
                source = verdicts.source(keys, f" of {chats.name}" if chats.name else "", standing)
                source = replace(source, style_controlled=style_gap((row for row in styled if row[0] in keys), pair[0]))
                examples = [] if chats.is_traffic or judge == PEOPLE else _examples(db, pair, judge, keys)
                yield replace(source, flaw=unfit or former or source.flaw, dataset=chats.name, examples=examples)
        if others:
            source = replace(verdicts.source(others, " no longer in use", standing), flaw=unfit or _FORMER_SET)
            yield replace(source, style_controlled=style_gap((row for row in styled if row[0] in others), pair[0]))


def _rated(db: Connection, settings: Settings, fit: Fit, pair: Pair, kind: RatingKind) -> Source:
    """By the ratings, so their battles with other models count too."""
    ratings, gap = fit.impartial(kind), None
    if math.isfinite(error := ratings.difference_errors(pair)[0, 1]):
        gap = Gap.of_estimate(ratings.by_name[pair[0]].rating - ratings.by_name[pair[1]].rating, float(error))
    results = [] if kind == "judge" else judged.results(db, *pair, kind="human")
    queued = [each for each in results if each.conversation_key]
    repeats = sum(each.battles for each in queued) - len({each.conversation_key for each in queued})
    is_repetitive = are_too_many(repeats, sum(each.battles for each in results))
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
    if is_repetitive:  # ratings take each of people's votes as fresh evidence
        flaw = flaw or Block("votes", "people's votes on them repeat the same conversations", keeps_loss=True)
    if duel.totals["unjudged"] or (kind != "human" and fit.often_unjudged & set(pair)):  # ratings leave those out
        flaw = flaw or Block("failures", "some of their judged battles have no vote", keeps_loss=True)
    standing = None if kind == "human" else fit.standing
    met = styles.judged_between(db, *pair, fit.standing.judge) if kind == "judge" else styles.voted_between(db, *pair)
    source = Source(f"the stored {kind} votes", gap, duel.totals, duel.conversations, standing, flaw)
    return replace(source, style_controlled=style_gap(met, pair[0]))


def _judges_flaw(standing: JudgeStanding, picked: Collection[str], pair: Pair) -> Block | None:
    if standing.trust == "no_better_than_chance":
        return Block("judge", "people's votes show its judge to be no better than chance")
    if favoured := [name for name in pair if name in picked]:
        return Block("judge", f"its judge also picks the replies of {favoured[0]}")
    return None


def _examples(db: Connection, pair: Pair, judge: str, conversations: Collection[str | None]) -> list[Example]:
    """For each winner, the battles whose replies are least alike. Viewers read these, so none has people's texts."""
    found, duel = [], Duel(pair[0])
    for battle in battles.between(db, *pair, _EXAMPLES_AMONG, kind="judge", voter=judge):
        chat, outcome = battle.conversation, duel.outcome(battle.left, battle.winner)
        if battle.has_texts and chat and chat.key in conversations and outcome != "tied":
            replies = [checks.start_of(str(reply)) for reply in (battle.left_reply, battle.right_reply)]
            ours, theirs = replies if battle.left == duel.first else replies[::-1]
            message = chat.last_text[-checks.SHOWN_CHARACTERS :]
            winner = "new" if outcome == "won" else "old"
            found.append(Example(message=message, new_reply=ours, old_reply=theirs, winner=winner))
    unique = sorted(
        dict.fromkeys(found),
        key=lambda each: difflib.SequenceMatcher(None, each.new_reply.split(), each.old_reply.split()).ratio(),
    )
    return [each for side in ("new", "old") for each in [one for one in unique if one.winner == side][:_EXAMPLES]]
