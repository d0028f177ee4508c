"""Gives a request its record: a pending one if the submitter's quota allows, and a failed one if it is refused."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

from tiltyard.admission.check import named_base
from tiltyard.errors import InputError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import Forbidden, is_operator, require_quota, source_roots
from tiltyard.pipeline.rollout.request_rules import request_warnings
from tiltyard.pipeline.transitions import fail
from tiltyard.records import submissions
from tiltyard.records.submissions import UnknownSubmission
from tiltyard.settings import Settings
from tiltyard.submission.defaults import Defaults
from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.record import Record, new_record
from tiltyard.submission.request import FLAT_KEYS, IDENTITIES, REQUEST_KEYS, SubmissionRequest, parse_request
from tiltyard.submission.runs import Assignment, Failure, Run
from tiltyard.submission.status import Status
from tiltyard.submission.typed_text import unescaped


def register_run(platform: Platform, run: Run) -> Record:
    """A refused request gets a record too, so that its cause can be found in the console."""
    conf = _as_meant(run.conf)
    try:
        return register(platform, run.run_id, parse_request(conf), run.user)
    except InputError as error:
        _record_refusal(platform, run, conf, str(error))
        raise


def register(
    platform: Platform, run_id: str, request: SubmissionRequest, user: str, defaults: Defaults | None = None
) -> Record:
    """A resubmission brings its `defaults`. Any other request gets the platform's."""

    def attempt(base_repo: str | None) -> Record:
        with platform.db.write() as db:
            found = submissions.of_run(db, run_id)
            return found or add_record(db, platform.settings, run_id, request, user, base_repo, defaults)

    try:
        return attempt(request.base_repo)
    except Forbidden:
        # Adapters count with their base, which only their repos name. Asking those is slow, so it is left till now.
        _note_bases(platform, user)
        return attempt(request.base_repo or _base_of(platform, request, user))


def add_record(
    db: Connection,
    settings: Settings,
    run_id: str,
    request: SubmissionRequest,
    user: str,
    base_repo: str | None,
    defaults: Defaults | None = None,
) -> Record:
    defaults = settings.request_defaults if defaults is None else defaults
    members = {name: _member(db, name) for name in request.submissions}
    if members:
        ids = [member.submission_id if member else name for name, member in members.items()]
        request = request.model_copy(update={"submissions": ids})
    provisional = new_record("", request, Assignment(dag_id="", run_id=run_id), user, defaults)
    require_quota(db, settings, user, provisional.replace(base_repo=base_repo))
    record = submissions.register(db, run_id, request, user, defaults, internal=is_operator(settings, user))
    if lengths := [member.max_output_tokens for member in members.values() if member]:
        record = record.replace(generation_params=GenerationParams(max_output_tokens=max(lengths)))
    warnings = list(request_warnings(settings, record.internal.request))
    return submissions.save(db, record.replace(base_repo=base_repo, warnings=warnings))


def _member(db: Connection, name: str) -> Record | None:
    """An unknown one is left for admission to name, in the record."""
    with suppress(UnknownSubmission):
        return submissions.named(db, name)
    return None


def _note_bases(platform: Platform, user: str) -> None:
    with platform.db.read() as db:
        unread = [each for each in submissions.find(db, [Status.PENDING], user) if not each.internal.plan]
    for seen in {each.model_repo: each for each in unread if not each.base_repo}.values():
        if base_repo := _base_of(platform, seen.internal.request, user):
            with platform.db.write() as db:
                for record in submissions.find(db, [Status.PENDING], user):
                    if record.model_repo == seen.model_repo and not record.base_repo:
                        submissions.save(db, record.replace(base_repo=base_repo))


def _base_of(platform: Platform, request: SubmissionRequest, user: str) -> str | None:
    credentials, roots = platform.credentials, source_roots(platform.settings, user)
    return request.model_repo and named_base(
        request.model_repo, request.revision, credentials.hub_token(), roots, credentials.s3_client
    )


def _record_refusal(platform: Platform, run: Run, conf: Mapping[str, Any], cause: str) -> None:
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
    identities = ({key: given.get(key) for key in keys} for keys in IDENTITIES)
    kept = next(filter(_is_valid, identities), {"model_repo": "no repo"})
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


def _as_meant(conf: Mapping[str, Any]) -> dict[str, Any]:
    r"""In a template that was typed into the form, `\n` is a line break. A program's JSON is taken as it is."""
    # A task is not told which door its run came through, but only the form sends every field, the empty ones as null.
    is_typed = conf.keys() >= FLAT_KEYS.keys() - {"chat_template_enabled"}
    return {
        key: unescaped(value) if is_typed and key.endswith("_template") and isinstance(value, str) else value
        for key, value in conf.items()
    }
