"""Whether a full pool will ever have room again by itself."""

from collections.abc import Collection

from sqlalchemy import Connection

from tiltyard.records import claims, deployments, submissions
from tiltyard.records.claims import Kind, State
from tiltyard.settings import Settings
from tiltyard.submission.status import LIVE, Status

NO_SWEEP = "No sweep will free room"


def why_no_sweep_frees_room(db: Connection, settings: Settings, pools: Collection[str | None]) -> str | None:
    """None if a sweep might remove one of the models in these pools."""
    servers = claims.find(db, kind=Kind.SERVER)
    if any(claim.state is State.DOOMED and claim.pool in pools for claim in servers):
        return None
    held = [claim for claim in servers if claim.state is State.HELD]
    members = {claim: deployments.members(db, claim.name) for claim in held}
    if settings.max_removals == 0:
        return "max_removals is 0"
    if all(Status.PROTECTED in members[claim].values() for claim in held if claim.pool in pools):
        return "every server there has a protected model"
    # Those that hold room are live, or soon will be.
    contenders = len(set(submissions.statuses(db, LIVE)).union(*members.values()))
    if contenders <= settings.keep_top and not has_other_grounds(settings):
        return f"keep_top is {settings.keep_top} and the live models are {contenders}"
    return None


def has_other_grounds(settings: Settings) -> bool:
    """Whether the sweep may retire a model that is among the best `keep_top`."""
    return settings.unrated_days is not None or settings.family_friendly_floor is not None
