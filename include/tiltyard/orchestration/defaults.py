"""What the DAGs have in common."""

from datetime import UTC, datetime, timedelta
from typing import Any

from tiltyard.orchestration.context import announce_task_failure
from tiltyard.submission.runs import dag_id

CONF_SUBMISSION_ID = "{{ dag_run.conf['submission_id'] | trim }}"

# With no logical date, runs triggered in the same instant cannot collide. With a fixed run id, a retry is harmless.
TRIGGER_ONCE: dict[str, Any] = {
    "logical_date": None,
    "skip_when_already_exists": True,
    "openlineage_inject_parent_info": False,
}


def dag_defaults(name: str, doc: str | None, *, announces_failures: bool = False, **overrides: Any) -> dict[str, Any]:
    return {
        "dag_id": dag_id(name),
        "description": (doc or "").strip().partition("\n")[0].removeprefix("# "),
        "doc_md": doc,
        "schedule": None,
        "start_date": datetime(2026, 1, 1, tzinfo=UTC),
        "catchup": False,
        "is_paused_upon_creation": False,
        # A run that waits in line counts as active, and must never keep a teardown from starting.
        "max_active_runs": 10_000,
        "tags": ["tiltyard"],
        "default_args": {
            "owner": "tiltyard",
            "retries": 2,
            "weight_rule": "upstream",  # of many runs at once, the furthest goes first, and so ends soonest
            "retry_delay": timedelta(seconds=10),
            "execution_timeout": timedelta(minutes=30),
            "on_failure_callback": announce_task_failure if announces_failures else None,
        },
    } | overrides
