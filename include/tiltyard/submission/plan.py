"""What admission decides: which artifacts a submission needs and where its server goes."""

from typing import Literal

from pydantic import BaseModel

from tiltyard.submission.source import ModelFacts, RewardFacts

Scheme = Literal["none", "w8a16", "w8a8", "fp8", "w4a16", "w4a16_gptq"]


class Placement(BaseModel, frozen=True):
    pool: str
    amount: int  # in the pool's unit: GPUs on a cluster, MB of memory on one machine
    gpus: int = 0
    quantizer_memory_mb: int = 0
    quantizer_disk_mb: int = 0
    server_memory_mb: int = 0
    server_disk_mb: int = 0


class Option(BaseModel, frozen=True):
    scheme: Scheme
    artifact: str


class Plan(BaseModel, frozen=True):
    model: ModelFacts
    scheme: Scheme
    artifact: str
    fallbacks: list[Option] = []  # ever safer, for `auto`. Empty once the artifact is made.
    reward: RewardFacts | None = None
    reward_artifact: str | None = None
    placement: Placement

    @property
    def options(self) -> list[Option]:
        return [Option(scheme=self.scheme, artifact=self.artifact), *self.fallbacks]

    @property
    def artifacts(self) -> list[str]:
        return [name for name in (*(option.artifact for option in self.options), self.reward_artifact) if name]
