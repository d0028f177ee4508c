"""What a route is given."""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Body, Depends, Request
from starlette.exceptions import HTTPException

from tiltyard.console.access import Airflow, Caller
from tiltyard.errors import InputError
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import Forbidden, is_operator, require_operator
from tiltyard.records import submissions
from tiltyard.submission.names import digest
from tiltyard.submission.record import Record
from tiltyard.submission.runs import DAG_HEADER, DAG_NAME, SYSTEM_USER, RunRef, dag_id, now, run_id_for

ResultT = TypeVar("ResultT")

MODEL_THREADS = 32
_MAX_WAITING_FOR_MODELS = 64


@dataclass(frozen=True)
class Context:
    request: Request
    platform: Platform
    airflow: Airflow
    caller: Caller

    @property
    def rights_holder(self) -> str:
        """Whose rights apply. The machine's owner has them all, whatever the `operators` setting says."""
        return SYSTEM_USER if self.caller.owns_machine else self.caller.name

    @property
    def is_operator(self) -> bool:
        """The setting alone is not enough: a name stays in it after Airflow has taken the user's rights away."""
        return self.caller.may_submit and is_operator(self.platform.settings, self.rights_holder)

    def may_act_on(self, record: Record) -> bool:
        return self.caller.may_submit and (self.is_operator or record.developer_uid == self.caller.name)

    def require_submitter(self) -> None:
        if not self.caller.may_submit:
            raise Forbidden(f"{self.caller.name} may read and vote, but Airflow does not let this user start runs")

    def require_operator(self, action: str) -> None:
        require_operator(self.platform.settings, self.rights_holder, action)
        self.require_submitter()

    @property
    def idempotency_key(self) -> str | None:
        return self.request.headers.get("Idempotency-Key")

    def new_run(self, name: str, *asked: object) -> RunRef:
        """Requests that ask the same with one `Idempotency-Key` get the same run."""
        if (team_dag := self.request.headers.get(DAG_HEADER)) and not re.fullmatch(DAG_NAME, team_dag):
            raise InputError(f"{DAG_HEADER} must be a DAG's id, of at most 200 letters, digits, dots, - and _")
        if key := self.idempotency_key:
            unique = digest(self.caller.name, key, json.dumps(asked, sort_keys=True), length=24)
        else:
            unique = f"{now():%Y%m%dT%H%M%S}_{uuid.uuid4().hex[:8]}"
        return RunRef(dag_id=dag_id(name), run_id=run_id_for(team_dag, unique))

    async def trigger(self, run: RunRef, conf: dict[str, Any]) -> None:
        try:
            await self.airflow.trigger(self.request, run, conf)
        except HTTPException as error:
            if error.status_code != 409:  # or an earlier try has started it
                raise

    async def start(self, name: str, conf: dict[str, Any]) -> RunRef:
        """A repeat is told by the request as it was sent, since an alias in it may mean another model by then."""
        body = await self.request.body()
        await self.trigger(run := self.new_run(name, self.request.url.path, body.hex()), conf)
        return run

    def refresh_ratings(self) -> None:
        if refitter := self.request.app.state.refitter:
            refitter.catch_up()

    def record(self, submission_id: str) -> Record:
        with self.platform.db.read() as db:
            return submissions.named(db, submission_id)

    def model_pool(self) -> CapacityLimiter:
        """Bounds the requests that wait for a model or the hub, so that they leave room for the others."""
        pool: CapacityLimiter = self.request.app.state.model_threads
        if pool.statistics().tasks_waiting >= _MAX_WAITING_FOR_MODELS:
            raise HTTPException(429, "too many requests are waiting for models; try again shortly")
        return pool

    async def run_in_model_pool(self, work: Callable[..., ResultT], *arguments: Any) -> ResultT:
        """On threads of our own. The default ones are shared with Airflow's API."""
        return await to_thread.run_sync(work, *arguments, limiter=self.model_pool())


async def context_of(request: Request) -> Context:
    return Context(request, request.app.state.platform, request.app.state.airflow, request.state.caller)


Ctx = Annotated[Context, Depends(context_of)]
Fields = Annotated[
    dict[str, Any],
    Body(
        description="A request's fields, nested or flat.",
        examples=[{"model_repo": "HuggingFaceTB/SmolLM2-135M-Instruct"}],
    ),
]
