"""What a server is told to serve. Importing this loads no torch."""

from typing import Literal

from pydantic import BaseModel, Field

from tiltyard.submission.generation import GenerationParams
from tiltyard.submission.templates import Formatter

Engine = Literal["transformers", "vllm"]
BUILT_IN_RANKER = "log-probability ranker"
DRAIN_SECONDS = 30  # after SIGTERM, for the requests that were already accepted
VLLM_MAX_TEMPERATURE = 2.0  # vLLM refuses every request above it


class Tuning(BaseModel, frozen=True):
    queue: int = Field(32, ge=0)  # requests that may wait; any more get 429
    drain_seconds: int = Field(DRAIN_SECONDS, ge=1, le=DRAIN_SECONDS)
    batch_requests: int = Field(4, ge=1)  # this and the rest are for the transformers engine
    prefix_cache_mb: int = Field(256, ge=0)
    kernels: Literal["auto", "plain"] = "auto"


class ServerSpec(BaseModel, frozen=True):
    name: str  # the submission id, which the server answers to as a model name
    store: str
    artifact: str
    reward_artifact: str | None = None  # None chooses the built-in ranker
    engine: Engine = "transformers"
    vllm_command: list[str] = Field(["vllm"], min_length=1)  # may name a program in another environment
    vllm_arguments: list[str] = []  # an operator's flags for `vllm serve`; they come last, so they win
    gpus: int = 0  # how many were reserved; with 0 the engine uses what it finds
    tuning: Tuning = Tuning()
    generation_params: GenerationParams = GenerationParams()
    formatter: Formatter = Formatter()
    reward_formatter: Formatter = Formatter()
