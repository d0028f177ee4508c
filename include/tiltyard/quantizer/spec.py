"""What the quantize step is told to make. Importing this loads no torch."""

from pydantic import BaseModel

from tiltyard.quantizer.chat_text import CALIBRATION
from tiltyard.submission.names import digest
from tiltyard.submission.plan import Scheme
from tiltyard.submission.scores.measurements import Fidelity
from tiltyard.submission.source import MergedAdapter, RewardFacts, Source

# Part of every artifact's key. Change it when the same source and scheme would give other tensors or figures.
QUANTIZER_VERSION = "2+llmcompressor-0.15"


class Build(BaseModel, frozen=True):
    source: Source
    merged: MergedAdapter | None = None
    scheme: Scheme
    artifact: str
    is_causal: bool = True  # a reward model has no next token, and so no fidelity check
    is_base: bool = False  # of the learned judge. It is copied as it is, and may be an encoder
    max_kl: float | None = None
    fallback: "Build | None" = None  # what to make when this one is past its limit
    gpus: int = 1  # that will serve it together, which limits the size of a 4-bit group
    probes: int = 0  # how many of the source's next-token choices the manifest is to keep

    def accepts(self, fidelity: Fidelity) -> bool:
        return self.max_kl is None or fidelity.kl_divergence <= self.max_kl


class AdapterBuild(BaseModel, frozen=True):
    source: Source
    artifact: str
    base: Build

    def fidelity_key(self, base_artifact: str) -> str:
        """One artifact of an adapter serves on every artifact of its base, and is checked on each."""
        return f"{self.artifact}/tiltyard-fidelity-{digest(base_artifact)}.json"


class Probe(BaseModel, frozen=True):
    """A prompt, and the text of the token that the source ranks first after it."""

    prompt: list[int]
    text: str


class QuantizeSpec(BaseModel, frozen=True):
    builds: list[Build]  # the model and its reward model, less those that are stored already
    adapter: AdapterBuild | None = None
    needs_cuda: bool = False  # a GPU is reserved for the step, so the CPU would be a silent and slow mistake


def artifact_key(
    source: Source, scheme: Scheme, group_size: int | None = None, merged: MergedAdapter | None = None
) -> str:
    # A content hash names the weights wherever they lie. A commit is trusted only within its own repo.
    origin = source.location if source.kind == "hub" else ""
    calibration = CALIBRATION.version if scheme == "w4a16_gptq" else ""
    format_name = f"{scheme}/{group_size}" if group_size else scheme
    adapter = [artifact_key(merged.source, "none"), str(merged.with_format)] if merged else []
    return digest(origin, source.revision, format_name, calibration, QUANTIZER_VERSION, *adapter, length=20)


def reward_key(reward: RewardFacts) -> str:
    """All versions of the learned judge share their base's. A classifier is loaded otherwise as a base."""
    key = artifact_key(reward.source, "none")
    return digest(key, "base", length=20) if reward.learned else key


def adapter_key(adapter: Source, base: Source) -> str:
    # Beside its config, it may be stored with a chat template of its own.
    return digest(artifact_key(adapter, "none"), artifact_key(base, "none"), *adapter.other_files[1:], length=20)
