"""The covariance of a fit's strengths as sparse factors, and as arrays that can be stored.

Multiplied out, it takes 800 MB for 10,000 models. The factors take 24 bytes for each pair that has met, and one sparse
solve then gives the variance of any gap.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg

Floats = NDArray[np.float64]
Arrays = Mapping[str, NDArray[Any]]

_FEW_MODELS = 50


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The covariance is `bread @ meat @ bread`, where the bread is the inverse of the curvature."""

    curvature: sparse.csr_array
    meat: sparse.csr_array | Floats
    # These two make a second meat, with each voter's votes as one. Both are empty where no vote names its voter.
    unnamed_meat: sparse.csr_array
    voter_scores: sparse.csr_array

    @classmethod
    def without_voters(cls, curvature: sparse.csr_array, meat: sparse.csr_array | Floats) -> "Sandwich":
        return cls(curvature, meat, sparse.csr_array(meat.shape), sparse.csr_array((0, meat.shape[0])))

    @cached_property
    def meats(self) -> list[sparse.csr_array | Floats | LinearOperator]:
        """A few voters can agree by luck, so the larger of the two variances is used."""
        if not self.voter_scores.shape[0]:
            return [self.meat]
        # Left as a product: a conversation is shared by every model, so multiplied out it would be dense.
        by_voter = aslinearoperator(self.voter_scores.T) @ aslinearoperator(self.voter_scores)
        return [self.meat, aslinearoperator(self.unnamed_meat) + by_voter]

    def difference_variances(self, rows: Floats) -> Floats:
        """Between each two models, given their rows of the bread less any one row."""
        variances = np.zeros((len(rows),) * 2)
        for covariance in (rows @ (meat @ rows.T) for meat in self.meats):
            own = covariance.diagonal()
            variances = np.maximum(own[:, None] + own - covariance - covariance.T, variances)
        return variances


def solve(matrix: sparse.csr_array, vector: Floats, tolerance: float) -> Floats:
    """Conjugate gradients cost by the pair, not by the cube of the models, but lose to a direct solve on a few."""
    if len(vector) <= _FEW_MODELS:
        return np.linalg.solve(matrix.toarray(), vector)
    return cg(matrix, vector, rtol=tolerance, M=sparse.diags_array(1 / matrix.diagonal()))[0]


def as_arrays(groups: Sequence[Sandwich]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each factor of all the groups, along one diagonal. Of a symmetric factor, only the upper half."""
    for name in (each.name for each in fields(Sandwich) if groups):
        whole = sparse.block_diag([sparse.coo_array(getattr(group, name)) for group in groups], format="coo")
        kept = whole if name == "voter_scores" else sparse.triu(whole)
        yield f"{name}_values", kept.data
        yield f"{name}_places", np.array(kept.coords, np.min_scalar_type(max(kept.shape)))
        yield f"{name}_shape", np.array(kept.shape)


@dataclass(frozen=True, eq=False)
class StoredCovariance:
    """From `as_arrays`, and the variances among the models at the sorted positions `ready`, which need no solve."""

    arrays: Arrays

    def difference_variances(self, members: list[int]) -> Floats:
        if np.isin(members, ready := self.arrays["ready"]).all():
            places = np.searchsorted(ready, members)
            return self.arrays["ready_variances"][np.ix_(places, places)]
        sandwich = Sandwich(*(self._factor(each.name) for each in fields(Sandwich)))
        gaps = np.zeros((len(members), sandwich.curvature.shape[0]))
        gaps[np.arange(len(members)), members] = 1
        rows = [solve(sandwich.curvature, gap, 1e-10) for gap in gaps - gaps[0]]
        return sandwich.difference_variances(np.array(rows))

    def _factor(self, name: str) -> sparse.csr_array:
        values, places, shape = (self.arrays[f"{name}_{part}"] for part in ("values", "places", "shape"))
        kept = sparse.csr_array((values, tuple(places)), shape=tuple(shape))
        return kept if name == "voter_scores" else kept + sparse.triu(kept, 1).T
