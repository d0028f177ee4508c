"""What a submission is. Requests and records are flat, as Chaiverse's are; code that tells them apart asks this."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiltyard.submission.record import PublicRecord
    from tiltyard.submission.request import SubmissionRequest


@dataclass(frozen=True)
class Checkpoint:
    """Weights that the platform quantizes and serves. It alone has a plan and a deployment."""

    repo: str


@dataclass(frozen=True)
class Blend:
    """Other submissions answer for it."""

    members: tuple[str, ...]
    picks_by_reward: bool  # all are asked; otherwise one is, at random


@dataclass(frozen=True)
class Hosted:
    """A provider's model. It takes no room, and each reply costs money."""

    provider: str
    model: str

    def __str__(self) -> str:
        return f"{self.provider}:{self.model}"


SubmissionKind = Checkpoint | Blend | Hosted


def kind_of(given: "SubmissionRequest | PublicRecord") -> SubmissionKind:
    if given.submission_type != "basic":
        return Blend(tuple(given.submissions), picks_by_reward=given.submission_type == "reward_blend")
    if given.provider is not None:
        return Hosted(given.provider, given.provider_model or "")
    return Checkpoint(given.model_repo or "")
