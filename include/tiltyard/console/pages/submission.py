"""A submission's page. Its script polls `live` and swaps the parts that changed."""

from contextlib import suppress
from datetime import timedelta

from fastapi import APIRouter, Response

from tiltyard.console.context import Ctx
from tiltyard.console.pages.rendering import render
from tiltyard.console.pages.timeline import timeline
from tiltyard.errors import InputError
from tiltyard.gateway.engagement import stopped_replies
from tiltyard.pipeline.overview.costs import submission_cost
from tiltyard.records import ab_tests, aliases, decisions, deployments, history, standings, submissions, traffic
from tiltyard.records.gateway import completions
from tiltyard.submission.actions import route
from tiltyard.submission.aliases import Alias
from tiltyard.submission.record import Record
from tiltyard.submission.runs import now
from tiltyard.submission.scores.results import JUDGED
from tiltyard.submission.status import Action, Status

router = APIRouter(prefix="/submissions/{submission_id}")

_LOG_LINES = 500
_STOPPED_CHATS = 50


@router.get("")
def page(ctx: Ctx, submission_id: str) -> Response:
    if ctx.record(submission_id).deployed_at:
        ctx.refresh_ratings()
    return live(ctx, submission_id)


@router.get("/live")
def live(ctx: Ctx, submission_id: str) -> Response:
    """The same page, for which no fit is started or awaited."""
    submission_id = (record := ctx.record(submission_id)).submission_id
    with ctx.platform.db.read() as db:
        log, points = history.log_of(db, submission_id), standings.points_of(db, submission_id)
        usage, swept = traffic.usage(db, submission_id), decisions.find(db, submission_id=submission_id)
        stopped, filtered = stopped_replies(db, submission_id, now() - timedelta(days=traffic.USAGE_DAYS))
        members = submissions.column(db, "model_name", deployment_id=host) if (host := record.deployment_id) else {}
        scaling = deployments.ranges(db).get(host) if host else None
        roles = [(name, role) for name, alias in aliases.find(db).items() if (role := _role(alias, submission_id))]
        tests = ab_tests.find(db, is_running=True) if record.status is Status.PROTECTED else []
    is_scoring = record.is_live and bool(record.unfinished_scores())
    return render(
        ctx,
        "submission.html",
        record=record,
        actions=_actions(record, ctx.is_operator) if ctx.may_act_on(record) else [],
        is_changing=record.status is Status.PENDING or is_scoring or record.serving in ("starting", "down"),
        scaling=scaling,
        neighbours=[{"submission_id": each, "model_name": members[each]} for each in members if each != submission_id],
        alias_roles=roles,
        test=next((test for test in tests if submission_id in test.members), None),
        is_overdue=bool(record.protected_until and record.protected_until <= now()),
        timeline=timeline(record, log),
        log=log[-_LOG_LINES:],
        log_length=len(log),
        rating_points=[(point.timestamp.timestamp(), point) for point in points],
        usage=usage,
        stopped=stopped,
        filtered=filtered,
        days=[now().date() - timedelta(days=ago) for ago in range(traffic.USAGE_DAYS, -1, -1)],
        decision=swept[-1] if swept else None,
    )


@router.get("/cost")
def cost(ctx: Ctx, submission_id: str) -> Response:
    """It reads a month's records, so the page fetches it less often than the rest."""
    record = ctx.record(submission_id)
    with ctx.platform.db.read() as db:
        return render(ctx, "cost.html", cost=submission_cost(db, ctx.platform.settings, record, now()))


@router.get("/least-friendly")
def least_friendly(ctx: Ctx, submission_id: str) -> Response:
    """These may offend, so no other page holds them."""
    scores = ctx.record(submission_id).scores
    replies = {kind: scores[kind].examples if kind in scores else [] for kind in JUDGED}
    return render(ctx, "least_friendly.html", replies=replies)


@router.get("/stopped")
def stopped_page(ctx: Ctx, submission_id: str, alias: str | None = None) -> Response:
    """These may offend too, and they answer people's texts."""
    ctx.require_operator("read the replies that the guard stopped")
    record = ctx.record(submission_id)
    with ctx.platform.db.read() as db:
        if alias:
            aliases.require_known(db, alias)
        chats = list(completions.latest_stopped(db, record.submission_id, alias, _STOPPED_CHATS))
    return render(ctx, "stopped.html", record=record, alias=alias, chats=chats, most_rows=_STOPPED_CHATS)


def _role(alias: Alias, submission_id: str) -> str | None:
    if alias.submission_id == submission_id:
        return "names it"
    if alias.canary and alias.canary.submission_id == submission_id:
        return f"tries it as a canary on {100 * alias.canary.share:g}% of users"
    return "would roll back to it" if alias.previous == submission_id else None


def _actions(record: Record, is_operator: bool) -> list[Action]:
    """Those that would change something. An operator's protection replaces a submitter's, and has no end."""
    found = [Action.PROTECT] if is_operator and record.protected_until else []
    for action in Action:
        with suppress(InputError):
            if route(record, action):
                found.append(action)
    return found
