"""Whether a judge may be used: it must clearly beat length, and be no worse than the one in use."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiltyard.judges.learned.features import Floats
from tiltyard.judges.learned.fit import Flags, hits, log_loss
from tiltyard.judges.learned.sample import Sample

LEAST_VOTES, LEAST_PROMPTS = 50, 10
FIRST_TRY_VOTES = 200  # about the fewest that can show a gain over length on people's votes
_MOST_GROWTH = 20  # an estimate of more than so many times the votes means nothing


class Refusal(NamedTuple):
    reason: str
    votes_needed: int | None = None


@dataclass(frozen=True)
class Incumbent:
    """The judge in use, as far as this training's votes can test it."""

    fresh: Flags  # the votes on prompts that it has never seen
    margins: Floats | None  # its own on those, if they are enough
    seen: Flags  # the votes that it trained on
    accuracy: float | None  # held out, when it was trained
    is_continued: bool  # the new judge has its base, and most of its labels


def are_enough(prompts: list[str] | np.ndarray) -> bool:
    """Given the prompt of each vote."""
    return len(prompts) >= LEAST_VOTES and len(set(prompts)) >= LEAST_PROMPTS


def too_few(prompts: list[str]) -> Refusal:
    return Refusal(
        f"Training needs at least {LEAST_VOTES} votes on {LEAST_PROMPTS} different prompts, and has "
        f"{len(prompts)} on {len(set(prompts))}. Ties, retries and thumbs do not count.",
        max(FIRST_TRY_VOTES - len(prompts), LEAST_VOTES),
    )


def refusals(votes: Sample, margins: Floats, by_length: Floats, incumbent: Incumbent | None) -> Iterator[Refusal]:
    """All the margins are held out."""
    if refusal := _against_length(votes, margins, by_length):
        yield refusal
    if incumbent and (refusal := _against_incumbent(votes, margins, incumbent)):
        yield refusal


def _against_length(votes: Sample, margins: Floats, by_length: Floats) -> Refusal | None:
    """Log loss shows a gain with fewer votes than accuracy does, so it is the one that must be clear."""
    accuracy, baseline = votes.mean(hits(margins)).value, votes.mean(hits(by_length)).value
    gain = votes.mean(log_loss(by_length) - log_loss(margins))
    if gain.value > gain.margin and accuracy > baseline:
        return None
    figures = f"It agrees with {accuracy:.1%} of held-out votes, and a judge of length alone with {baseline:.1%}."
    if gain.value <= 0 or (growth := (gain.margin / gain.value) ** 2) > _MOST_GROWTH:
        # A weak taste shows no gain at first, so a few hundred votes cannot rule one out.
        more = max(len(margins), FIRST_TRY_VOTES) if len(margins) < 5 * FIRST_TRY_VOTES else None
        return Refusal(f"{figures} So far the votes show no taste that it can learn, other than for length.", more)
    more = max(LEAST_VOTES, math.ceil(len(margins) * max(growth - 1, 0.25) / 10) * 10)
    return Refusal(f"{figures} That is not yet a clear gain.", more)


def _against_incumbent(votes: Sample, margins: Floats, incumbent: Incumbent) -> Refusal | None:
    if incumbent.margins is not None:
        among, its_hits = incumbent.fresh, hits(incumbent.margins)
        where = "votes on prompts that are new to the judge in use"
    elif incumbent.accuracy is not None and are_enough(votes.prompts[incumbent.seen]):
        among, its_hits = incumbent.seen, np.full(incumbent.seen.sum(), incumbent.accuracy)
        where = "votes that the judge in use was tested on"
    else:
        return Refusal(
            f"To be compared with the judge in use, it needs {LEAST_VOTES} votes on {LEAST_PROMPTS} prompts that the "
            "judge in use has not trained on.",
            max(LEAST_VOTES - int(incumbent.fresh.sum()), LEAST_PROMPTS),
        )
    sample, own_hits = votes.among(among), hits(margins[among])
    gain = sample.mean(own_hits - its_hits)
    # The same method with more votes is seldom worse, and half of its measured gains are below zero by chance.
    if gain.value + (gain.margin if incumbent.is_continued else 0) >= -1e-9:
        return None
    own = sample.mean(own_hits).value
    return Refusal(f"Of {among.sum()} {where}, it agrees with {own:.1%}, and that judge with {own - gain.value:.1%}.")
