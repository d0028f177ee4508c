"""Repos that are folders on the caller's machine."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiltyard.submission.names import is_hub_repo
from tiltyard.submission.votes.judge_names import is_learned

REPO_KEYS = ("model_repo", "base_repo", "reward_repo")


def locate_repos(values: Mapping[str, Any]) -> dict[str, Any]:
    """Make folders absolute, since the tasks do not run in this directory."""
    located = dict(values)
    for key in REPO_KEYS:
        repo = values.get(key)
        if key == "reward_repo" and is_learned(str(repo)):  # a folder of that name is `./learned`
            continue
        if isinstance(repo, str) and repo.strip() and repo.isprintable() and len(repo) < 250 and "://" not in repo:
            folder = Path(repo).expanduser() if repo.startswith("~/") else Path(repo)
            if repo.startswith((".", "/", "~/")) or folder.is_dir() or (folder.exists() and not is_hub_repo(repo)):
                located[key] = str(folder.resolve())
    return located
