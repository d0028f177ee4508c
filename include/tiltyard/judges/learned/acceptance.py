"""Whether a judge may be used: it must clearly beat length, and be no worse than the one in use."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tiltyard.judges.learned.features import Floats
from tiltyard.judges.learned.fit import Flags, hits, log_loss
from tiltyard.judges.learned.sample import Sample

LEAST_VOTES, LEAST_PROMPTS = 50, 10
_FIRST_TRY_VOTES = 200  # about the fewest that can show a gain over length on people's votes
_CONCLUSIVE_VOTES = 1_000  # with fewer, a weak taste may show no gain at all
_MOST_GROWTH = 10  # an estimate of more than so many times the votes means nothing
_ROUNDING = 1e-9


class Finding(NamedTuple):
    passed: bool
    sentence: str
    votes_needed: int | None = None


@dataclass(frozen=True)
class Incumbent:
    """The judge in use, as far as this training's votes can test it."""

    fresh: Flags  # the votes on prompts that it has never seen
    margins: Floats | None  # its own on those, if they are enough
    seen: Flags  # the votes that it trained on
    accuracy: float | None  # held out, when it was trained
    is_continued: bool  # the new judge has its base, and most of its labels


def are_enough(prompts: Collection[object]) -> bool:
    """Given the prompt of each vote."""
    return len(prompts) >= LEAST_VOTES and len(set(prompts)) >= LEAST_PROMPTS


def too_few(prompts: Collection[object]) -> Finding:
    sentence = (
        f"Training needs at least {LEAST_VOTES} votes on {LEAST_PROMPTS} different prompts, and has "
        f"{len(prompts):,} on {len(set(prompts))}. Ties, retries and thumbs do not count."
    )
    return Finding(False, sentence, max(_FIRST_TRY_VOTES - len(prompts), LEAST_VOTES))


def against_length(votes: Sample, margins: Floats, by_length: Sequence[Floats]) -> Finding:
    """Given held-out margins: the judge's own, and those of each judge of length."""
    accuracy, baseline = votes.share(hits(margins)), max(votes.mean(hits(each)).value for each in by_length)
    figures = (
        f"It agrees with {accuracy.value:.1%} ({accuracy.low:.1%} to {accuracy.high:.1%}) of the votes on prompts that "
        f"it did not train on, and a judge of length alone with {baseline:.1%}."
    )
    # Log loss shows a gain with fewer votes than accuracy does. A fitted judge can be worse than a coin, by chance.
    gains = [votes.mean(log_loss(rival) - log_loss(margins)) for rival in (*by_length, np.zeros_like(margins))]
    growth = max((gain.margin / gain.value) ** 2 if gain.value > 0 else math.inf for gain in gains)
    if growth < 1 and accuracy.value > baseline and accuracy.low > 0.5:
        return Finding(True, f"{figures} That is a clear gain.")
    if growth <= _MOST_GROWTH:
        more = max(LEAST_VOTES, int(round(len(margins) * max(growth - 1, 0.25), -1)))
        return Finding(False, f"{figures} That is not yet a clear gain.", more)
    doubling = max(len(margins), _FIRST_TRY_VOTES) if len(margins) < _CONCLUSIVE_VOTES else None
    return Finding(False, f"{figures} So far it finds no taste in them, other than for length.", doubling)


def against_incumbent(votes: Sample, margins: Floats, incumbent: Incumbent) -> Finding:
    if incumbent.margins is not None:
        among, its_hits = incumbent.fresh, hits(incumbent.margins)
        which = "on prompts that are new to the judge in use"
    elif incumbent.accuracy is not None and are_enough(votes.prompts[incumbent.seen]):
        # It would be flattered on votes that it trained on, so its figure from when they were held out stands in.
        among, its_hits = incumbent.seen, np.full(incumbent.seen.sum(), incumbent.accuracy)
        which = "that the judge in use was tested on"
    else:
        sentence = (
            f"To be compared with the judge in use, it needs {LEAST_VOTES} votes on {LEAST_PROMPTS} prompts that the "
            "judge in use has not trained on."
        )
        return Finding(False, sentence, max(LEAST_VOTES - int(incumbent.fresh.sum()), LEAST_PROMPTS))
    sample, own_hits = votes.among(among), hits(margins[among])
    own, gain = sample.mean(own_hits).value, sample.mean(own_hits - its_hits)
    figures = f"Of {among.sum():,} votes {which}, it agrees with {own:.1%}, and that judge with {own - gain.value:.1%}."
    if gain.value >= -_ROUNDING:
        return Finding(True, figures)
    # The same method with more votes is seldom worse, yet half of its measured gains are below zero by chance.
    if incumbent.is_continued and gain.value + gain.margin >= 0:
        return Finding(True, f"{figures} That gap is within chance.")
    return Finding(False, f"{figures} It must be no worse.")


class Decision(NamedTuple):
    accepted: bool
    reasons: list[str]
    votes_needed: int | None


def decide(findings: Sequence[Finding]) -> Decision:
    failed = [finding for finding in findings if not finding.passed]
    reasons, needs = [each.sentence for each in failed or findings], [each.votes_needed or 0 for each in failed]
    if not (needs and all(needs)):
        return Decision(not failed, reasons, None)
    return Decision(False, [*reasons, f"Train again with about {max(needs):,} more votes."], max(needs))
