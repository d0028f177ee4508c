"""What the operators share: starting work once, waiting for it without a worker, and the link to the console."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from airflow.sdk import BaseOperator, BaseOperatorLink, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException
from airflow.sdk.types import TaskInstanceKey

from tiltyard.api_client.api import Api
from tiltyard.api_client.from_task import DEFAULT_CONNECTION, Access
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.operators.waits import WAIT, TiltyardTrigger, Wait

_KEY = "tiltyard_idempotency_key"


class ConsoleLink(BaseOperatorLink):
    name = "Tiltyard"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        return operator.console_link if isinstance(operator, TiltyardOperator) else ""


class TiltyardOperator(BaseOperator):
    operator_extra_links = (ConsoleLink(),)

    def __init__(self, *, tiltyard_conn_id: str = DEFAULT_CONNECTION, deferrable: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.tiltyard_conn_id, self.deferrable = tiltyard_conn_id, deferrable
        self.console_link = ""

    def _start(self, api: Api) -> Wait:
        raise NotImplementedError

    def _finish(self, api: Api, wait: Any, context: Context) -> Any:
        """Returns the task's result, or what to wait for next."""
        raise NotImplementedError

    def execute(self, context: Context, deferred: dict[str, Any] | None = None, event: object = None) -> Any:
        """`deferred` is what the trigger was given, so a task that resumes stays with its platform."""
        with _in_airflows_terms():
            access = Access(**deferred["access"]) if deferred else Access.of(self.tiltyard_conn_id, context)
            self.log.info(
                "Using %s", f"the Connection {access.conn_id}" if access.conn_id else "this Airflow's Tiltyard"
            )
            api = access.api(_idempotency_key(context))
            with _ending_the_attempt(context):
                step = WAIT.validate_python(deferred["wait"]) if deferred else self._start(api)
            while isinstance(step, Wait):
                self._await(access, api, step)
                with _ending_the_attempt(context):
                    step = self._finish(api, step, context)
        context["task_state_store"].delete(_KEY)
        return step

    def _reject(self, context: Context, result: dict[str, Any], cause: str, *, is_failure: bool) -> NoReturn:
        """Airflow then skips or fails what follows, by each task's trigger rule."""
        context["ti"].xcom_push("return_value", result)
        raise (AirflowFailException if is_failure else AirflowSkipException)(cause)

    def _await(self, access: Access, api: Api, wait: Wait) -> None:
        self.console_link = api.console_page(wait.page)
        while not wait.is_over(api):
            if self.deferrable:
                self.log.info("Waiting. Follow it at %s", self.console_link)
                deferred = {"access": access.model_dump(), "wait": wait.model_dump(mode="json")}
                self.defer(trigger=TiltyardTrigger(**deferred), method_name="execute", kwargs={"deferred": deferred})
            time.sleep(wait.poll_seconds)


def _idempotency_key(context: Context) -> str:
    """It outlives a retry, which so goes on waiting for the same work."""
    store = context["task_state_store"]
    if (key := store.get(_KEY)) is None:
        store.set(_KEY, key := uuid.uuid4().hex)
    return str(key)


@contextmanager
def _ending_the_attempt(context: Context) -> Iterator[None]:
    """Once the outcome is known, clearing the task starts the work afresh, as its input may have changed."""
    try:
        yield
    except TransientError:
        raise
    except (TiltyardError, AirflowFailException, AirflowSkipException):
        context["task_state_store"].delete(_KEY)
        raise


@contextmanager
def _in_airflows_terms() -> Iterator[None]:
    """Only an outage is worth a retry."""
    try:
        yield
    except TiltyardError as error:
        raise (AirflowException if isinstance(error, TransientError) else AirflowFailException)(str(error)) from None
