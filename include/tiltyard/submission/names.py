"""Submission ids, the names derived from a repo, and a repo's address as it is copied from the hub."""

import hashlib
import re
from typing import TYPE_CHECKING
from urllib.parse import unquote

from tiltyard.errors import InputError
from tiltyard.submission.kinds import Blend, Hosted
from tiltyard.validation import brief

if TYPE_CHECKING:  # a request reads its repo's address with this module
    from tiltyard.submission.request import SubmissionRequest

MAX_STEM = 29
_HUB_REPO = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_ADDRESS = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/([^?#]*).*", re.IGNORECASE)
_PATH = re.compile(
    r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)??)(\.git)?"
    r"(/(?P<view>tree|blob|resolve|commits?)/(?P<revision>refs/pr/\d+|[^/]+)(/(?P<rest>.+))?)?",
    re.ASCII,
)


def is_hub_repo(repo: str) -> bool:
    return _HUB_REPO.fullmatch(repo) is not None


def id_stem(request: "SubmissionRequest") -> str:
    """The id without its version."""
    if isinstance(kind := request.kind, Blend):
        return "reward-blend" if kind.picks_by_reward else "blend"
    if isinstance(kind, Hosted):
        name = repo = str(kind)
    else:  # of a folder or an S3 prefix, only the last part says which model it is
        name = repo if is_hub_repo(repo := kind.repo) else repo.rstrip("/").rpartition("/")[2]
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


def short_revision(name: str) -> str:
    """A commit or a folder's digest, alone or after a repo and `@`, in the 12 characters that people read."""
    return re.sub(r"(?:\A|(?<=@))([0-9a-f]{12})[0-9a-f]{28,52}\Z", r"\1", name)


def digest(*parts: str, length: int = 12) -> str:
    """A short name that is the same for the same parts, and safe in a path, key or label."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:length]


def read_hub_address(location: str, revision: str | None) -> tuple[str, str | None]:
    """The repo and the revision. Any other location comes back as it is."""
    if not (address := _ADDRESS.fullmatch(location.strip())):
        return location, revision
    found = _PATH.fullmatch(address[1].strip("/").removesuffix(".git"))
    if not found or found["repo"].partition("/")[0] in ("datasets", "spaces"):
        raise InputError(f"{brief(location)} is not the address of a model. Give it as owner/name.")
    if (rest := found["rest"]) and (found["view"] == "tree" or "/" in rest):
        raise InputError(f"{brief(location)} names a subfolder, and only a repo's top level is served.")
    named = found["revision"] and unquote(found["revision"])
    if named and revision and named != revision:
        raise InputError(f"the address names the revision {brief(named)}, but {brief(revision)} is given too; give one")
    return found["repo"], named or revision
