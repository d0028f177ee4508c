"""The deploy step: start a server and wait for a real completion."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import httpx
from pydantic import BaseModel

from tiltyard.artifacts.step_protocol import step_main
from tiltyard.artifacts.store import Store
from tiltyard.errors import TiltyardError, TransientError, cause_in_words
from tiltyard.runtime.kubernetes.manifests import ClusterTarget
from tiltyard.runtime.local_servers import LocalServers
from tiltyard.runtime.servers import LOG_TAIL_LINES, Servers, ServerState
from tiltyard.server.spec import PROBE_HEADER, ServerSpec
from tiltyard.submission.deployment import variant_path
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
    variant: str  # the one that has to answer


class DeployResult(BaseModel, frozen=True):
    endpoint: str


def deploy(spec: DeploySpec, store: Store) -> DeployResult:
    """Start a model server and wait until it completes a prompt."""
    servers = _servers(spec.target)
    started = time.monotonic()
    endpoint = servers.start(spec.name, spec.server, spec.placement)
    log.info("Started server %s; waiting for its first completion", spec.name)
    await_completion(servers, spec.name, spec.variant, spec.timeout_seconds)
    log.info("The server completed a prompt after %.1f s", time.monotonic() - started)
    return DeployResult(endpoint=endpoint)


def _servers(target: ClusterTarget | Path) -> Servers:
    if isinstance(target, Path):
        return LocalServers(target)
    # Late, as a local deploy has no use for them.
    from tiltyard.runtime.kubernetes.api import KubernetesApi
    from tiltyard.runtime.kubernetes.servers import KubernetesServers

    return KubernetesServers(KubernetesApi.from_inside_a_pod(target.namespace), target)


def await_completion(servers: Servers, name: str, variant: str, timeout_seconds: float) -> None:
    """Health checks have passed on servers that failed every request, so only a completion counts."""
    deadline = time.monotonic() + timeout_seconds
    problem, waiting = "it did not answer", None
    with httpx.Client(trust_env=False) as client:
        while (remaining := deadline - time.monotonic()) > 0:
            state = servers.state(name)
            if state is None or state.failure:
                _give_up(state)
            if state.waiting not in (None, waiting):
                log.info("Not serving yet: %s", state.waiting)
            waiting = state.waiting
            try:
                answer = client.post(
                    f"{state.endpoint}{variant_path(variant)}/v1/completions",
                    json={"model": variant, "prompt": "Hello", "max_tokens": 1},
                    headers={PROBE_HEADER: "1"},
                    timeout=httpx.Timeout(min(remaining, _PROBE_SECONDS), connect=3),
                )
                if answer.is_success and answer.json().get("choices"):
                    return
                if answer.status_code == httpx.codes.GONE:
                    raise TiltyardError(f"the server refused it: {answer.json()['detail']}")
                problem = f"it answered {answer.status_code}: {answer.text[:300]}"
            except httpx.TimeoutException:
                pass
            except (httpx.HTTPError, ValueError) as error:
                problem = cause_in_words(error)
            time.sleep(_PAUSE_SECONDS)
    kind = TransientError if waiting else TiltyardError
    raise kind(f"the server gave no completion in {timeout_seconds:.0f} s: {waiting or problem}")


def _give_up(state: ServerState | None) -> NoReturn:
    if state is None:
        raise TransientError("the server did not start: it was removed")
    log_tail("the server's log", state.log_tail)
    raise (TransientError if state.is_passing else TiltyardError)(f"the server did not start: {state.failure}")


def log_tail(whose: str, lines: Sequence[str]) -> None:
    """Into the submission's log, as the original goes with its pod or process."""
    if lines:
        log.info("The end of %s:", whose)
    for line in lines[-LOG_TAIL_LINES:]:
        log.info("| %s", line)


if __name__ == "__main__":
    step_main(DeploySpec, deploy)
