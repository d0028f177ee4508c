"""Promote, roll back and remove aliases."""

from sqlalchemy import Connection

from tiltyard.errors import InputError
from tiltyard.pipeline.deployments.specs import publish_holds
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import compare
from tiltyard.pipeline.rights import require_operator
from tiltyard.records import aliases, history, outbox, submissions
from tiltyard.settings import Settings
from tiltyard.submission.actions import AliasMove, Promote, Unalias, route
from tiltyard.submission.aliases import Alias, Canary, Move
from tiltyard.submission.runs import Run, now
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.study import DEFAULT_MARGIN
from tiltyard.validation import unknown_name

_MOST_ROLLBACKS = 20


def move(platform: Platform, run: Run, conf: AliasMove) -> None:
    name = conf.alias
    with platform.db.read() as db:
        if history.is_finished(db, run):
            return
    # The gate may have to rate the arena, which is too slow for the write lock.
    beaten = require_gate(platform, run.user, conf) if isinstance(conf, Promote) else None
    with platform.db.write() as db:
        if history.is_finished(db, run):
            return
        history.mark_finished(db, run)
        before = aliases.locked(db, name)
        if beaten and beaten != (before and before.submission_id):
            raise InputError(f"{name} has moved on from {beaten} meanwhile; compare with its present model")
        after = allowed_move(db, platform.settings, run.user, conf)
        if after == before:
            return
        aliases.save(db, name, after, _described(conf, before, after, run.actor))
        made = aliases.history(db, name)[-1]
        for submission_id in made.models.values():
            history.add_log(db, submission_id, "INFO", f"Alias {name}, by {run.actor}: {made.summary}")
        if isinstance(conf, Promote):
            outbox.add_event(db, "promoted", made.submission_id, alias=name, share=conf.share, actor=run.actor)
    held_before, held_after = (set(each.holds if each else ()) for each in (before, after))
    publish_holds(platform, held_before ^ held_after)


def allowed_move(db: Connection, settings: Settings, user: str, conf: AliasMove) -> Alias | None:
    """The alias as the action would leave it, if the gate allows."""
    require_operator(settings, user, "move an alias")
    name, known = conf.alias, aliases.find(db)
    record = submissions.named(db, conf.submission_id) if conf.submission_id else None
    if record and isinstance(conf, Promote):
        route(record, conf.action)
        return _promoted(name, known.get(name), record.submission_id, conf.share)
    if (alias := known.get(name)) is None:
        raise InputError(unknown_name("alias", name, known, only_if_alike=True))
    if isinstance(conf, Unalias):
        if record and record.submission_id != alias.previous:
            raise InputError(
                f"{record.submission_id} is not the previous model of {name}; only that can be let go alone"
            )
        return alias.model_copy(update={"earlier": []}) if record else None
    leaving = alias.canary.submission_id if alias.canary else alias.submission_id
    if record and record.submission_id != leaving:
        raise InputError(f"a rollback of {name} would take it from {leaving}, not from {record.submission_id}")
    if alias.canary:
        return alias.model_copy(update={"canary": None})
    live = submissions.statuses(db, LIVE)
    if not (earlier := [each for each in alias.earlier if each in live]):
        raise InputError(f"{name} has no previous model to roll back to; promote another")
    return Alias(alias=name, submission_id=earlier[-1], earlier=earlier[:-1])


def require_gate(platform: Platform, user: str, conf: Promote) -> str | None:
    """For `if_compared`. Returns the alias's model, against which the submission has passed."""
    if not conf.if_compared:
        return None
    name = conf.alias
    with platform.db.read() as db:
        allowed_move(db, platform.settings, user, conf)
        new, alias = submissions.named(db, conf.submission_id).submission_id, aliases.find(db).get(name)
    if alias is None:
        raise InputError(f"{name} names no model to compare with; promote its first one without `if_compared`")
    if new != alias.submission_id:
        margin = DEFAULT_MARGIN if conf.margin is None else conf.margin
        compare.require_passed(platform, new, alias.submission_id, margin)
    return alias.submission_id


def _promoted(name: str, alias: Alias | None, submission_id: str, share: float) -> Alias:
    if share < 1:
        if alias is None:
            raise InputError(
                f"a canary needs a model beside it, and {name} has none; promote one without a share first"
            )
        if submission_id == alias.submission_id:
            raise InputError(f"{name} names {submission_id} already, so that cannot be its canary")
        is_same = alias.canary and alias.canary.submission_id == submission_id
        since = alias.canary.since if alias.canary and is_same else now()
        return alias.model_copy(update={"canary": Canary(submission_id=submission_id, share=share, since=since)})
    if alias is None:
        return Alias(alias=name, submission_id=submission_id)
    if submission_id == alias.submission_id:
        return alias.model_copy(update={"canary": None})
    earlier = [each for each in alias.earlier if each != submission_id][1 - _MOST_ROLLBACKS :]
    return Alias(alias=name, submission_id=submission_id, earlier=[*earlier, alias.submission_id])


def _described(conf: AliasMove, before: Alias | None, after: Alias | None, user: str) -> Move:
    if after is None or isinstance(conf, Unalias):
        assert before is not None
        return Move(actor=user, action="unalias", submission_id=str(before.previous if after else before.submission_id))
    if after.canary:
        return Move(actor=user, action="promote", submission_id=after.canary.submission_id, share=after.canary.share)
    action = "promote" if isinstance(conf, Promote) else "rollback"
    return Move(actor=user, action=action, submission_id=after.submission_id)
