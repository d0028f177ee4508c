"""Becomes the judge's service, with the hub token and the kernel cache that a task has. Its arguments are passed on."""

import os
import sys

from tiltyard.modeling.heap import lasting_objects
from tiltyard.pipeline.platform import Platform
from tiltyard.runtime.processes import SHARE_CORES
from tiltyard.settings import load_settings

if __name__ == "__main__":
    # Outside a task, Airflow reads Connections from its database only for what says it is a server.
    os.environ |= {"_AIRFLOW_PROCESS_CONTEXT": "server", "AIRFLOW__LOGGING__LOGGING_LEVEL": "WARNING"}
    with lasting_objects():
        from tiltyard.orchestration.connections import ConnectionCredentials

        platform = Platform(load_settings(), ConnectionCredentials())
        if token := platform.credentials.hub_token():
            os.environ["HF_TOKEN"] = token
    for name in platform.settings.key_variables:
        os.environ.pop(name, None)
    cache = [f"--kernel-cache={platform.kernel_cache}"] if platform.kernel_cache else []
    # A new program, so that Airflow's modules do not stay in the judge's memory.
    command = [sys.executable, "-m", "tiltyard.judges.family_friendly.service", *cache, *sys.argv[1:]]
    os.execve(sys.executable, command, SHARE_CORES | os.environ)
