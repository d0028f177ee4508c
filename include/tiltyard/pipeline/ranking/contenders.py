"""The live models as the arena sees them, and the rules that the settings give it."""

from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from tiltyard.arena.policy import Contender, Eligibility, Policy
from tiltyard.arena.ratings import Ratings
from tiltyard.pipeline.holds import holds
from tiltyard.records import submissions
from tiltyard.settings import Settings
from tiltyard.submission.runs import now
from tiltyard.submission.status import LIVE, Status


def policy(settings: Settings) -> Policy:
    return Policy(
        keep_top=settings.keep_top,
        min_battles=settings.retire_min_battles,
        family_friendly_floor=settings.family_friendly_floor,
        unrated_days=settings.unrated_days,
    )


def eligibility(settings: Settings) -> Eligibility:
    return Eligibility(settings.rating_min_battles, settings.ranked_output_tokens)


def to_pair(db: Connection, settings: Settings, ratings: Ratings, focus: str | None = None) -> list[Contender]:
    """Battles go to the models that can be ranked, as long as there are two."""
    rules, lengths, live = eligibility(settings), submissions.column(db, "max_output_tokens"), contenders(db)
    rankable = [each for each in live if rules.may_rank(lengths[each.name]) or each.name == focus]
    return [
        replace(
            each,
            unranked=why.in_words
            if (why := rules.why_unranked(ratings.by_name.get(each.name), rules.output_tokens))
            else None,
        )
        for each in (rankable if len(rankable) > 1 else live)
    ]


def contenders(db: Connection, moment: datetime | None = None) -> list[Contender]:
    # A blend that is still on its way to going live needs its members too.
    records, moment = [each.impartial for each in submissions.find(db, [*LIVE, Status.PENDING])], moment or now()
    held = holds(db, records, moment)
    # The floor is set for the present judge and conversations, which are those of the latest score.
    scored = sorted((each.family_friendly_at or each.timestamp, each.judged_on) for each in records if each.judged_on)
    current = scored[-1][1] if scored else None
    return [
        Contender(
            name=record.submission_id,
            spared=held.get(record.submission_id),
            days_live=max(0, (moment - (record.deployed_at or moment)) / timedelta(days=1)),
            family_friendly_score=record.family_friendly_score if record.judged_on == current else None,
            family_friendly_high=record.family_friendly_high,
            family_friendly_samples=record.family_friendly_samples,
        )
        for record in records
        if record.is_live
    ]
