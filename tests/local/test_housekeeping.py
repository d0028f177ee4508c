import os
import time

from tiltyard.local import housekeeping
from tiltyard.local.housekeeping import MAX_LOG_BYTES, prune_if_due


def made(path, days_ago):
    path.mkdir(parents=True)
    os.utime(path, (time.time() - days_ago * 86_400,) * 2)
    return path


def test_once_a_day_old_scheduled_runs_go_and_long_logs_start_again(tmp_path, monkeypatch):
    cleaned = []
    monkeypatch.setattr(housekeeping, "run_airflow", lambda arguments: cleaned.append(arguments[3]))
    logs, task_logs = made(tmp_path / "logs", 0), tmp_path / "airflow" / "logs"
    old = [made(task_logs / folder, 2) for folder in ("dag_id=tiltyard_reconcile/old", "dag_processor/old")]
    kept = [
        made(task_logs / "dag_id=tiltyard_reconcile/new", 0.5),
        made(task_logs / "dag_id=tiltyard_nightly_sweep/recent", 30),
        made(task_logs / "dag_id=tiltyard_submission/ancient", 1000),
    ]
    with (logs / "scheduler.log").open("ab", buffering=0) as writer:
        writer.write(b"x" * (MAX_LOG_BYTES + 1))
        prune_if_due(tmp_path)
        writer.write(b"new")
    assert [folder.exists() for folder in old + kept] == [False] * 2 + [True] * 3
    assert (cleaned, (logs / "scheduler.log").read_text()) == (["tiltyard_reconcile"], "new")
    assert (logs / "scheduler.log.1").stat().st_size == MAX_LOG_BYTES + 1

    again = made(old[0], 2)
    prune_if_due(tmp_path)
    assert again.exists()
