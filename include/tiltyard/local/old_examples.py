"""Clears Airflow of the people's texts that 0.2.0 put in a comparison's report, where they would never expire."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from tiltyard.submission.runs import dag_id

_BY_PEOPLE = re.compile(rb"by the stored (human|combined) votes")


def drop_once(home: Path) -> None:
    """Airflow must be stopped."""
    airflow, compare = home / "airflow", dag_id("compare")
    if (stamp := airflow / "examples-dropped").exists():
        return
    for log in (*home.glob("logs/scheduler.log*"), *airflow.glob(f"logs/dag_id={compare}/*/task_id=report/*.log")):
        lines = log.read_bytes().splitlines(keepends=True)
        log.write_bytes(b"".join(line for line in lines if not _BY_PEOPLE.search(line)))
    with closing(sqlite3.connect(airflow / "airflow.db", isolation_level=None)) as db:
        for row, report in db.execute("SELECT rowid, value FROM xcom WHERE dag_id = ?", [compare]).fetchall():
            if _BY_PEOPLE.search(str(report).encode()):
                db.execute("UPDATE xcom SET value = json_set(value, '$.examples', json('[]')) WHERE rowid = ?", [row])
        db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    stamp.touch()
