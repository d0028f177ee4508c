import sqlite3
from contextlib import closing
from datetime import timedelta

from tiltyard.local import housekeeping
from tiltyard.local.airflow_home import AirflowHome
from tiltyard.settings import Settings

RECONCILE = "tiltyard_reconcile"


def traces(tiltyard):
    """Of reconcile's runs: the tables of Airflow's that have any, and their folders of logs."""
    with closing(sqlite3.connect(tiltyard.home / "airflow" / "airflow.db")) as db:
        columns = "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE c.name = 'run_id'"
        tables = [
            name
            for (name,) in db.execute(columns).fetchall()
            if any(RECONCILE in row for row in db.execute(f"SELECT * FROM {name}"))
        ]
    return tables + [folder.name for folder in (tiltyard.home / "airflow" / "logs").glob(f"dag_id={RECONCILE}/*")]


def test_pruning_leaves_no_trace_of_old_reconcile_runs_and_keeps_the_others(tiltyard, monkeypatch):
    refused = tiltyard.trigger("submission", {"model_repo": "org/model", "unknown": 1})
    assert [tiltyard.outcome(run) for run in (tiltyard.trigger("reconcile", {}), refused)] == ["success", "failed"]
    assert {"dag_run", "task_instance", "xcom", "log"} < set(traces(tiltyard))

    for name, value in AirflowHome(Settings(home=tiltyard.home)).environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(housekeeping.RUNS_KEPT, RECONCILE, timedelta(0))
    (tiltyard.home / "logs" / "pruned").unlink()  # the supervisor made it as it started
    housekeeping.prune_if_due(tiltyard.home)
    assert (traces(tiltyard), tiltyard.outcome(refused)) == ([], "failed")
