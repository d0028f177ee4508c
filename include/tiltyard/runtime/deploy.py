"""The deploy step: start a server and wait for a real completion."""

import logging
import time
from pathlib import Path

import httpx
from pydantic import BaseModel

from tiltyard.artifacts.steps import step_main
from tiltyard.artifacts.store import Store
from tiltyard.errors import TiltyardError
from tiltyard.runtime.kubernetes.target import ClusterTarget
from tiltyard.runtime.local import LocalServers
from tiltyard.runtime.servers import Servers
from tiltyard.server.spec import ServerSpec
from tiltyard.submission.plan import Placement

# Not __name__, which is "__main__" when this runs as the step.
log = logging.getLogger("tiltyard.runtime.deploy")

_PROBE_SECONDS = 60
_PAUSE_SECONDS = 0.2


class DeploySpec(BaseModel, frozen=True):
    name: str
    server: ServerSpec
    placement: Placement
    target: ClusterTarget | Path  # a cluster, or the folder of the local servers
    timeout_seconds: float


class DeployResult(BaseModel, frozen=True):
    endpoint: str


def deploy(spec: DeploySpec, store: Store) -> DeployResult:
    """Start a model server and wait until it completes a prompt."""
    servers = _servers(spec.target)
    started = time.monotonic()
    endpoint = servers.start(spec.name, spec.server, spec.placement)
    log.info("Started server %s; waiting for its first completion", spec.name)
    await_completion(servers, spec.name, spec.server.name, spec.timeout_seconds)
    log.info("The server completed a prompt after %.1f s", time.monotonic() - started)
    return DeployResult(endpoint=endpoint)


def _servers(target: ClusterTarget | Path) -> Servers:
    if isinstance(target, Path):
        return LocalServers(target)
    # Late, as a local deploy has no use for them.
    from tiltyard.runtime.kubernetes.api import KubernetesApi
    from tiltyard.runtime.kubernetes.servers import KubernetesServers

    return KubernetesServers(KubernetesApi.from_inside_a_pod(target.namespace), target)


def await_completion(servers: Servers, name: str, model: str, timeout_seconds: float) -> None:
    """Health checks have passed on servers that failed every request, so only a completion counts."""
    deadline = time.monotonic() + timeout_seconds
    problem = "it did not answer"
    with httpx.Client(trust_env=False) as client:
        while (remaining := deadline - time.monotonic()) > 0:
            state = servers.state(name)
            if state is None or state.failure:
                raise TiltyardError(f"the server did not start: {state.failure if state else 'it was removed'}")
            try:
                answer = client.post(
                    f"{state.endpoint}/v1/completions",
                    json={"model": model, "prompt": "Hello", "max_tokens": 1},
                    timeout=httpx.Timeout(min(remaining, _PROBE_SECONDS), connect=3),
                )
                if answer.is_success and answer.json().get("choices"):
                    return
                problem = f"it answered {answer.status_code}: {answer.text[:300]}"
            except httpx.TimeoutException:
                pass
            except (httpx.HTTPError, ValueError) as error:
                problem = str(error) or type(error).__name__
            time.sleep(_PAUSE_SECONDS)
    raise TiltyardError(f"the server gave no completion in {timeout_seconds:.0f} s: {problem}")


if __name__ == "__main__":
    step_main(DeploySpec, deploy)
