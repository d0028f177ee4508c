"""Ratings with length and markdown held equal, as LMArena has them. They inform, and decide nothing.

How the two replies differ in each is one more term of the Bradley-Terry fit. So the strengths say who would win if the
replies differed in none. A battle whose replies were not measured is left out: as one without a difference, it would
credit the model with its style.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain, count

import numpy as np

from tiltyard.arena.ratings import Ratings, fit
from tiltyard.arena.sequential import Gap
from tiltyard.arena.tally import Ballots, Tally, counts_of
from tiltyard.arena.voters import vote_weights, voters_of
from tiltyard.arena.wilson import Z_95
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.style import UNMEASURED, Style, StyleControlled

# The voter or the conversation, the left, the right, the winner, and the four of a `style_difference`.
StyledVote = tuple[str | None, str, str, Winner, *tuple[float, ...]]

_WIDEST_MARGIN = 300  # in points. A wider interval is more the prior's than the votes'
_LEAST_CLUSTERS = 10  # fewer say little of how much they differ
_NOT_APART = "the battles are too few, too one-sided or too alike in style to tell the model from its style"
_NOT_CONNECTED = "no battles with measured replies connect it to the other models"


def styled_tally(votes: Iterable[StyledVote]) -> Tally:
    """With the voters' caps."""
    models: dict[str, int] = defaultdict(count().__next__)
    voters: dict[str | None, int] = defaultdict(count().__next__, {None: -1})
    coded = (
        (voters[voter], models[left], models[right], *counts_of(winner), *style)
        for voter, left, right, winner, *style in votes
    )
    table = np.fromiter(chain.from_iterable(coded), float).reshape(-1, 6 + len(Style._fields))
    voter, left, right = table[:, :3].T.astype(np.int64)
    is_flipped = (left > right)[:, None]
    cast = np.where(is_flipped, table[:, [4, 3, 5]], table[:, 3:6])
    first, second, style = np.minimum(left, right), np.maximum(left, right), np.where(is_flipped, -1, 1) * table[:, 6:]
    tally = Tally(tuple(models), first, second, cast[:, 0], cast[:, 1], cast[:, 2], style=style)
    if not len(named := np.flatnonzero(voter >= 0)):
        return tally
    ballots = Ballots(voter[named], named, cast[named], np.ones(len(named)))
    return replace(tally, ballots=ballots).weighted(vote_weights(voter[named], first[named], second[named]))


def style_ratings(
    styled: Tally, plain: Ratings, *, live: Collection[str] = (), min_battles: int = 1
) -> dict[str, StyleControlled]:
    """For each model of `plain`, and on its scale: the median model keeps its rating."""
    rated = fit(styled, previous={name: each.rating for name, each in plain.by_name.items()}).led_by(live)
    found = dict.fromkeys(plain.by_name, UNMEASURED)
    leading: dict[int, int] = {}  # a plain group may fall apart here, and its parts cannot be compared
    for name, each in rated.by_name.items():
        if name not in found:  # its first vote was cast while the others were read
            continue
        if each.group != leading.setdefault(plain.by_name[name].group, each.group):
            cause = _NOT_CONNECTED
        elif each.num_battles < min_battles:
            cause = f"fewer than {min_battles} of its battles have measured replies"
        else:
            cause = _NOT_APART if each.high - each.rating > _WIDEST_MARGIN else ""
        found[name] = _shown(each.rating, each.low, each.high, each.num_battles, cause)
    return found


def style_gap(votes: Iterable[StyledVote], first: str) -> StyleControlled:
    """By which `first` leads, in battles with one other model. Like a duel's, its interval holds at every look."""
    if not (rated := fit(styled := styled_tally(votes))).by_name:
        return UNMEASURED
    own, other = sorted(rated.by_name.values(), key=lambda each: each.name != first)
    error = float(rated.difference_errors([own.name, other.name])[0, 1])
    gap = Gap.of_estimate(own.rating - other.rating, error)
    if voters_of(styled)[first] < _LEAST_CLUSTERS:
        cause = f"their battles with measured replies have fewer than {_LEAST_CLUSTERS} conversations or voters"
    else:
        cause = _NOT_APART if Z_95 * error > _WIDEST_MARGIN else ""
    return _shown(gap.gap, gap.low, gap.high, own.num_battles, cause)


def _shown(points: float, low: float, high: float, battles: int, cause: str) -> StyleControlled:
    if cause:
        return StyleControlled(battles=battles, cause=cause)
    return StyleControlled(points=round(points, 2), low=round(low, 2), high=round(high, 2), battles=battles)
