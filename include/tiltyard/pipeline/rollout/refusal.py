"""Gives a run whose request was refused a failed record, so that its cause can be found in the console."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tiltyard.errors import InputError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import is_operator
from tiltyard.pipeline.transitions import fail
from tiltyard.records import submissions
from tiltyard.submission.request import REQUEST_KEYS, SubmissionRequest, parse_request
from tiltyard.submission.runs import Run
from tiltyard.submission.scores.results import Failure
from tiltyard.submission.status import Status

NO_REPO = "no repo"


def record_refusal(platform: Platform, run: Run, conf: Mapping[str, Any], cause: str) -> None:
    settings, (request, left_out) = platform.settings, _valid_part(conf)
    with platform.db.write() as db:
        record = submissions.register(
            db, run.run_id, request, run.user, settings.request_defaults, internal=is_operator(settings, run.user)
        )
        if left_out:
            record = record.with_warning(f"this record, and a resubmission of it, lack the refused {left_out}")
        if record.status is Status.PENDING:
            fail(db, record, Failure(stage="admit", cause=cause))


def _valid_part(conf: Mapping[str, Any]) -> tuple[SubmissionRequest, str]:
    """As much of the request as is valid, so that only the rest must be typed again, and the names of the rest."""
    given = {key: conf[key] for key in REQUEST_KEYS if conf.get(key) is not None}
    identities = (
        {key: given.get(key) for key in keys} for keys in (["submission_type", "submissions"], ["model_repo"])
    )
    kept = next(filter(_is_valid, identities), {"model_repo": NO_REPO})
    left_out = []
    for key, value in given.items():
        if _is_valid(kept | {key: value}):
            kept[key] = value
        else:
            left_out.append(key)
    return parse_request(kept), ", ".join(left_out)


def _is_valid(conf: Mapping[str, Any]) -> bool:
    with suppress(InputError):
        return bool(parse_request(conf))
    return False
