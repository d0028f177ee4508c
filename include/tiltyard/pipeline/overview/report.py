"""The whole overview, as one value."""

from tiltyard.pipeline.alias_reports import AliasReport, alias_reports
from tiltyard.pipeline.overview.next_sweep import NextSweep, next_sweep
from tiltyard.pipeline.overview.room import Room, room
from tiltyard.pipeline.overview.usage import Usage, usage
from tiltyard.pipeline.platform import Platform
from tiltyard.submission.runs import now


class Overview(Room, frozen=True):
    usage: list[Usage]
    aliases: list[AliasReport]
    next_sweep: NextSweep


def overview(platform: Platform) -> Overview:
    with platform.db.read() as db:
        held, hours = room(db, platform.settings), usage(db, now())
    return Overview(**dict(held), usage=hours, aliases=alias_reports(platform), next_sweep=next_sweep(platform, now()))
