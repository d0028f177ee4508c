"""From Airflow's task context to Tiltyard's platform and run, and from Tiltyard's errors and notices to Airflow's."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any

from airflow.sdk import Context, get_current_context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowTaskTimeout

from tiltyard.errors import InputError, TiltyardError, TransientError
from tiltyard.orchestration.connections import ConnectionCredentials
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.notices import build_notifier, deliver
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_owner, require_person
from tiltyard.records import outbox
from tiltyard.records.outbox import Notice
from tiltyard.settings import Settings, load_settings
from tiltyard.submission.runs import ERROR_XCOM, SYSTEM_USER, Run, RunRef, dag_id, starting_dag


class _Explained(AirflowException):
    """A failure whose cause has been published."""


class _Final(_Explained, AirflowFailException):
    """One that Airflow does not retry."""


@contextmanager
def running(context: Context) -> Iterator[tuple[Platform, Run]]:
    """A task's surroundings. A failure is written where people will look, and is retried only if that can help."""
    dag_run = context["dag_run"]
    platform = Platform(load_settings(), ConnectionCredentials())
    user, unattended = dag_run.triggering_user_name, starting_dag(dag_run.run_id) or SYSTEM_USER
    ids = {"dag_id": dag_run.dag_id, "run_id": dag_run.run_id}
    run = Run(**ids, conf=dag_run.conf or {}, due_at=dag_run.run_after, user=user or unattended)
    try:
        require_person(user)
        yield platform, run
    except TiltyardError as error:
        _publish(context, platform, run, str(error))
        raise (_Explained if isinstance(error, TransientError) else _Final)(str(error)) from None
    except _Explained:
        raise
    except AirflowTaskTimeout:
        _publish(context, platform, run, f"the task ran past its time limit of {context['task'].execution_timeout}")
        raise
    except Exception as error:
        _publish(context, platform, run, f"{type(error).__name__}: {error}")
        raise


def current_run() -> AbstractContextManager[tuple[Platform, Run]]:
    return running(get_current_context())


@contextmanager
def current_job(submission_id: str) -> Iterator[Job]:
    with current_run() as (platform, run):
        yield Job.of(platform, run, submission_id)


def end_run(settle: Callable[[Job], None]) -> None:
    """For a teardown, which is given no submission id, as the run may have failed before it had one."""
    with current_run() as (platform, run):
        with suppress(InputError):
            settle(Job.of(platform, run))
        send_notices(platform)


def fail_if_stopped(run: RunRef) -> None:
    """For a teardown. If one is pending when a run is marked failed, Airflow skips `report` and the run succeeds."""
    task_instance = get_current_context()["ti"]
    if task_instance.get_ti_count(run.dag_id, task_ids=["report"], run_ids=[run.run_id], states=["skipped"]):
        raise TiltyardError("it was stopped")


def is_unfinished(run: RunRef) -> bool:
    task_instance = get_current_context()["ti"]
    return task_instance.get_dr_count(run.dag_id, run_ids=[run.run_id], states=["queued", "running"]) > 0


def is_paused(name: str) -> bool:
    return get_current_context()["ti"].get_dag(dag_id(name)).is_paused


def _publish(context: Context, platform: Platform, run: Run, cause: str) -> None:
    context["ti"].xcom_push(ERROR_XCOM, cause)
    with suppress(TiltyardError):
        # A comparison's refusal goes into the log of its new model.
        job = Job.of(platform, run, str(run.conf.get("new")).strip() if run.dag_id == dag_id("compare") else None)
        record = job.record()
        # A stranger's refused attempt does not belong in the owner's log.
        if not record.is_scored_by(run):
            require_owner(platform.settings, run.user, record)
        job.note_failure(context["ti"].task_id, cause)


def send_notices(platform: Platform) -> bool:
    """Through the Airflow notifier that the settings name."""
    return deliver(platform, partial(_send, platform.settings, get_current_context()))


def announce_task_failure(context: Context) -> None:
    """For the DAGs whose failure shows on no record."""
    task, platform = context["ti"], Platform(load_settings())
    cause = task.xcom_pull(task_ids=task.task_id, key=ERROR_XCOM) or "see its log"
    with platform.db.append() as db:
        outbox.add(db, Notice(kind="failure", text=f"{task.dag_id} failed in {task.task_id}: {cause}"))


def _send(settings: Settings, context: Context, notice: Notice) -> None:
    """The notice is a value of the notifier's templates and never part of one, so its text is not evaluated."""
    if settings.notifier:
        values: dict[str, Any] = {**context, "notice": notice}
        build_notifier(settings)(values)
