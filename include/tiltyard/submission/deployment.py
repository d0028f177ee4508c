"""A deployment: one artifact on one engine, which the submissions that are its variants point at."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.plan import Placement

MAX_VARIANTS = 256
MAX_REPLICAS = 64


class AdapterSlots(BaseModel, frozen=True):
    """The memory that an engine sets aside for adapters when it starts."""

    count: int = 0
    rank: int = 0
    values: int = 0  # of all slots together


class Limits(BaseModel, frozen=True):
    """What a server is started with, which every variant on it must fit."""

    engine: Literal["transformers", "vllm"] | None  # None follows the setting, as a dedicated server does
    sized_for: GenerationParams  # the request that its cache is planned for
    request_tokens: int  # the most that a variant's request may cache, and the engine's context
    adapters: AdapterSlots | None  # None if each takes its room in the pool as it joins


class Deployment(BaseModel, frozen=True):
    deployment_id: str  # also the name of its server, and of the claim that holds its room in the pool
    artifact: str
    reward_artifact: str | None
    placement: Placement  # of each replica
    replicas: int = 1
    limits: Limits
    dedicated: bool  # no other submission may join
    endpoint: str | None = None  # null until it has started, and while the platform is down
    deaths: list[datetime] = []  # the recent ones
    last_death: str | None = None  # the runtime's name for it, so that it is counted once
    has_started: bool = False


class Stay(BaseModel, frozen=True):
    """A time that a submission spent on a deployment of one size. It outlasts the deployment, for counting hours."""

    deployment_id: str
    replicas: int
    gpus: int  # of all replicas together
    since: datetime
    until: datetime | None = None

    @classmethod
    def on(cls, deployment: Deployment, since: datetime) -> "Stay":
        gpus = deployment.replicas * deployment.placement.gpus
        return cls(deployment_id=deployment.deployment_id, replicas=deployment.replicas, gpus=gpus, since=since)


def stays_after_move(stays: list[Stay], deployment: Deployment | None, moment: datetime) -> list[Stay]:
    """After joining this deployment, or with None after leaving. One that has not changed adds no stay."""
    if stays and (last := stays[-1]).until is None:
        if deployment and last == Stay.on(deployment, last.since):
            return stays
        stays = [*stays[:-1], last.model_copy(update={"until": moment})]
    return [*stays, Stay.on(deployment, moment)] if deployment else stays


def variant_path(submission_id: str) -> str:
    """Below which a server answers for this submission."""
    return f"/variants/{submission_id}"
