"""Wilson's 95% interval for a share."""

import math
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)


def wilson_interval(share: float, count: int, z: float = Z_95) -> tuple[float, float]:
    """SciPy's takes whole successes only, and a tie is half of one."""
    pull = z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, centre - margin), min(1.0, centre + margin)
