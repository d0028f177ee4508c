"""The console and the HTTP API, which the plugin mounts inside Airflow."""

PREFIX = "/tiltyard"  # where Airflow mounts it
NO_TOKEN = "no-token-for:"  # with a user's name, what stands for a token where the console runs in-process
AIRFLOW_APP = "tiltyard.airflow_app"  # the key of Airflow's own app in a request's scope
