"""The `airflow` command, with the DAGs' slow imports done first.

Each task is forked from the scheduler and parses its DAG again. What the scheduler has imported costs it nothing,
which saves about a second a task, and several with the Kubernetes provider.
"""

import os
import traceback
from contextlib import suppress
from importlib import import_module

from airflow.__main__ import main

from tiltyard.local.waiting_runs import pass_over_waiting_runs
from tiltyard.modeling.heap import lasting_objects
from tiltyard.settings import load_settings

_ALWAYS = [
    "airflow.providers.standard.decorators.short_circuit",
    "tiltyard.orchestration.rollout",
    "tiltyard.pipeline.rollout.admit",
    "tiltyard.pipeline.ranking.sweep",
]
_FOR_KUBERNETES = ["airflow.providers.cncf.kubernetes.operators.pod", "airflow.providers.amazon.aws.hooks.s3"]

if __name__ == "__main__":
    with lasting_objects():
        for module in _ALWAYS + (_FOR_KUBERNETES if load_settings().runtime == "kubernetes" else []):
            import_module(module)
    pass_over_waiting_runs()
    try:
        main()
    except Exception:
        # A scheduler that crashed on a full disk has not dismissed its workers, and Python would wait for them forever.
        with suppress(OSError):
            traceback.print_exc()
        os._exit(1)
