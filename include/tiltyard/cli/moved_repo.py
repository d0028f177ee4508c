"""Telling whoever resubmits that the repo no longer holds the same weights."""

from collections.abc import Iterator, Mapping
from typing import Any

from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.record import PublicRecord

_REVISION_KEYS = {"model_repo": "revision", "base_repo": "base_revision"}


def moves(first: PublicRecord, again: PublicRecord, edits: Mapping[str, Any]) -> Iterator[str]:
    """Known once both have been admitted. What the edits change is no news."""
    if not (first.model_architecture and again.model_architecture):
        return
    for repo_key, key in _REVISION_KEYS.items():
        repo, before, now = getattr(first, repo_key), getattr(first, key), getattr(again, key)
        if repo and repo == getattr(again, repo_key) and before != now and not edits.keys() & {repo_key, key}:
            way_back = f" For the first's weights, resubmit with --set {key}={before}" if is_hub_repo(repo) else ""
            yield (
                f"{repo} has changed: {first.submission_id} has the revision {before:.12}, and "
                f"{again.submission_id} has {now:.12}.{way_back}"
            )
    rewards = [str(record.resolved_reward_model) for record in (first, again)]
    if rewards[0] != rewards[1] and "reward_repo" not in edits:
        yield f"the reward model has changed from {rewards[0]} to {rewards[1]}"


def may_move(first: PublicRecord, again: PublicRecord, edits: Mapping[str, Any]) -> str | None:
    """For one who does not wait until it is known."""
    if first.model_architecture and not (again.model_architecture or again.revision or "model_repo" in edits):
        return (
            f"{again.submission_id} takes the repo as it is now. {first.submission_id} has the revision "
            f"{first.revision:.12}; `tiltyard show {again.submission_id}` will say whether that moved."
        )
    return None
