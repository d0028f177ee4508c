"""Measured results, as the record stores them."""

from pydantic import BaseModel


class StressRound(BaseModel, frozen=True):
    requests: int
    errors: list[str]  # one cause for each failed request
    seconds: list[float]  # of the requests that were answered
    percentiles: dict[str, float]  # empty when none was
    mean: float | None
    max_tokens: int | None = None  # the most of a reply that was asked for


class LatencyLevel(BaseModel, frozen=True):
    batch_size: int
    throughput: float
    latency_mean: float
    latency_p50: float
    latency_p90: float
    samples: int | None = None
    errors: int = 0
    latency_p99: float | None = None
    latency_standard_error: float | None = None  # of the mean
    tokens_per_second: float | None = None  # generated, over all candidates


class Hardware(BaseModel, frozen=True):
    """What a server runs on, as the server itself reports it."""

    engine: str
    processor: str
    cores: int  # 0 for a provider's, which is not known
    gpu_counts: dict[str, int]

    def __str__(self) -> str:
        gpus = ", ".join(f"{count} x {name}" for name, count in self.gpu_counts.items())
        return gpus or (f"{self.cores} cores of {self.processor}" if self.cores else self.processor)


class MemoryUse(BaseModel, frozen=True):
    host_mb: int  # of the server and its engine's processes
    gpu_mb: int | None = None  # of its fullest GPU, less the cache beyond what placement counts on


class Workload(BaseModel, frozen=True):
    """The request that a profile repeats. Each client waits for its answer before it sends the next."""

    input_tokens: int
    output_tokens: int
    best_of: int
    load: str = "closed-loop"


class JudgedReply(BaseModel, frozen=True):
    message: str  # the user's last turn
    reply: str
    score: float
    categories: list[str] = []


class Fidelity(BaseModel, frozen=True):
    """An artifact against its source, on fixed chat text. Each figure is a mean over the tokens."""

    kl_divergence: float  # in nats
    top_token_agreement: float
    perplexity: float
    source_perplexity: float
    tokens: int
    text_version: str

    def __str__(self) -> str:
        return (
            f"KL {self.kl_divergence:.3g}, same top token {self.top_token_agreement:.1%}, "
            f"perplexity {self.perplexity:.4g} against the source's {self.source_perplexity:.4g}"
        )
