"""Who may do what. The tasks ask, so every door obeys."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import partial

from sqlalchemy import Connection

from tiltyard.admission.sources.roots import Roots
from tiltyard.errors import InputError
from tiltyard.records import deployments, submissions
from tiltyard.settings import Settings
from tiltyard.submission.kinds import Checkpoint
from tiltyard.submission.record import Record
from tiltyard.submission.runs import is_scheduler
from tiltyard.submission.status import LIVE, Status

VARIANTS_COUNTED_ONCE = 64
_MOST_TIMES_USUAL = 10


class Forbidden(InputError):
    pass


def is_operator(settings: Settings, user: str) -> bool:
    return is_scheduler(user) or user in settings.operators


def require_person(triggering_user: str | None) -> None:
    if triggering_user and is_scheduler(triggering_user):
        raise Forbidden(f"the user name {triggering_user!r} is kept for scheduled runs")


def require_owner(settings: Settings, user: str, record: Record) -> None:
    if user != record.developer_uid and not is_operator(settings, user):
        raise Forbidden(f"{user} may not act on {record.submission_id}, which belongs to {record.developer_uid}")


def require_operator(settings: Settings, user: str, action: str) -> None:
    if not is_operator(settings, user):
        raise Forbidden(f"only an operator may {action}, and {user} is not in the operators setting")


def source_roots(settings: Settings, user: str) -> Roots:
    return None if is_operator(settings, user) else settings.folder_roots


def usual_limit(usual: int) -> int:
    """The most that a submitter may ask for."""
    return _MOST_TIMES_USUAL * usual


def require_modest(settings: Settings, user: str, name: str, asked: int | None, usual: int) -> None:
    """Measurements share machines and slots, so one user's long run would hold up everyone's."""
    if asked and asked > usual_limit(usual):
        require_operator(settings, user, f"ask for more than {usual_limit(usual)} {name}")


def require_quota(db: Connection, settings: Settings, user: str, *changed: Record) -> None:
    """For records that are new, or are to replace the stored ones.

    Call it in the transaction that makes the change, so that two at once cannot both pass.
    """
    if not is_operator(settings, user):
        held = submissions.find(db, [*LIVE, Status.PENDING], user)
        after = {each.submission_id: each for each in (*held, *changed)}
        _require_within(settings, user, quota_used(db, held), quota_used(db, list(after.values())))


def require_quota_as_placed(db: Connection, settings: Settings, user: str, record: Record) -> None:
    """A request is taken on the guess that it will share a deployment, which its limits or revision may not allow."""
    if not is_operator(settings, user):
        others = (
            other
            for other in submissions.find(db, [*LIVE, Status.PENDING], user)
            if other.submission_id != record.submission_id
        )
        held = [other for other in others if other.deployment_id or not isinstance(other.kind, Checkpoint)]
        _require_within(settings, user, quota_used(db, held), quota_used(db, [*held, record]))


def _require_within(settings: Settings, user: str, before: int, after: int) -> None:
    if after > max(before, settings.live_quota):
        raise Forbidden(
            f"{user} has {before} models live or pending, and the quota is {settings.live_quota}; deactivate one "
            f"first. Up to {VARIANTS_COUNTED_ONCE} variants on one deployment count as one, and so does each replica "
            "up to max_replicas"
        )


def quota_used(db: Connection, records: Sequence[Record]) -> int:
    """One that has no deployment yet is counted with those that it looks set to share one with."""
    merged = {each.model_repo for each in records if each.internal.plan and each.internal.plan.model.merged}
    checkpoint = partial(_checkpoint, merged=merged)
    placed = {
        checkpoint(record, pinned=pinned): record.deployment_id
        for record in records
        for pinned in (True, False)
        if record.deployment_id
    }
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    for each in records:
        groups[each.deployment_id or placed.get(checkpoint(each)) or checkpoint(each)].append(each)
    return sum(math.ceil(len(own) / VARIANTS_COUNTED_ONCE) + _most_replicas(db, own) - 1 for own in groups.values())


def _most_replicas(db: Connection, own: Sequence[Record]) -> int:
    """Those that an operator gave to a deployment that others share are nobody's."""
    if (most := max(each.max_replicas for each in own)) == 1:
        return most
    names = {each.submission_id for each in own}
    is_shared = any(deployments.members(db, each.deployment_id).keys() - names for each in own if each.deployment_id)
    return max(1 if is_shared and each.internal.is_scaled_by_operator else each.max_replicas for each in own)


def _checkpoint(record: Record, merged: Collection[str | None], *, pinned: bool = False) -> Hashable:
    """With the revision that it asked for, or with the one that admission found, which a resubmission may ask for.

    An adapter counts with its base, unless its repo is among those known to be `merged`.
    """
    if record.dedicated or not isinstance(record.kind, Checkpoint):
        return record.submission_id
    named = record if pinned else record.internal.request
    is_on_base = record.base_repo and record.model_repo not in merged
    origin = (record.base_repo, named.base_revision) if is_on_base else (record.model_repo, named.revision)
    return origin, record.quantization, record.reward_repo, record.gpu_pool
