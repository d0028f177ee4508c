"""The task group that takes a submission live, in `tiltyard_submission` and in a redeploy, and its waits."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any, get_args

from airflow.sdk import BaseOperator, Context, chain, task, task_group
from airflow.triggers.base import BaseTrigger, TriggerEvent

from tiltyard import assets
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.orchestration.context import current_job, running
from tiltyard.orchestration.publishing import publishes
from tiltyard.orchestration.steps import step_operator
from tiltyard.pipeline.deployments.deploy import Deploy
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rollout import going_live
from tiltyard.pipeline.rollout.placing import place
from tiltyard.pipeline.rollout.quantize import Quantize
from tiltyard.pipeline.waiting import POLL_SECONDS, Purpose, advance
from tiltyard.records import claims, deployments
from tiltyard.records.claims import Kind
from tiltyard.records.database import Database
from tiltyard.settings import load_settings
from tiltyard.submission.runs import Run

_ASK_ANYWAY_SECONDS = 60  # well within a lease, which asking renews


@task_group(prefix_group_id=False)
def rollout(submission_id: Any, *, is_redeploy: bool = False) -> None:
    """A redeploy serves an artifact that is made and has been checked."""
    room = WaitInLine(task_id="wait_for_room", purpose="server", submission_id=submission_id)
    placed = room >> Place(task_id="place", purpose="build", submission_id=submission_id)
    if is_redeploy:
        chain(placed, step_operator(Deploy, submission_id), go_live(submission_id))
    else:
        chain(
            placed,
            step_operator(Quantize, submission_id),
            step_operator(Deploy, submission_id),
            WaitInLine(task_id="wait_for_turn", purpose="stress_check", submission_id=submission_id),
            stress_check(submission_id),
            go_live(submission_id),
        )


@task
def stress_check(submission_id: str) -> None:
    with current_job(submission_id) as job:
        going_live.stress_check(job)


@task(**publishes(assets.DEPLOYED))
def go_live(submission_id: str) -> str:
    with current_job(submission_id) as job:
        return going_live.go_live(job)


class WaitInLine(BaseOperator):
    """Succeeds once the run holds the claims that its purpose needs. Meanwhile it holds no worker."""

    template_fields = ("submission_id",)

    def __init__(self, *, purpose: Purpose, submission_id: Any = None, **options: Any) -> None:
        # A place in line may be weeks away when nobody frees a GPU.
        options["execution_timeout"] = timedelta(days=30)
        super().__init__(**options)
        self.purpose, self.submission_id = purpose, submission_id

    def execute(self, context: Context, event: object = None) -> None:
        with running(context) as (platform, run):
            job = Job.of(platform, run, self.submission_id)
            awaited = self.attempt(job)
        if awaited:
            self.defer(trigger=LineTrigger(run.dag_id, run.run_id, job.submission_id, awaited), method_name="execute")

    def attempt(self, job: Job) -> Purpose | None:
        """Returns the line in which the run still has to wait."""
        return None if advance(job, self.purpose) else self.purpose


class Place(WaitInLine):
    """Puts the submission on a deployment, and claims the right to write the artifacts that this settles on.

    It waits only if its room has gone again, or while another run writes one of those artifacts.
    """

    def attempt(self, job: Job) -> Purpose | None:
        return super().attempt(job) if place(job) else "server"


class LineTrigger(BaseTrigger):
    """Keeps the run's place, and fires when the wait is over or has become pointless. The task finds out which."""

    def __init__(self, dag: str, dag_run: str, submission_id: str, purpose: Purpose) -> None:
        super().__init__()
        self.dag, self.dag_run, self.submission_id, self.purpose = dag, dag_run, submission_id, purpose
        self._seen: object = None

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {name: getattr(self, name) for name in ("dag", "dag_run", "submission_id", "purpose")}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        platform = Platform(load_settings())
        platform.db = _shared_database(platform.settings.records_url)
        job = Job(platform, Run(dag_id=self.dag, run_id=self.dag_run), self.submission_id)
        while not await asyncio.to_thread(self._is_over, job):
            await asyncio.sleep(POLL_SECONDS)
        yield TriggerEvent("over")

    def _is_over(self, job: Job) -> bool:
        """Asking takes the write lock, so it is done when a claim has changed, and otherwise only now and then."""
        try:
            moment = time.monotonic()
            current = _claims_at(job.platform.db, self.purpose, moment // POLL_SECONDS), moment // _ASK_ANYWAY_SECONDS
            is_over = current != self._seen and advance(job, self.purpose)
        except TiltyardError as error:
            return not isinstance(error, TransientError)
        self._seen = current
        return is_over


_shared_database = cache(Database)


@lru_cache(maxsize=len(get_args(Purpose)))
def _claims_at(database: Database, purpose: Purpose, tick: float) -> object:
    """Read once a tick, for all the runs that wait for the same thing."""
    with database.read() as db:
        kinds = [kind for kind in Kind if kind is not Kind.MACHINE or purpose != "server"]
        fleet = {(each.deployment_id, each.has_started, each.wanted_replicas) for each in deployments.find(db)}
        return claims.states(db, kinds), fleet
