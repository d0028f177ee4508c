"""Goes through a set of conversations without replacement, before any repeats."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray


class Schedule:
    """Which conversation a pair gets next: one that it has had least, and of those one that its models have."""

    def __init__(self, size: int) -> None:
        self._of_pair: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
        self._of_model: dict[str, NDArray[np.int64]] = defaultdict(lambda: np.zeros(size, np.int64))

    def note(self, model: str, rival: str, number: int, battles: int = 1) -> None:
        self._of_pair[model, rival][number] += battles
        self._of_model[model][number] += battles

    def take(self, one: str, other: str, most_repeats: float) -> int | None:
        met, uses = self._of_pair[one, other], self._of_model[one] + self._of_model[other]
        uses[list(met)] += (uses.max() + 1) * np.fromiter(met.values(), np.int64)
        if met[number := int(uses.argmin())] >= most_repeats:
            return None
        self.note(one, other, number)
        self.note(other, one, number)
        return number
