"""Keeps the records and secrets from the machine's other users, whatever the umask was."""

import stat
from contextlib import suppress
from pathlib import Path

_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_OWN_FOLDERS = {"airflow", "artifacts", "cache", "dags", "logs", "scratch", "servers"}


def close_to_others(*paths: Path) -> None:
    """What is absent, read-only or another user's is passed over. `doctor` reports it if that leaves it exposed."""
    for path in paths:
        with suppress(OSError):
            if (mode := path.stat().st_mode) & _OTHERS:
                path.chmod(stat.S_IMODE(mode) & ~_OTHERS)


def close_home(home: Path) -> None:
    """A home may also be a folder that others need, such as /tmp or /srv. Then only Tiltyard's parts are closed."""
    with suppress(OSError):
        folders = {path.name for path in home.iterdir() if path.is_dir() and not path.is_symlink()}
        close_to_others(*(home / name for name in folders & _OWN_FOLDERS))
        if folders <= _OWN_FOLDERS and not home.stat().st_mode & stat.S_ISVTX:
            close_to_others(home)


def is_exposed(path: Path) -> bool:
    """Whether its group or everyone may read it, and pass through the folder that it is in."""
    if not path.exists():
        return False
    own, parent = path.stat().st_mode, path.parent.stat().st_mode
    return bool((own & stat.S_IRGRP and parent & stat.S_IXGRP) or (own & stat.S_IROTH and parent & stat.S_IXOTH))
