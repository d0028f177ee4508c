"""What the quantize step is told to make. Importing this loads no torch."""

from pydantic import BaseModel

from tiltyard.quantizer.chat_text import CALIBRATION
from tiltyard.submission.measurements import Fidelity
from tiltyard.submission.names import digest
from tiltyard.submission.plan import Scheme
from tiltyard.submission.source import Source

# Part of every artifact's key. Change it when the same source and scheme would give other bytes or other figures.
QUANTIZER_VERSION = "2+llmcompressor-0.15"


class Build(BaseModel, frozen=True):
    source: Source
    scheme: Scheme
    artifact: str
    is_causal: bool = True  # a reward model has no next token, and so no fidelity check
    max_kl: float | None = None
    fallback: "Build | None" = None  # what to make when this one is past its limit

    def accepts(self, fidelity: Fidelity) -> bool:
        return self.max_kl is None or fidelity.kl_divergence <= self.max_kl


class QuantizeSpec(BaseModel, frozen=True):
    builds: list[Build]  # the model and its reward model, less those that are stored already


class QuantizeResult(BaseModel, frozen=True):
    """Empty: the task reads the manifests, as it does when the step has no need to run."""


def artifact_key(source: Source, scheme: Scheme) -> str:
    # A content hash names the weights wherever they lie. A commit is trusted only within its own repo.
    origin = source.location if source.kind == "hub" else ""
    calibration = CALIBRATION.version if scheme == "w4a16_gptq" else ""
    return digest(origin, source.revision, scheme, calibration, QUANTIZER_VERSION, length=20)
