"""Routes that start a DAG run as the calling user, and the one that says how it went."""

from collections.abc import Callable
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Body
from pydantic import BaseModel, PlainValidator

from tiltyard.console.access import RunStatus, Started
from tiltyard.console.context import Context, Ctx, Fields, ResultT
from tiltyard.console.guard import header_token
from tiltyard.errors import TransientError
from tiltyard.pipeline.aliases import require_gate
from tiltyard.pipeline.lifecycle import allowed_action
from tiltyard.pipeline.ranking.compare import allowed_comparison, too_small_a_set
from tiltyard.pipeline.ranking.tune import allowed_tuning
from tiltyard.pipeline.rights import Forbidden
from tiltyard.pipeline.rollout.forecast import Forecast, forecast
from tiltyard.pipeline.rollout.registration import register
from tiltyard.pipeline.transitions import fail
from tiltyard.records import submissions
from tiltyard.submission.actions import LifecycleConf, Promote, parse_lifecycle
from tiltyard.submission.confs import SweepConf
from tiltyard.submission.defaults import Defaults
from tiltyard.submission.request import SubmissionRequest, edit_request, parse_request
from tiltyard.submission.runs import Failure, RunRef
from tiltyard.submission.status import Action, Status
from tiltyard.submission.votes.study import CompareConf, TuneConf
from tiltyard.validation import about_field, require_storable

router = APIRouter(tags=["runs"])

_LifecycleBody = Annotated[LifecycleConf, PlainValidator(parse_lifecycle, LifecycleConf), Body()]


@router.post("/models/submit")
async def submit(ctx: Ctx, fields: Fields, source: str = "") -> Started:
    """Submit a model. The answer comes at once, and the record starts as `pending`.

    Requests that have the same fields and the same `Idempotency-Key` header make one submission. With `source`,
    unset fields get that submission's defaults in place of the platform's.
    """
    defaults = (await to_thread.run_sync(ctx.record, source)).kept_defaults if source else None
    return await _submit(ctx, parse_request(fields), defaults)


@router.post("/forecast")
async def forecast_submission(ctx: Ctx, fields: Fields, source: str = "") -> Forecast:
    """Whether the request, submitted now, would be refused, share a server, wait or go unranked. It stores nothing.

    With `source`, it has that submission's defaults, and warns of repos that have changed since.
    """
    ctx.require_submitter()
    first = await to_thread.run_sync(ctx.record, source) if source else None
    return await ctx.run_in_model_pool(forecast, ctx.platform, parse_request(fields), ctx.caller.name, first)


@router.post("/models/submit_blend")
async def submit_blend(ctx: Ctx, fields: Fields) -> Started:
    """Submit a blend of live `submissions`."""
    return await _submit(ctx, parse_request({"submission_type": "blend"} | fields))


@router.post("/models/{submission_id}/resubmit")
async def resubmit(ctx: Ctx, submission_id: str, edits: Fields) -> Started:
    """Submit the same request with these edits, as a new submission of the caller's."""
    record = await to_thread.run_sync(ctx.record, submission_id)
    return await _submit(ctx, edit_request(record.asked, edits), record.kept_defaults)


@router.post("/models/{submission_id}/actions/{action}")
async def act(ctx: Ctx, submission_id: str, action: Action) -> Started:
    """Start a lifecycle action. `GET /dag-runs/...` says how it went."""
    return await lifecycle(ctx, parse_lifecycle({"submission_id": submission_id, "action": action}))


@router.post("/lifecycle")
async def lifecycle(ctx: Ctx, conf: _LifecycleBody) -> Started:
    """The same with the DAG's whole conf, which can also scale, move an alias, and start or stop an A/B test."""
    checked = await check_lifecycle(ctx, conf)
    run = await ctx.start("lifecycle", checked.model_dump(mode="json", exclude_defaults=True))
    return Started(**dict(run), submission_id=checked.submission_id)


