"""A repo's address on the Hugging Face hub, as it is copied from a browser or from `git clone`."""

import re
from urllib.parse import unquote

from tiltyard.errors import InputError
from tiltyard.validation import brief

_ADDRESS = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/([^?#]*).*", re.IGNORECASE)
_PATH = re.compile(
    r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)??)(\.git)?"
    r"(/(?P<view>tree|blob|resolve|commits?)/(?P<revision>refs/pr/\d+|[^/]+)(/(?P<rest>.+))?)?",
    re.ASCII,
)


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
