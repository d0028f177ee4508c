"""What admission decides: which artifacts a submission needs and where its server goes."""

from typing import Literal

from pydantic import BaseModel

from tiltyard.submission.source import AdapterFacts, MergedAdapter, ModelFacts, RewardFacts

Scheme = Literal["none", "w8a16", "w8a8", "fp8", "w4a16", "w4a16_gptq"]
# The most in one of an artifact's files, unless one tensor has more. The quantizer holds one file in memory.
SHARD_VALUES = 200_000_000


class Placement(BaseModel, frozen=True):
    pool: str  # empty for a step that needs no GPU, and may run on any node
    amount: int  # in the pool's unit: GPUs on a cluster, MB of memory on one machine
    gpus: int = 0
    quantizer_memory_mb: int = 0
    quantizer_disk_mb: int = 0
    server_memory_mb: int = 0
    server_disk_mb: int = 0
    gpu_memory_mb: int = 0  # what the server should need of its fullest GPU
    # For moving the bytes on a slow disk. They are added to the settings' time limits.
    quantizer_transfer_seconds: int = 0
    server_transfer_seconds: int = 0


class Option(BaseModel, frozen=True):
    scheme: Scheme
    artifact: str


class Plan(BaseModel, frozen=True):
    model: ModelFacts  # of an adapter, its base
    scheme: Scheme
    artifact: str
    fallbacks: list[Option] = []  # ever safer, for `auto`. Empty once the artifact is made.
    reward: RewardFacts | None = None
    reward_artifact: str | None = None
    adapter: AdapterFacts | None = None  # one that the server adds as it runs
    adapter_artifact: str | None = None
    placement: Placement  # of a server for this submission alone

    @property
    def any_adapter(self) -> AdapterFacts | MergedAdapter | None:
        return self.adapter or self.model.merged

    @property
    def learned_reward(self) -> str | None:
        return self.reward.learned if self.reward else None

    @property
    def options(self) -> list[Option]:
        return [Option(scheme=self.scheme, artifact=self.artifact), *self.fallbacks]

    @property
    def artifacts(self) -> list[str]:
        models = (option.artifact for option in self.options)
        return [name for name in (*models, self.reward_artifact, self.adapter_artifact) if name]
