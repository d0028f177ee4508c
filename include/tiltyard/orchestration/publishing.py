"""Hands the asset events in the records' outbox to Airflow."""

import logging
from typing import Any

from airflow.sdk import Asset, AssetAlias, Context

from tiltyard.errors import TransientError
from tiltyard.records import outbox
from tiltyard.records.database import Database
from tiltyard.records.outbox import AssetEvent
from tiltyard.settings import load_settings

log = logging.getLogger(__name__)

# A task sends exactly one event to each asset among its outlets. Through an alias it can send none, or several.
_ALIAS = AssetAlias("tiltyard_events")


def publishes(*assets: Asset) -> dict[str, Any]:
    """The arguments of a task that, when it succeeds, sends the events that are waiting for these assets."""
    publisher = _Publisher(assets)
    return {"outlets": [_ALIAS, *assets], "post_execute": publisher.send, "on_success_callback": publisher.confirm}


class _Publisher:
    def __init__(self, assets: tuple[Asset, ...]) -> None:
        self._assets = {asset.name: asset for asset in assets}
        self._sent: list[AssetEvent] = []

    def send(self, context: Context, result: object = None) -> None:
        # The assets are declared so that Airflow lists them with their producers, and must get no empty event.
        context["task"].outlets = [_ALIAS]
        try:
            with Database(load_settings().records_url).write() as db:
                taken = outbox.take_events(db, self._assets)
        except TransientError as error:
            log.warning("Asset events are left for tiltyard_reconcile, as %s", error)
            return
        for event in taken:
            context["outlet_events"][_ALIAS].add(self._assets[event.asset], extra=event.extra)
        self._sent = taken

    def confirm(self, context: Context) -> None:
        """Airflow stores the events together with the task's success, but calls this even if it could not."""
        task = context["ti"]
        this: dict[str, Any] = {"task_ids": [task.task_id], "run_ids": [task.run_id]}
        if self._sent and task.get_ti_count(task.dag_id, **this, states=["success"]):
            with Database(load_settings().records_url).write() as db:
                outbox.remove(db, *self._sent)
