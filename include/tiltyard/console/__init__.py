"""The console and the HTTP API, which the plugin mounts inside Airflow."""

PREFIX = "/tiltyard"  # where Airflow mounts it
AIRFLOW_APP = "tiltyard.airflow_app"  # the key of Airflow's own app in a request's scope
