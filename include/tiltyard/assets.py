"""The assets on which a team's DAG can be scheduled. Each event's `extra` has a `submission_id`."""

from airflow.sdk import Asset

DEPLOYED = Asset("tiltyard_deployed")
SCORED = Asset("tiltyard_scored")
COMPARED = Asset("tiltyard_compared")
PROMOTED = Asset("tiltyard_promoted")
DEACTIVATED = Asset("tiltyard_deactivated")

ALL = (DEPLOYED, SCORED, COMPARED, PROMOTED, DEACTIVATED)
