"""The task in which a comparison waits for people's votes."""

import asyncio
from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.triggers.base import BaseTrigger, TriggerEvent

from tiltyard.errors import TiltyardError, TransientError
from tiltyard.orchestration.context import running
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import compare
from tiltyard.settings import load_settings
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.queue import VOTING_TIME

_POLL_SECONDS = 2


class AwaitVotes(BaseOperator):
    """Holds no worker, but for the moments in which it makes more replies."""

    def __init__(self, **options: Any) -> None:
        options["execution_timeout"] = VOTING_TIME + timedelta(days=1)
        super().__init__(**options)

    def execute(self, context: Context, event: object = None) -> None:
        with running(context) as (platform, run):
            goes_on = compare.tend_queue(platform, run)
        if goes_on:
            self.defer(trigger=QueueTrigger(run.model_dump(mode="json")), method_name="execute")


class QueueTrigger(BaseTrigger):
    """Fires when the voting is over or the queue runs low. The task finds out which."""

    def __init__(self, dag_run: dict[str, Any]) -> None:
        super().__init__()
        self.dag_run = dag_run

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"dag_run": self.dag_run}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        platform = Platform(load_settings())
        watch = compare.QueueWatch(platform, Run(**self.dag_run))
        try:
            while not await asyncio.to_thread(_is_due, watch):
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            platform.db.engine.dispose()
        yield TriggerEvent("due")


def _is_due(watch: compare.QueueWatch) -> bool:
    try:
        return watch.need() != "votes"
    except TiltyardError as error:
        return not isinstance(error, TransientError)
