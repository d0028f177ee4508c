"""The platform's status as one value, with what the next sweep would do on the votes so far."""

from datetime import datetime

from croniter import CroniterError, croniter
from pydantic import BaseModel

from tiltyard.pipeline.alias_reports import AliasReport, RemovedAlias, alias_reports, removed_aliases
from tiltyard.pipeline.overview.room import Room, room
from tiltyard.pipeline.overview.usage import Usage, usage
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.rating import fit_for_readers
from tiltyard.pipeline.ranking.sweep_plan import SweepPlan, UnrankedHolder, stale_profiles, teardowns
from tiltyard.records.decisions import SweepDecision
from tiltyard.submission.runs import now


class NextSweep(BaseModel, frozen=True):
    schedule: str
    due_at: datetime | None  # null without a schedule in cron form; the decisions are then as of now
    decisions: list[SweepDecision]
    kept: list[SweepDecision] = []
    unranked: list[UnrankedHolder]
    about_ratings: str | None = None  # why they differ from the leaderboard's
    fitted_at: datetime  # its ratings count every vote before then

    def when(self) -> str:
        return when_in_words(self.schedule, self.due_at)


def next_sweep(platform: Platform, moment: datetime) -> NextSweep:
    settings, fit = platform.settings, fit_for_readers(platform)
    due_at = next_due(settings.sweep_schedule, moment)
    then = due_at or moment
    with platform.db.read() as db:
        plan = SweepPlan.read(db, settings, fit, then)
        expired = teardowns(db, settings, fit.standing, then)
    chosen = plan.deactivations()
    leaving = {each.submission_id for each in chosen if each.action == "deactivate"}
    staying = [record for name, record in plan.records.items() if record.is_live and name not in leaving]
    cases = [*chosen, *expired, *plan.kept(leaving)]
    return NextSweep(
        schedule=settings.sweep_schedule,
        due_at=due_at,
        decisions=[*(each for each in cases if each.action != "keep"), *stale_profiles(staying, settings, then)],
        kept=[each for each in cases if each.action == "keep"],
        unranked=plan.unranked(leaving),
        about_ratings=plan.about_ratings(),
        fitted_at=fit.fitted_at,
    )


def next_due(schedule: str, moment: datetime) -> datetime | None:
    """In UTC, which is the DAG's time zone."""
    try:
        return croniter(schedule, moment).get_next(datetime) if schedule else None
    except CroniterError:
        return None


def when_in_words(schedule: str, due_at: datetime | None) -> str:
    if due_at:
        return f"It is due at {due_at:%Y-%m-%d %H:%M} UTC."
    if schedule:
        return f"Its time is not known, as sweep_schedule, {schedule!r}, names no next time in cron form."
    return "None is scheduled, as sweep_schedule is empty. It runs only when an operator starts it."


class Overview(Room, frozen=True):
    usage: list[Usage]
    aliases: list[AliasReport]
    removed_aliases: list[RemovedAlias] = []
    next_sweep: NextSweep


def overview(platform: Platform) -> Overview:
    with platform.db.read() as db:
        held, hours, removed = room(db, platform.settings), usage(db, now()), removed_aliases(db)
    aliases, sweep = alias_reports(platform), next_sweep(platform, now())
    return Overview(**dict(held), usage=hours, aliases=aliases, removed_aliases=removed, next_sweep=sweep)
