"""Submission ids, and the names derived from a repo."""

import hashlib
import re

from tiltyard.submission.kinds import Blend
from tiltyard.submission.request import SubmissionRequest

MAX_STEM = 29
_HUB_REPO = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def is_hub_repo(repo: str) -> bool:
    return _HUB_REPO.fullmatch(repo) is not None


def id_stem(request: SubmissionRequest) -> str:
    """The id without its version."""
    if isinstance(kind := request.kind, Blend):
        return "reward-blend" if kind.picks_by_reward else "blend"
    repo = kind.repo
    # Of a folder or an S3 prefix, only the last part says which model it is.
    name = repo if is_hub_repo(repo) else repo.rstrip("/").rpartition("/")[2]
    slug = re.sub(r"[^a-z0-9]", "-", name.lower()).lstrip("-") or "model"
    if len(slug) <= MAX_STEM:
        return slug
    digits = str(int(hashlib.sha256(repo.encode()).hexdigest(), 16) % 100_000)
    return f"{slug[: MAX_STEM - 1 - len(digits)]}_{digits}"


def versioned_id(stem: str, version: int) -> str:
    return f"{stem}_v{version}"


def server_name(submission_id: str, run_key: str) -> str:
    """Each run has its own server, so a slow removal can never hit the one that a redeploy has just made."""
    return f"{submission_id.replace('_', '-')}-{run_key[:8]}"


def profiler_name(submission_id: str, run_key: str) -> str:
    return server_name(f"{submission_id}-profiler", run_key)


def variants_folder(deployment_id: str) -> str:
    """In the store."""
    return f"variants/{deployment_id}"


def size_label(parameters: int) -> str:
    for unit, scale, below in (("K", 1e3, 999_500), ("M", 1e6, 999_500_000)):
        if parameters < below:
            return f"{round(parameters / scale)}{unit}"
    return f"{round(parameters / 1e9)}B"


def digest(*parts: str, length: int = 12) -> str:
    """A short name that is the same for the same parts, and safe in a path, key or label."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]
