"""The judge and the conversations of one run of `compare` or `tune`. Who may choose them, and that they then stay."""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from tiltyard.errors import InputError
from tiltyard.evaluation.conversations import ConversationSet
from tiltyard.pipeline import datasets
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.judge import judge_for, pinned_judge
from tiltyard.pipeline.rights import require_operator
from tiltyard.records import matches
from tiltyard.records.matches import Match
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.judge_names import PEOPLE
from tiltyard.submission.votes.study import CompareConf, TuneConf


class Terms(NamedTuple):
    new: Record
    old: Record
    judge: str | None
    conversations: ConversationSet


def default_judge(db: Connection, settings: Settings) -> str:
    """Empty while the setting asks for a learned judge and none is accepted."""
    return pinned_judge(db, settings) if settings.battle_judge else judge_for(db, settings)


def allowed_judge(db: Connection, settings: Settings, user: str, asked: str | None) -> str:
    """A submitter could otherwise name a model of their own, or spend a provider's key."""
    if asked == PEOPLE:
        return PEOPLE
    if (name := judge_for(db, settings, asked)) != default_judge(db, settings):
        require_operator(settings, user, f"name another judge than {PEOPLE} or the default one")
    return name


def allowed_set(db: Connection, settings: Settings, user: str, conf: CompareConf | TuneConf) -> ConversationSet:
    found = datasets.conversations(db, settings, conf.dataset)
    if conf.dataset and found.is_traffic:
        require_operator(settings, user, "use a data set from traffic")
    return found


def match_of(platform: Platform, run: Run, allowed: Callable[[Connection], Terms]) -> Match:
    """The run's first task settles it, so a judge that is accepted meanwhile takes no part."""
    with platform.db.read() as db:
        if settled := matches.get(db, matches.id_of(run)):
            return settled
        terms = allowed(db)
        match = Match(
            match_id=matches.id_of(run),
            run_id=run.run_id,
            run_key=run.key,
            new_id=terms.new.submission_id,
            old_id=terms.old.submission_id,
            judge=terms.judge,
            is_judge_named=terms.judge != default_judge(db, platform.settings),
            dataset=terms.conversations.name,
            is_traffic=terms.conversations.is_traffic,
        )
    with platform.db.append() as db:
        return matches.add(db, match)


def conversations_of(platform: Platform, match: Match) -> ConversationSet:
    with platform.db.read() as db:
        found = datasets.conversations(db, platform.settings, match.dataset)
    if found.is_traffic and not match.is_traffic:  # its queue is open to voters who may not read those
        raise InputError(f"this run's data set has since been replaced by {found.name}, from traffic; start it again")
    return found
