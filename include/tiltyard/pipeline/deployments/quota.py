"""How much of a submitter's quota their records use."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from sqlalchemy import Connection

from tiltyard.records import deployments
from tiltyard.submission.record import Record

VARIANTS_COUNTED_ONCE = 64


def quota_used(db: Connection, records: Sequence[Record]) -> int:
    """One that has no deployment yet is counted with those that it looks set to share one with."""
    placed = {
        _checkpoint(record, pinned=pinned): record.deployment_id
        for record in records
        for pinned in (True, False)
        if record.deployment_id
    }
    groups = Counter(each.deployment_id or placed.get(_checkpoint(each), _checkpoint(each)) for each in records)
    scaled = {each.deployment_id: each.replicas - 1 for each in records if each.deployment_id and each.replicas}
    # Only an operator can scale a deployment that others share, so those replicas are nobody's.
    extra = sum(more for name, more in scaled.items() if more and len(deployments.members(db, name)) <= groups[name])
    return extra + sum(math.ceil(count / VARIANTS_COUNTED_ONCE) for count in groups.values())


def _checkpoint(record: Record, *, pinned: bool = False) -> Hashable:
    """With the revision that it asked for, or with the one that admission found, which a resubmission may ask for."""
    if record.dedicated or record.is_blend:
        return record.submission_id
    named = record if pinned else record.internal.request
    revision = named.base_revision if record.base_repo else named.revision
    return record.base_repo or record.model_repo, revision, record.quantization, record.reward_repo, record.gpu_pool
