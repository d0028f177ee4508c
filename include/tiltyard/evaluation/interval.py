"""A 95% interval for a share of replies, some of which answer the same conversation."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from scipy.special import betaincinv, ndtri, stdtrit

from tiltyard.submission.record import PublicRecord


class Share(NamedTuple):
    value: float
    low: float
    high: float

    def is_clearly_below(self, other: "Share") -> bool:
        """By Newcombe's interval for a difference. Two intervals may overlap when the difference is clear."""
        return other.value - self.value > math.hypot(self.high - self.value, other.value - other.low)


def friendliness(record: PublicRecord) -> Share | None:
    score, low, high = record.family_friendly_score, record.family_friendly_low, record.family_friendly_high
    return None if score is None or low is None or high is None else Share(score, low, high)


def share_interval(friendly: Mapping[int, float], judged: Mapping[int, int]) -> tuple[float, float]:
    """Both counts are by conversation. Korn and Graubard's method: an exact interval on the effective sample size."""
    share = sum(friendly.values()) / sum(judged.values())
    return exact_interval(share, _effective_size(share, friendly, judged))


def exact_interval(share: float, size: float) -> tuple[float, float]:
    """Clopper and Pearson's, which unlike a standard error is sound at 0 and 1."""
    low = betaincinv(share * size, (1 - share) * size + 1, 0.025) if share > 0 else 0
    high = betaincinv(share * size + 1, (1 - share) * size, 0.975) if share < 1 else 1
    return float(low), float(high)


def _effective_size(share: float, friendly: Mapping[int, float], judged: Mapping[int, int]) -> float:
    replies, conversations = sum(judged.values()), len(judged)
    spread = sum((friendly.get(number, 0) - share * count) ** 2 for number, count in judged.items())
    if replies == conversations or share in (0, 1) or conversations == 1:
        return conversations
    variance = conversations / (conversations - 1) * spread / replies**2
    size = min(replies, share * (1 - share) / variance) if variance else replies
    # The variance is itself estimated, from as many numbers as there are conversations.
    return size * float(ndtri(0.975) / stdtrit(conversations - 1, 0.975)) ** 2
