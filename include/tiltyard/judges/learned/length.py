"""What length alone can say of a pair, which a learned judge must beat."""

import numpy as np

from tiltyard.judges.learned.features import LENGTH, Floats

_KNOTS = 9


def length_rows(winners: Floats, losers: Floats) -> Floats:
    """In characters, words and tokens: which is longer, by how much, and a curve that may peak at any length."""
    won, lost = winners[:, LENGTH], losers[:, LENGTH]
    gaps = won - lost
    columns = [np.sign(gaps), np.tanh(5 * gaps), 2 * gaps]
    for one, other in zip(won.T, lost.T, strict=True):
        knots = np.unique(np.quantile([one, other], np.linspace(0, 1, _KNOTS)))
        for step in np.tri(len(knots))[:-1]:
            columns.append(np.interp(one, knots, step) - np.interp(other, knots, step))
    return np.column_stack(columns).astype(np.float32)
