"""Protect, unprotect, deactivate, redeploy, tear down, cancel, scale and the moves of an alias."""

import logging

from sqlalchemy import Connection

from tiltyard.errors import InputError
from tiltyard.pipeline import aliases, holds
from tiltyard.pipeline.cleanup import collect
from tiltyard.pipeline.deployments.scaling import allowed_scale, scale
from tiltyard.pipeline.deployments.specs import publish_holds
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import ab_tests
from tiltyard.pipeline.rights import require_owner, require_quota
from tiltyard.pipeline.rollout.admit import require_answerers
from tiltyard.pipeline.transitions import fail, transition
from tiltyard.records import history, submissions
from tiltyard.records.aliases import holds as alias_holds
from tiltyard.settings import Settings
from tiltyard.submission.actions import (
    AliasMove,
    ChangeStatus,
    LifecycleConf,
    Promote,
    Scale,
    StartTest,
    StopTest,
    parse_lifecycle,
    route,
)
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Assignment, Failure, Run
from tiltyard.submission.status import Action, Status
from tiltyard.validation import about_field

log = logging.getLogger(__name__)


def act(platform: Platform, run: Run) -> bool:
    """Carry out the action in the run's conf. Returns whether a server now has to be deployed."""
    conf = parse_lifecycle(run.conf)
    if isinstance(conf, AliasMove):
        aliases.move(platform, run, conf)
        return False
    job = Job.of(platform, run)
    require_owner(platform.settings, run.user, job.record())
    with platform.db.read() as db:
        is_finished = history.is_finished(db, run)
    match conf:
        case _ if is_finished:
            log.info("This run has done its %s, and does not repeat it. Trigger a new run for that", conf.action)
        case StartTest():
            ab_tests.start(platform, run, conf)
        case StopTest():
            ab_tests.stop(platform, run, conf)
        case Scale():
            scale(job, conf)
            with platform.db.write() as db:
                history.mark_finished(db, run)
        case ChangeStatus():
            _change_status(job, conf.action)
            if conf.action in (Action.PROTECT, Action.UNPROTECT):
                publish_holds(platform, [job.submission_id])
    record = job.record()
    if conf.action is Action.CANCEL and platform.step_pods and record.status is not Status.PENDING:
        platform.step_pods.remove(record.internal.rollout.key)
    collect(platform, job.submission_id)
    return job.is_rolling_out(record)


def allowed_action(db: Connection, settings: Settings, user: str, conf: LifecycleConf) -> LifecycleConf:
    """Raises what `act` would. The conf comes back with an id, as an alias could move before the task runs."""
    if isinstance(conf, StartTest):
        first, *_ = ab_tests.allowed_start(db, settings, user, conf)
        return conf.model_copy(update={"submission_id": first.submission_id})
    records = [submissions.named(db, conf.submission_id)] if conf.submission_id else []
    if isinstance(conf, AliasMove):
        is_canary = isinstance(conf, Promote) and conf.share < 1 and records[0].is_live
        with about_field("share" if is_canary else "submission_id" if records else "alias"):
            aliases.allowed_move(db, settings, user, conf)
    elif isinstance(conf, StopTest):
        ab_tests.allowed_stop(db, settings, user, conf)
    elif conf.action is Action.UNPROTECT:
        holds.require_may_unprotect(db, settings, user, records[0])
    for record in records:
        require_owner(settings, user, record)
        if not isinstance(conf, StopTest):
            allowed_route(db, record, conf.action)
        if isinstance(conf, Scale):
            allowed_scale(db, settings, user, record, conf)
    return conf.model_copy(update={"submission_id": records[0].submission_id}) if records else conf


def allowed_route(db: Connection, record: Record, action: Action) -> list[Status]:
    """The statuses that the action passes through, unless an alias, a blend or an A/B test needs the model as it is."""
    statuses, refusal = route(record, action), f"cannot {action} {record.submission_id}"
    if action is Action.UNPROTECT:
        ab_tests.require_no_test(db, record.submission_id)
    if record.is_live and Status.INACTIVE in statuses:
        if held := alias_holds(db).get(record.submission_id):
            raise InputError(f"{refusal}: {held}; move the alias first, or see `tiltyard unalias`")
        blends = submissions.blends_of(db, record.submission_id)
        if names := ", ".join(blend.submission_id for blend in blends if holds.holds_member(db, blend, record)):
            raise InputError(f"{refusal}: it is a member of {names}; deactivate the blend first")
    return statuses


def _change_status(job: Job, action: Action) -> None:
    platform, run = job.platform, job.run
    if action is Action.REDEPLOY:
        require_answerers(platform, job.record())
    with platform.db.write() as db:
        record = before = submissions.get(db, job.submission_id)
        if action is Action.UNPROTECT:
            holds.require_may_unprotect(db, platform.settings, run.user, record)
        for status in allowed_route(db, record, action):
            if status is Status.PENDING:
                require_quota(db, platform.settings, run.user, record)
            record = _step(db, record, status, action, run)
        if action is Action.PROTECT:
            holds.note_protection(db, platform.settings, run.user, record, is_new=record.status != before.status)
        if before.is_live and not record.is_live:
            for blend in submissions.blends_of(db, job.submission_id):
                holds.end_blend(db, blend, f"its member {job.submission_id} was deactivated", run.actor)
        history.mark_finished(db, run)


def _step(db: Connection, record: Record, status: Status, action: Action, run: Run) -> Record:
    if action is Action.CANCEL:
        last = history.last_logged(db, record.submission_id, record.internal.rollout)
        failure = Failure(stage=last.stage if last else "start", cause=f"cancelled by {run.actor}")
        return fail(db, record, failure, run.actor)
    if status is Status.PENDING:
        record = record.with_internal(rollout=Assignment.to(run))
    return transition(db, record, status, f"{action} was requested", run.actor)