@router.post("/lifecycle/check")
async def check_lifecycle(ctx: Ctx, conf: _LifecycleBody) -> LifecycleConf:
    """Refuse what `POST /lifecycle` would refuse, and start nothing. The answer is the conf as it was read."""
    checked = await _checked(ctx, allowed_action, conf)
    if isinstance(checked, Promote):
        with about_field("if_compared"):
            await to_thread.run_sync(require_gate, ctx.platform, ctx.caller.name, checked)
    return checked


@router.get("/models/{submission_id}/{action}")
async def act_as_chaiverse(
    ctx: Ctx, submission_id: str, action: Literal["deactivate", "teardown", "redeploy"]
) -> Started:
    """Chaiverse's form of three actions. As a link could trigger a GET, it takes a token in a header only."""
    if not header_token(ctx.request):
        raise Forbidden("this route changes state, so it needs a token in a header and ignores the login cookie")
    return await act(ctx, submission_id, Action(action))


@router.post("/sweep")
async def sweep(ctx: Ctx, conf: SweepConf) -> Started:
    """Run the nightly sweep now. For operators."""
    ctx.require_operator("run the nightly sweep")
    return Started(**dict(await ctx.start("nightly_sweep", conf.model_dump())))


@router.post("/compare")
async def compare(ctx: Ctx, conf: CompareConf) -> Started:
    """Start a comparison of two models."""
    new, old, *_ = terms = await _checked(ctx, allowed_comparison, conf)
    note = await to_thread.run_sync(too_small_a_set, conf, terms)
    ids = {"new": new.submission_id, "old": old.submission_id}
    run = await ctx.start("compare", conf.model_dump(exclude_defaults=True) | ids)
    return Started(**dict(run), submission_id=new.submission_id, note=note)


@router.post("/tune")
async def tune(ctx: Ctx, conf: TuneConf) -> Started:
    """Start a search of a model's settings."""
    start = {"submission_id": (await _checked(ctx, allowed_tuning, conf)).old.submission_id}
    run = await ctx.start("tune", conf.model_dump(exclude_defaults=True) | start)
    return Started(**dict(run), **start)


@router.get("/dag-runs/{dag_id}/{run_id}")
async def run_status(
    ctx: Ctx,
    dag_id: Literal[
        "tiltyard_submission",
        "tiltyard_lifecycle",
        "tiltyard_nightly_sweep",
        "tiltyard_compare",
        "tiltyard_tune",
        "tiltyard_train_judge",
    ],
    run_id: str,
) -> RunStatus:
    """A run's state, the causes of its failed tasks, and the report of a sweep, comparison or tuning."""
    return await ctx.airflow.run_status(ctx.request, RunRef(dag_id=dag_id, run_id=run_id))


async def _checked(ctx: Context, allowed: Callable[..., ResultT], conf: BaseModel) -> ResultT:
    """The task checks again. Here it saves the caller a run that could only fail."""

    def check() -> ResultT:
        ctx.require_submitter()
        require_storable(conf.model_dump())
        with ctx.platform.db.read() as db:
            return allowed(db, ctx.platform.settings, ctx.caller.name, conf)

    return await to_thread.run_sync(check)


async def _submit(ctx: Context, request: SubmissionRequest, defaults: Defaults | None = None) -> Started:
    ctx.require_submitter()
    run = ctx.new_run("submission", request.conf(), defaults)
    record = await to_thread.run_sync(register, ctx.platform, run.run_id, request, ctx.caller.name, defaults)
    started = Started(**dict(run), submission_id=record.submission_id)
    if record.status is not Status.PENDING:
        return started

    def give_up(cause: str) -> None:
        with ctx.platform.db.write() as db:
            if (current := submissions.get(db, record.submission_id)).status is Status.PENDING:
                fail(db, current, Failure(stage="start", cause=cause))

    try:
        await ctx.trigger(run, request.conf())
    except Exception as error:
        # With a key, a repeat can still start the run. Reconcile fails the record if none comes.
        if not (ctx.idempotency_key and isinstance(error, TransientError)):
            await to_thread.run_sync(give_up, str(error))
        raise
    return started
