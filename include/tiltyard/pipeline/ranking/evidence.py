"""Gathers what is stored about two models, for the gate.

It is all that is stored, and not one run's battles, so that running a comparison again is no second chance.
"""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from sqlalchemy import Connection

from tiltyard.arena.duel import Duel, Outcome
from tiltyard.arena.gate import Block, Evidence, Source
from tiltyard.arena.policy import Contender
from tiltyard.arena.sequential import Gap
from tiltyard.arena.standings import shortfall
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.contenders import policy
from tiltyard.pipeline.ranking.fit import Fit
from tiltyard.pipeline.ranking.judge import picked_by, pinned_judge
from tiltyard.records import battles, judged, submissions
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.votes.battle import RatingKind
from tiltyard.submission.votes.standing import JudgeStanding
from tiltyard.submission.votes.study import Example

_EXAMPLES, _EXAMPLES_AMONG, _EXAMPLE_CHARACTERS = 3, 200, 400

Pair = tuple[str, str]  # the new model, and the old


def gather(platform: Platform, fit: Fit, new: str, old: str) -> Evidence:
    """Their battles before the judge, the deciding ratings, and people's ratings."""
    settings = platform.settings
    kinds: list[RatingKind] = [settings.deciding_votes, "human"]
    with platform.db.read() as db:
        sources = [
            *_judged(db, settings, fit, (new, old)),
            *(_rated(db, settings, fit, (new, old), kind) for kind in dict.fromkeys(kinds)),
        ]
        records = _measured(db, new), _measured(db, old)
    return Evidence(*records, sources, fit.fitted_at, settings.family_friendly_floor)


def duel_of(db: Connection, pair: Pair, judge: str, conversations: Collection[str]) -> tuple[Duel, Counter[Outcome]]:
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
    if not (judge := pinned_judge(db, settings.battle_judge)):
        return
    conversations = load_conversations(settings.conversations_path).by_key()
    duel, forfeits = duel_of(db, pair, judge, conversations)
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
