"""Where a request may take models from. They are read with the platform's rights, which a submitter may not have."""

import os
from collections.abc import Sequence
from pathlib import Path

from tiltyard.errors import InputError

# Folders, s3:// prefixes, and hf://OWNER or hf://OWNER/NAME for private hub repos. None allows any.
Roots = Sequence[Path | str] | None


def is_allowed(location: Path | str, roots: Roots) -> bool:
    return roots is None or any(_canonical(location).startswith(_canonical(root)) for root in roots)


def require_allowed(location: str, roots: Roots) -> None:
    """Call it before reading any file, so that no answer tells what exists outside the roots."""
    if not is_allowed(location, roots):
        listed = ", ".join(map(str, roots or []))
        remedy = f"Move the model below {listed}, submit" if listed else "Submit"
        raise InputError(
            f"Models are not accepted from {location}. {remedy} a public hub repo, or ask an operator to add "
            "the place to the setting folder_roots."
        )


def _canonical(location: Path | str) -> str:
    """It ends in a slash, so that `team` is no root of `team-secrets`."""
    # Path.resolve raises on a loop of links before Python 3.13.
    whole = str(location) if str(location).startswith(("s3://", "hf://")) else os.path.realpath(location)
    return f"{whole.rstrip('/')}/"
