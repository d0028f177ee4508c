"""What Airflow lists about this provider. It reads this while it starts, so nothing here may import Airflow."""

from typing import Any


def get_provider_info() -> dict[str, Any]:
    integration = {"integration-name": "Tiltyard"}
    connection = {
        "connection-type": "tiltyard",
        "hook-class-name": "tiltyard.hooks.TiltyardHook",
        "hook-name": "Tiltyard",
        "ui-field-behaviour": {
            "hidden-fields": ["schema", "port", "extra"],
            "relabeling": {"host": "Address of Tiltyard's Airflow", "password": "Password, or a token with no login"},
            "placeholders": {"host": "https://airflow.example.com"},
        },
    }
    return {
        "package-name": "tiltyard",
        "name": "Tiltyard",
        "description": "Submit, compare and promote chat models from a DAG.",
        "integrations": [integration],
        "operators": [integration | {"python-modules": ["tiltyard.operators"]}],
        "hooks": [integration | {"python-modules": ["tiltyard.hooks"]}],
        "connection-types": [connection],
        "extra-links": ["tiltyard.operators.base.ConsoleLink"],
    }
