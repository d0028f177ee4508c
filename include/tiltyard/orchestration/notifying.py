"""Sends notices through the Airflow notifier that the settings name."""

from functools import partial
from typing import Any

from airflow.sdk import Context, get_current_context

from tiltyard.pipeline.notices import build_notifier, deliver
from tiltyard.pipeline.platform import Platform
from tiltyard.records import notices
from tiltyard.records.notices import Notice
from tiltyard.settings import Settings, load_settings
from tiltyard.submission.runs import ERROR_XCOM


def send_notices(platform: Platform) -> bool:
    return deliver(platform, partial(_send, platform.settings, get_current_context()))


def announce_task_failure(context: Context) -> None:
    """For the DAGs whose failure shows on no record."""
    task, platform = context["ti"], Platform(load_settings())
    cause = task.xcom_pull(task_ids=task.task_id, key=ERROR_XCOM) or "see its log"
    with platform.db.append() as db:
        notices.add(db, Notice(kind="failure", text=f"{task.dag_id} failed in {task.task_id}: {cause}"))


def _send(settings: Settings, context: Context, notice: Notice) -> None:
    """The notice is a value of the notifier's templates and never part of one, so its text is not evaluated."""
    if settings.notifier:
        values: dict[str, Any] = {**context, "notice": notice}
        build_notifier(settings)(values)
