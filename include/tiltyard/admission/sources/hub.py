"""A model on the Hugging Face hub, read by range requests at one commit, within the hub's rate limit."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, Literal, TypeVar

from huggingface_hub import HfApi, get_session, hf_hub_url
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, RevisionNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx, parse_ratelimit_headers

from tiltyard.admission.sources.repo import MODEL_CONFIGS, READ_AHEAD_BYTES, open_remote
from tiltyard.admission.sources.roots import Roots, require_allowed
from tiltyard.errors import InputError, TransientError, cause_in_words

log = logging.getLogger(__name__)


_PATIENCE_SECONDS = 900  # three of the hub's windows
TIMEOUT_SECONDS = 30
RETRY_PAUSES_SECONDS = (0.5, 1.0, 2.0)
RETRY_WINDOW_SECONDS = 5  # so that a request that timed out is not waited for again

T = TypeVar("T")


class RateLimited(TransientError):
    def __init__(self, repo: str, seconds: int) -> None:
        super().__init__(f"The hub answered 429 for {repo}. Try again in {seconds} s.")
        self.seconds = seconds


def raise_if_rate_limited(error: BaseException | None, repo: str) -> None:
    if not isinstance(error, HfHubHTTPError) or error.response.status_code != 429:
        return
    # Every answer carries the header, so it is the reason for this one only when nothing remains.
    if (limit := parse_ratelimit_headers(error.response.headers)) and limit.remaining == 0:
        raise RateLimited(repo, limit.reset_in_seconds) from error
    if (seconds := error.response.headers.get("retry-after", "")).isdecimal():
        raise RateLimited(repo, int(seconds)) from error


def waiting_out_rate_limits(work: Callable[[], T]) -> T:
    """For a task. Someone who waits at a prompt is told when to try again instead."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return work()
        except RateLimited as error:
            if time.monotonic() + error.seconds > deadline:
                raise
            log.info("Waiting %d s for the hub's rate limit to reset", error.seconds)
            time.sleep(error.seconds + 1)


class HubCommit:
    """Reads files whose names are known. That takes no call to the hub's API, which has a rate limit of its own."""

    def __init__(self, location: str, commit: str, token: str | None) -> None:
        self.location = location
        self._commit = commit
        # To the hub client, None means "use this machine's login".
        self._headers = build_hf_headers(token=token or False) | {"accept-encoding": "identity"}

    def open(self, name: str) -> BinaryIO:
        return open_remote(partial(self.read_range, name))

    def read_range(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        """The bytes, and the size of the whole file."""
        return _retried(partial(self._fetch_range, name, start, length), self.location, self._commit)

    def _fetch_range(self, name: str, start: int, length: int) -> tuple[bytes, int]:
        url = hf_hub_url(self.location, name, revision=self._commit)
        headers = self._headers | {"range": f"bytes={start}-{start + length - 1}"}
        with get_session().stream("GET", url, headers=headers, timeout=TIMEOUT_SECONDS) as response:
            if response.status_code == 416:  # nothing at or after `start`
                return b"", start
            hf_raise_for_status(response)
            if response.status_code == 206:
                return response.read(), int(response.headers["content-range"].rpartition("/")[2])
            # A whole file came instead of a range. That will do for a config, never for weights.
            content = b""
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > max(length, READ_AHEAD_BYTES):
                    raise TransientError(f"The hub did not honour a range request for {name} of {self.location}.")
            return content[start : start + length], len(content)


class HubRepo(HubCommit):
    kind: Literal["hub", "folder", "s3"] = "hub"

    def __init__(self, location: str, revision: str | None, token: str | None, roots: Roots = None) -> None:
        ask = partial(HfApi().model_info, location, revision=revision, token=token or False, timeout=TIMEOUT_SECONDS)
        info = _retried(ask, location, revision)
        if info.private:
            require_allowed(f"hf://{info.id}", roots)
        if info.sha is None:
            raise InputError(f"{location} has no commits. Upload the model to it.")
        super().__init__(location, info.sha, token)
        paths = [file.rfilename.rpartition("/") for file in info.siblings or []]
        self.files = frozenset(name for folder, _, name in paths if not folder)
        self.subfolders: Collection[str] = {folder for folder, _, name in paths if folder and name in MODEL_CONFIGS}

    def pin(self, names: Sequence[str]) -> str:
        return self._commit


def _retried(request: Callable[[], T], repo: str, revision: str | None) -> T:
    deadline, pauses = time.monotonic() + RETRY_WINDOW_SECONDS, list(RETRY_PAUSES_SECONDS)
    while True:
        try:
            with plain_hub_errors(repo, revision):
                return request()
        except TransientError as error:
            if isinstance(error, RateLimited) or not pauses or time.monotonic() + pauses[0] > deadline:
                raise
        time.sleep(pauses.pop(0))


@contextmanager
def plain_hub_errors(repo: str, revision: str | None) -> Iterator[None]:
    """Sorts the hub client's errors into the submitter's mistakes and outages."""
    try:
        yield
    except HFValidationError as error:
        raise InputError(f"{repo} is not a valid name for a hub repo. Write it as owner/name.") from error
    except GatedRepoError as error:
        raise InputError(
            f"{repo} is gated. Accept its terms on the hub with the account whose token the platform uses."
            + _quoted(error)
        ) from error
    except RevisionNotFoundError as error:
        raise InputError(
            f"{repo} has no revision {revision}. Give one of its branches, tags or commits, or leave it out."
        ) from error
    except HfHubHTTPError as error:
        status = error.response.status_code
        raise_if_rate_limited(error, repo)
        if status >= 500 or status in (408, 429):
            raise TransientError(f"The hub answered {status} for {repo}. Try again later.{_quoted(error)}") from error
        if status == 403 and error.server_message:
            raise InputError(f"The hub refused the platform's token for {repo} (HTTP 403).{_quoted(error)}") from error
        where = f"{repo} at revision {revision}" if revision else repo
        raise InputError(
            f"{where} was not found on the hub, or is private (HTTP {status}). Check the spelling; "
            "for a private repo, the platform needs a valid hub token that can read it."
        ) from error
    except (httpx.HTTPError, ConnectionError) as error:
        raise TransientError(
            f"The hub could not be reached for {repo} ({cause_in_words(error)}). Try again later."
        ) from error


def _quoted(error: HfHubHTTPError) -> str:
    return f' The hub says: "{" ".join(error.server_message.split())[:500]}"' if error.server_message else ""
