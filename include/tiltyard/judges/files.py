"""Find a judge's checkpoint, and say exactly which version it is."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import disable_progress_bars

from tiltyard.admission.sources.rate_limit import raise_if_rate_limited, waiting_out_rate_limits
from tiltyard.errors import InputError, TransientError

SAFE_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"]
PICKLED_WEIGHTS = ["pytorch_model*.bin"]


@dataclass(frozen=True)
class JudgeFiles:
    model: str
    revision: str  # the commit of a hub repo, or the content hash of a folder
    folder: Path


def fetch_judge(model: str, hub_token: str | None) -> JudgeFiles:
    if Path(model).is_dir():
        return JudgeFiles(model, _content_hash(Path(model)), Path(model))
    folder = waiting_out_rate_limits(lambda: _download(model, None, SAFE_FILES, hub_token))
    commit = folder.name
    if not any(folder.glob("*.safetensors")):
        waiting_out_rate_limits(lambda: _download(model, commit, PICKLED_WEIGHTS, hub_token))
    return JudgeFiles(model, commit, folder)


def _download(repo: str, revision: str | None, patterns: list[str], token: str | None) -> Path:
    disable_progress_bars()  # their lines would fill the task's log
    try:
        folder = huggingface_hub.snapshot_download(
            repo, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"], token=token
        )
    except hub_errors.GatedRepoError:
        raise InputError(f"the judge {repo} is gated; it needs a hub token that has been granted access") from None
    except (hub_errors.RepositoryNotFoundError, hub_errors.HFValidationError):
        raise InputError(f"the judge {repo} is neither a folder nor a hub repo that can be read") from None
    except (OSError, hub_errors.HTTPError) as error:
        for link in (error, error.__cause__):
            raise_if_rate_limited(link, repo)
        raise TransientError(f"cannot download the judge {repo}: {' '.join(str(error).split())[:300]}") from error
    return Path(folder)


def _content_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in SAFE_FILES + PICKLED_WEIGHTS for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
