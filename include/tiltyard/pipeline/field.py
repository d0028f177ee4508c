"""The live models as the arena sees them, and the rules that the settings give it."""

from sqlalchemy import Connection

from tiltyard.arena.retirement import Contender, Policy
from tiltyard.records import submissions
from tiltyard.settings import Settings
from tiltyard.submission.runs import now
from tiltyard.submission.status import LIVE, Status


def policy(settings: Settings) -> Policy:
    return Policy(
        keep_top=settings.keep_top,
        min_battles=settings.retire_min_battles,
        battle_cap=settings.battle_cap,
        family_friendly_floor=settings.family_friendly_floor,
        unrated_days=settings.unrated_days,
    )


def contenders(db: Connection) -> list[Contender]:
    # A blend that is still on its way to going live needs its members too.
    records = submissions.find(db, [*LIVE, Status.PENDING])
    blend_of = {member: record.submission_id for record in records for member in record.submissions}

    def spared(submission_id: str, status: Status) -> str | None:
        if status is Status.PROTECTED:
            return "it is protected"
        return f"it is a member of {blend_of[submission_id]}" if submission_id in blend_of else None

    # The floor is set for the present judge and conversations, which are those of the latest score.
    scored = sorted((each.family_friendly_at or each.timestamp, each.judged_on) for each in records if each.judged_on)
    current = scored[-1][1] if scored else None
    return [
        Contender(
            name=record.submission_id,
            spared=spared(record.submission_id, record.status),
            days_live=(now() - (record.deployed_at or now())).total_seconds() / 86_400,
            family_friendly_score=record.family_friendly_score if record.judged_on == current else None,
            family_friendly_high=record.family_friendly_high,
            family_friendly_samples=record.family_friendly_samples,
        )
        for record in records
        if record.is_live
    ]
