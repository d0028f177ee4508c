"""A 95% interval for a share of replies, some of which answer the same conversation."""

from collections.abc import Mapping

from scipy.special import betaincinv, ndtri, stdtrit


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
