"""Ratings on the 400-point scale, with 95% intervals."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tiltyard.arena.bradley_terry import GroupFit, fit_group
from tiltyard.arena.covariance import Floats, StoredCovariance, as_arrays
from tiltyard.arena.judge_prior import fit_with_judge
from tiltyard.arena.tally import Tally
from tiltyard.errors import InputError

CENTRE = 1114.0
POINTS = 400 / math.log(10)  # in one natural unit
PRIOR_SD = 400.0

_Z95 = 1.959964
_WELL_MEASURED = 12.5  # the information in 50 even battles


@dataclass(frozen=True)
class Rating:
    name: str
    rating: float
    low: float
    high: float
    num_battles: int  # ties included
    num_wins: int  # outright wins
    group: int  # 0 is the largest set of models that battles connect; ratings compare only within a group


@dataclass(frozen=True, eq=False)
class Ratings:
    by_name: dict[str, Rating]  # by group, then best first
    _fits: Sequence[GroupFit | StoredCovariance] = field(repr=False)
    _positions: dict[str, int] = field(repr=False)  # within the group's fit

    def difference_errors(self, names: Sequence[str]) -> Floats:
        """The standard error of the gap between each two models: infinite where no battles connect them.

        Two models' intervals cannot give this, since their errors are correlated.
        """
        groups = defaultdict(list)
        for index, name in enumerate(names):
            if name in self.by_name:
                groups[self.by_name[name].group].append(index)
        errors = np.full((len(names), len(names)), np.inf)
        for group, members in groups.items():
            variances = self._fits[group].difference_variances([self._positions[names[index]] for index in members])
            errors[np.ix_(members, members)] = POINTS * np.sqrt(variances)
        return errors

    def led_by(self, names: Collection[str]) -> "Ratings":
        """With the group that has the most of these models as group 0."""
        members = Counter(self.by_name[name].group for name in names if name in self.by_name)
        if not (lead := min(members, key=lambda group: (-members[group], group), default=0)):
            return self
        order = [lead, *(group for group in range(len(self._fits)) if group != lead)]
        numbers = {group: number for number, group in enumerate(order)}
        moved = (replace(each, group=numbers[each.group]) for each in self.by_name.values())
        by_name = {each.name: each for each in sorted(moved, key=lambda each: each.group)}
        return Ratings(by_name, [self._fits[group] for group in order], self._positions)

    def to_bytes(self, ready: Collection[str] = ()) -> bytes:
        """In NumPy's format. The errors among the models in `ready` are stored too, so that they need no solve."""
        fits = [each for each in self._fits if isinstance(each, GroupFit)]
        starts = np.cumsum([0, *(len(each.strengths) for each in fits)])
        positions = {name: starts[each.group] + self._positions[name] for name, each in self.by_name.items()}
        ready = sorted(positions.keys() & ready, key=positions.__getitem__)
        arrays = dict(
            as_arrays([each.sandwich for each in fits]),
            names=np.array(list(self.by_name), str),
            points=np.array([(each.rating, each.low, each.high) for each in self.by_name.values()]),
            counts=np.array([(each.num_battles, each.num_wins, each.group) for each in self.by_name.values()]),
            positions=np.array(list(positions.values())),
            ready=np.array([positions[name] for name in ready]),
            ready_variances=(self.difference_errors(ready) / POINTS) ** 2,
        )
        np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Ratings":
        arrays = np.load(io.BytesIO(content))
        names, points, counts, positions = (arrays[key].tolist() for key in ("names", "points", "counts", "positions"))
        by_name = {name: Rating(name, *own, *more) for name, own, more in zip(names, points, counts, strict=True)}
        groups = [StoredCovariance(arrays)] * len({each.group for each in by_name.values()})
        return cls(by_name, groups, dict(zip(names, positions, strict=True)))


def fit(tally: Tally, *, previous: Mapping[str, float] | None = None, prior_sd: float | None = PRIOR_SD) -> Ratings:
    """Rate every model that has a battle.

    `previous` holds the last ratings of the same kind of vote, and keeps the scale where it was.
    `prior_sd` is the spread of ratings, in points, that is expected before any vote. None switches the prior off.
    """
    if prior_sd is not None and not prior_sd > 0:
        raise InputError(f"The prior's standard deviation must be above 0, not {prior_sd}.")
    precision = 0.0 if prior_sd is None else (POINTS / prior_sd) ** 2
    return _on_the_scale(tally, lambda group: fit_group(group, precision), previous)


def fit_combined(
    people: Tally, judge: Tally, *, untaught: Tally | None = None, previous: Mapping[str, float] | None = None
) -> Ratings:
    """People's ratings, with the judge's as a prior that counts for as much as it has been seen to predict them.

    If the judge has trained on some of people's votes, `untaught` has the rest.
    """
    precision = (POINTS / PRIOR_SD) ** 2

    def fit_of(group: Tally) -> GroupFit:
        by_people, vouching, by_judge = (
            tally.among(np.isin(tally.names, group.names)) for tally in (people, untaught or people, judge)
        )
        return fit_with_judge(group, by_people, vouching, next(iter(_connected_groups(by_judge)), None), precision)

    return _on_the_scale(Tally.from_counts([*people.counts(), *judge.counts()]), fit_of, previous)


def _on_the_scale(tally: Tally, fit_of: Callable[[Tally], GroupFit], previous: Mapping[str, float] | None) -> Ratings:
    by_name, fits, positions = {}, [], {}
    for number, group in enumerate(_connected_groups(tally)):
        fitted, cast = fit_of(group), group.weighted(1)
        # Well-measured models share the centre equally. The others would only lend it their noise.
        weights = np.minimum(fitted.information / _WELL_MEASURED, 1) ** 2
        points = POINTS * (fitted.strengths - np.average(fitted.strengths, weights=weights))
        points += _level(group.names, points, fitted.information, previous or {})
        margins = _Z95 * POINTS * np.sqrt(fitted.variances(weights))
        battles = cast.per_model(cast.battles, cast.battles).round()
        wins = cast.per_model(cast.first_wins, cast.second_wins).round()
        for index in np.argsort(-points, kind="stable").tolist():
            name, rating, margin = group.names[index], float(points[index]), float(margins[index])
            by_name[name] = Rating(
                name, rating, rating - margin, rating + margin, int(battles[index]), int(wins[index]), number
            )
            positions[name] = index
        fits.append(fitted)
    return Ratings(by_name, fits, positions)


def _connected_groups(tally: Tally) -> list[Tally]:
    """Most models first, then most battles."""
    if not tally.names:
        return []
    graph = sparse.csr_array((tally.battles, (tally.first, tally.second)), shape=(len(tally.names),) * 2)
    count, labels = connected_components(graph, directed=False)
    groups = [tally.among(labels == label) for label in range(count)]
    return sorted(groups, key=lambda group: (-len(group.names), -group.battles.sum(), group.names[0]))


def _level(names: Sequence[str], points: Floats, information: Floats, previous: Mapping[str, float]) -> float:
    """Where the group's centre goes: the shift that leaves the median model, weighted by evidence, where it was.

    A mean would follow a newcomer whose last rating was a guess from three battles.
    """
    known = [index for index, name in enumerate(names) if name in previous]
    if not known:
        return CENTRE
    shifts = np.array([previous[names[index]] for index in known]) - points[known]
    # Taking both sides of the middle splits an even vote, which would otherwise push the scale one way at every fit.
    return float(np.quantile(shifts, [0.499, 0.501], weights=information[known], method="inverted_cdf").mean())
