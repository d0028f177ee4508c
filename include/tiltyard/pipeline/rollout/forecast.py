"""What would become of a request now: the rollout's own first steps, in a transaction that is rolled back."""

import uuid

from pydantic import BaseModel, Field

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.contenders import eligibility
from tiltyard.pipeline.rollout.admit import Inspection, inspect, require_answerers, require_set_up, store_plan
from tiltyard.pipeline.rollout.placing import needs_room, place_record
from tiltyard.pipeline.rollout.registration import add_record
from tiltyard.pipeline.rollout.request_rules import request_warnings
from tiltyard.pipeline.waiting import stand_in_line
from tiltyard.records import submissions
from tiltyard.submission.kinds import Checkpoint
from tiltyard.submission.record import Record
from tiltyard.submission.request import SubmissionRequest
from tiltyard.submission.runs import Run, dag_id


class Forecast(BaseModel, frozen=True):
    ok: bool
    problems: list[str] = Field([], description="Why it would be refused.")
    warnings: list[str] = Field([], description="Of its repos. `/preview` has those of its templates.")
    revision: str | None = None
    base_repo: str | None = None
    model_size: str | None = None
    gpu_pool: str | None = None
    shares_with: dict[str, str] = Field({}, description="Those on the server that it would join, from id to name.")
    waiting: str | None = Field(None, description="What it would wait for, as its record would say.")
    why_unranked: str | None = Field(None, description="Why no number of battles would rank it.")
    ranked_after: int | None = Field(None, description="Battles.")


def forecast(platform: Platform, request: SubmissionRequest, user: str, source: Record | None = None) -> Forecast:
    """It stores nothing. As a resubmission of a `source`, it also warns of repos that have changed since."""
    kind, defaults = request.kind, source.kept_defaults if source else None
    found = inspect(platform, request, user, defaults) if isinstance(kind, Checkpoint) else None
    if found and found.problems:
        return Forecast(ok=False, problems=found.problems)
    try:
        record, waiting, neighbours = _rehearse(platform, request, user, found)
        require_answerers(platform, record)
    except TransientError:
        raise
    except TiltyardError as error:
        return Forecast(ok=False, problems=[str(error)])
    rules, tokens = eligibility(platform.settings), record.max_output_tokens
    unranked = None if rules.may_rank(tokens) else rules.why_unranked(None, tokens)
    # A provider's model has no preview, which is where these are shown.
    said_elsewhere = set() if record.provider else set(request_warnings(platform.settings, record.internal.request))
    return Forecast(
        ok=True,
        warnings=[each for each in record.warnings if each not in said_elsewhere] + _changes(record, source),
        revision=record.revision,
        base_repo=record.base_repo,
        model_size=record.model_size,
        gpu_pool=record.resolved_gpu_pool,
        shares_with=neighbours,
        waiting=waiting,
        why_unranked=unranked.in_words if unranked else None,
        ranked_after=None if unranked else rules.min_battles,
    )


def _rehearse(
    platform: Platform, request: SubmissionRequest, user: str, found: Inspection | None
) -> tuple[Record, str | None, dict[str, str]]:
    """Returns the record as it would be, what it would wait for, and who else is on its deployment."""
    run = Run(dag_id=dag_id("submission"), run_id=f"forecast__{uuid.uuid4().hex}", user=user)
    base_repo = found.model.source.location if found and found.model and found.any_adapter else None
    with platform.db.rehearse() as db:
        record = add_record(
            db, platform.settings, run.run_id, request, user, base_repo, found.defaults if found else None
        )
        job = Job(platform, run, record.submission_id)
        if found:
            require_set_up(platform)
            record = store_plan(db, job, found)
        record = place_record(db, job, record)
        wait = stand_in_line(db, job, record, "server" if needs_room(record) else "build")
        members = submissions.column(db, "model_name", deployment_id=host) if (host := record.deployment_id) else {}
    members.pop(record.submission_id, None)
    return record, str(wait) if wait else None, members


def _changes(record: Record, source: Record | None) -> list[str]:
    if not (source and (before := source.internal.plan) and (after := record.internal.plan)):
        return []
    pairs = ((before.any_adapter, after.any_adapter), (before.model, after.model), (before.reward, after.reward))
    changes = [
        f"{new.source.location} is now at {new.source.revision:.12}, and {source.submission_id} used "
        f"{old.source.revision:.12}: the two will not have the same weights"
        for old, new in pairs
        if old and new and old.source.location == new.source.location and old.source.revision != new.source.revision
    ]
    if (then := before.learned_reward) and (today := after.learned_reward) not in (None, then):
        changes.append(f"its reward would be {today}, and that of {source.submission_id} is {then}")
    return changes
