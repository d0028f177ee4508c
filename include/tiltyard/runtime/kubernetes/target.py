"""What is needed to make pods in a cluster. The deploy pod gets this in its spec, as it cannot read the settings."""

from importlib.metadata import version
from typing import Any, Literal

from pydantic import BaseModel, Field

from tiltyard.errors import TiltyardError
from tiltyard.submission.gpu_pool import GpuPool

Component = Literal["quantizer", "deployer", "server"]


class ClusterTarget(BaseModel, frozen=True):
    installation: str
    release: str = Field(default_factory=lambda: version("tiltyard"))  # of the platform, whatever a pod's image has
    namespace: str
    quantizer_image: str
    server_image: str
    gpu_pools: dict[str, GpuPool]
    pod_overrides: dict[str, dict[str, Any]] = {}
    schedule_timeout_seconds: int
    start_timeout_seconds: int

    def pool(self, name: str) -> GpuPool:
        if name not in self.gpu_pools:
            raise TiltyardError(f"GPU pool {name} is no longer in the settings; resubmit the model")
        return self.gpu_pools[name]
