"""What an operator waits for, and the trigger that waits in its place."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import datetime
from functools import cache
from typing import Any, ClassVar

from airflow.triggers.base import BaseTrigger, TriggerEvent
from pydantic import BaseModel, TypeAdapter

from tiltyard.api_client.api import Api, is_settled
from tiltyard.api_client.from_task import Access
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.polling import has_ended
from tiltyard.submission.runs import RunRef, now

_OUTAGE_SECONDS = 1800  # long enough for the platform's upgrade
# Airflow fails a task that resumes before its scheduler has heard that the worker let it go, which can take 5 s.
FIRST_LOOK_SECONDS = 10


class _Wait(BaseModel, frozen=True, extra="forbid"):
    poll_seconds: ClassVar[float] = 2
    page: str  # of the console, which shows how it is going


class ForRun(_Wait, frozen=True):
    run: RunRef
    submission_id: str | None = None  # what the platform took the operator's alias or name for

    def is_over(self, api: Api) -> bool:
        return has_ended(api.run_state(self.run).state)


class ForSubmission(_Wait, frozen=True):
    submission_id: str
    with_scores: bool

    def is_over(self, api: Api) -> bool:
        return is_settled(api.record(self.submission_id), self.with_scores)


class ForCanary(_Wait, frozen=True):
    poll_seconds: ClassVar[float] = 10  # each look sums the alias's traffic
    submission_id: str
    alias: str
    until: datetime

    def is_over(self, api: Api) -> bool:
        report = api.aliases().get(self.alias)
        canary = report and report.canary
        return now() >= self.until or not canary or canary.submission_id != self.submission_id


Wait = ForRun | ForSubmission | ForCanary
WAIT: TypeAdapter[Wait] = TypeAdapter(Wait)


class TiltyardTrigger(BaseTrigger):
    """Fires when the wait is over or cannot go on. The task finds out which."""

    def __init__(self, access: dict[str, Any], wait: dict[str, Any]) -> None:
        super().__init__()
        self.access, self.wait = access, wait

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {"access": self.access, "wait": self.wait}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        wait, api = WAIT.validate_python(self.wait), cache(Access(**self.access).api)
        await asyncio.sleep(FIRST_LOOK_SECONDS)
        answered_at = time.monotonic()
        while time.monotonic() - answered_at < _OUTAGE_SECONDS:
            try:
                if await asyncio.to_thread(lambda: wait.is_over(api())):
                    break
                answered_at = time.monotonic()
            except TransientError as error:
                self.log.warning("Asking again, as %s", error)
            except TiltyardError:
                break
            await asyncio.sleep(wait.poll_seconds)
        yield TriggerEvent("over")
