"""Find a judge's checkpoint, and say exactly which version it is."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants as hub_constants
from huggingface_hub import errors as hub_errors
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import disable_progress_bars

from tiltyard.admission.sources.hub import raise_if_rate_limited, waiting_out_rate_limits
from tiltyard.errors import InputError, TiltyardError, TransientError, cause_in_words
from tiltyard.submission.votes.judge_names import judge_name

SAFE_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.safetensors"]
PICKLED_WEIGHTS = ["pytorch_model*.bin"]


@dataclass(frozen=True)
class JudgeFiles:
    model: str
    revision: str  # the commit of a hub repo, or the content hash of a folder
    folder: Path

    @property
    def name(self) -> str:
        return judge_name(self.model, self.revision)


def fetch_judge(model: str, hub_token: str | None, revision: str | None = None) -> JudgeFiles:
    """Without a revision, the latest."""
    if Path(model).is_dir():
        files = JudgeFiles(model, _content_hash(Path(model)), Path(model))
        if revision and not files.revision.startswith(revision):
            raise InputError(
                f"the judge is pinned to {judge_name(model, revision)}, and that folder has changed. Put its files "
                f"back, or set battle_judge to {files.name} to start its ratings afresh"
            )
        return files
    commit = revision and _whole_commit(model, revision, hub_token)
    folder = waiting_out_rate_limits(lambda: _download(model, commit, SAFE_FILES, hub_token))
    if not any(folder.glob("*.safetensors")):
        waiting_out_rate_limits(lambda: _download(model, folder.name, PICKLED_WEIGHTS, hub_token))
    return JudgeFiles(model, folder.name, folder)


def is_classifier(model: str, hub_token: str | None) -> bool:
    """Whether the hub has a sequence classifier of this name. A hosted chat model is often not on the hub at all."""
    try:
        config = json.loads((_download(model, None, ["config.json"], hub_token) / "config.json").read_text())
    except (TiltyardError, FileNotFoundError):
        return False
    return any("Classification" in name or "Reward" in name for name in config.get("architectures") or [])


def _whole_commit(repo: str, start: str, token: str | None) -> str:
    """The hub takes the start of a commit's hash, but its cache on disk and some mirrors take only the whole."""
    snapshots = Path(hub_constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo, repo_type="model"), "snapshots")
    if not any(snapshots.glob(f"{start}*")):
        waiting_out_rate_limits(lambda: _download(repo, None, ["config.json"], token))
    return next((path.name for path in snapshots.glob(f"{start}*")), start)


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
        cause = _in_words(error.__cause__ or error)  # the client wraps a cause in a paragraph of advice
        raise TransientError(f"cannot download the judge {repo} from the hub: {cause}") from error
    return Path(folder)


def _in_words(error: BaseException) -> str:
    if isinstance(error, hub_errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    response = getattr(error, "response", None)
    return cause_in_words(error) if response is None else f"it answered {response.status_code}"


def _content_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in SAFE_FILES + PICKLED_WEIGHTS for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
