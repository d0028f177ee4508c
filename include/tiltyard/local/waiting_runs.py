"""Keeps the local scheduler from examining the runs that wait for room.

It goes through the running runs several times a second, so a long line would take most of a core, and would delay the
runs that have work to do. Airflow has no setting for this, so its method is wrapped.
"""

import sqlalchemy as sa
from airflow.models import DagRun, TaskInstance
from sqlalchemy.orm import Session


def pass_over_waiting_runs() -> None:
    find_running = DagRun.get_running_dag_runs_to_examine
    # Nothing else in such a run can start. Whatever ends the wait also changes the task's state.
    waiting = sa.select(TaskInstance.dag_id, TaskInstance.run_id).filter_by(task_id="wait_for_room", state="deferred")

    def find_others(session: Session) -> list[DagRun]:
        passed_over = set(map(tuple, session.execute(waiting)))
        return [run for run in find_running(session=session) if (run.dag_id, run.run_id) not in passed_over]

    # The limit applies before the filter, so the waiting runs must not be able to fill it.
    DagRun.DEFAULT_DAGRUNS_TO_EXAMINE = 100_000
    DagRun.get_running_dag_runs_to_examine = find_others  # type: ignore[assignment, method-assign]
