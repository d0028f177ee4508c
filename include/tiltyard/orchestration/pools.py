"""Airflow pools. They bound running tasks; live servers are counted by the ledger."""

from typing import Any

from tiltyard.settings import Settings

STEP_POOL = "tiltyard_steps"
SCORING_POOL = "tiltyard_scoring"


def pool_definitions(settings: Settings) -> dict[str, dict[str, Any]]:
    """In the form that `airflow pools import` reads."""
    return {
        # A step's task is deferred for as long as its pod runs.
        STEP_POOL: {
            "slots": settings.step_slots,
            "include_deferred": True,
            "description": "Quantize, deploy and training steps",
        },
        SCORING_POOL: {"slots": settings.scoring_slots, "description": "Tasks that load a judge"},
    }
