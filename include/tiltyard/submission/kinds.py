"""What a submission is. Requests and records are flat, as Chaiverse's are; code that tells them apart asks this."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Checkpoint:
    """Weights that the platform quantizes and serves. It alone has a plan, a deployment and a profile."""

    repo: str


@dataclass(frozen=True)
class Blend:
    """Other submissions answer for it."""

    members: tuple[str, ...]
    picks_by_reward: bool  # all are asked; otherwise one is, at random


SubmissionKind = Checkpoint | Blend


def kind_of(submission_type: str, repo: str | None, members: list[str]) -> SubmissionKind:
    if submission_type == "basic":
        return Checkpoint(repo or "")
    return Blend(tuple(members), picks_by_reward=submission_type == "reward_blend")
