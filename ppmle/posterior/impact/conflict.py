"""Whether the data are surprising under a parameter's prior.

The measure is the chance that a draw from the prior lies beyond one from the neutral posterior
(Marshall and Spiegelhalter 2007). In a normal model that is the prior predictive tail.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, softmax

from ppmle.arrays import Mask, Vector
from ppmle.optimize.box import Box
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.priors.root_curve import extended

_FALSE_ALARMS = 0.05  # For the model as a whole, shared among its parameters.
_DRAWS, _MOST_CELLS = 20_000, 4e6
_FEWEST_IN_TAIL, _FEWEST_DRAWS = 20, 400
_SPACING = 0.35  # Of the normal scores at which a prior's quantiles are taken.
GRID = np.linspace(-7, 7, 281)  # The normal scores of the neutral posterior that are summed over.
# On its log or logit scale, a tail that falls as this power or slower is that of a prior which is
# level at the end of its range, like a half-normal at zero. Within a tail, the power holds to this.
_LEVEL_POWER, _SAME_POWER = 1.25, 1.35
_NEAR_PEAK = 0.3  # A prior does not rule out where its density is this share of its highest.
_SIDES: tuple[Literal["right"], Literal["left"]] = ("right", "left")


class Surprise(NamedTuple):
    """For each of the fit's parameters: the two-sided tail probability, NaN if it has none."""

    p: Vector

    @property
    def level(self) -> float:
        return _FALSE_ALARMS / max(np.isfinite(self.p).sum(), 1)

    @property
    def is_conflict(self) -> Mask:
        return self.p < self.level


def surprise(priors: Priors, neutral: Callable[[int], Vector | None]) -> Surprise:
    """``neutral`` gives an element's neutral quantiles at ``GRID``, by its place in the space."""
    space, p = priors.problem.space, np.full(priors.problem.space.layout.size, np.nan)
    for name, where in space.layout.slices.items():
        size = where.stop - where.start
        drawn = priors.declared.draws(name, int(min(_DRAWS, _MOST_CELLS / max(size, 1))))
        if drawn is None or len(drawn) < _FEWEST_DRAWS:
            continue
        ends = [np.broadcast_to(np.ravel(end), size) for end in priors.declared.limits(name)]
        for k, column in enumerate(drawn.T):
            if (quantiles := neutral(where.start + k)) is not None:
                support = Box(ends[0][k : k + 1], ends[1][k : k + 1])
                p[where.start + k] = _tail_probability(column, support, quantiles)
    return Surprise(p[priors.baseline.positions])


@np.errstate(all="ignore")
def _tail_probability(drawn: Vector, support: Box, quantiles: Vector) -> float:
    if (drawn == np.round(drawn)).all():
        return _of_whole_numbers(drawn, quantiles)
    reach = -ndtri(_FEWEST_IN_TAIL / drawn.size)
    scores = np.linspace(-reach, reach, 1 + 2 * int(reach / _SPACING))
    nodes = support.unconstrain(np.quantile(drawn[~np.isnan(drawn)], ndtr(scores))[:, None])[:, 0]
    is_usable = np.isfinite(nodes) & (np.diff(nodes, prepend=-np.inf) > 0)
    if is_usable.sum() < 3:
        return np.nan
    nodes, scores = nodes[is_usable], scores[is_usable]
    u = support.unconstrain(support.clip(quantiles[:, None]))[:, 0]
    # The outermost nodes are noisy, so a longer stretch gives the slope beyond them.
    steady = np.unique(np.r_[0, 2 : nodes.size - 2, nodes.size - 1])
    there = np.where(np.isfinite(u), extended(u, nodes[steady], scores[steady]), u)
    tails = [ndtr(there), ndtr(-there)]
    if support.bounded[0]:
        density = np.diff(ndtr(scores)) / np.diff(nodes)
        near = (
            np.interp(u, (nodes[1:] + nodes[:-1]) / 2, density, 0, 0) > _NEAR_PEAK * density.max()
        )
        for k, sense in enumerate((1, -1)):
            is_level = _is_level(sense * nodes[::sense], sense * scores[::sense])
            is_allowed = np.isfinite(u) & (near | is_level)
            tails[k] = np.where(is_allowed, np.maximum(tails[k], 0.5), tails[k])
    return float(min(2 * min(tail @ softmax(-(GRID**2) / 2) for tail in tails), 1.0))


def _is_level(nodes: Vector, scores: Vector) -> bool:
    """Whether the lower tail is that of a density which does not vanish at the range's end.

    Data near zero are no surprise to ``HalfNormal(100)``, though few of its draws are as small.
    """
    if scores[0] > -2:
        return True  # Its draws underflow, so much of it lies at the very end.
    stops = np.array([scores[0], (scores[0] - 1) / 2, -1.0])
    outer, inner = np.diff(log_ndtr(stops)) / np.diff(np.interp(stops, scores, nodes))
    return bool(inner < _LEVEL_POWER and outer < _SAME_POWER * inner)


def _of_whole_numbers(drawn: Vector, quantiles: Vector) -> float:
    ordered, values, weights = np.sort(drawn), np.round(quantiles), softmax(-(GRID**2) / 2)
    # Each count includes the value itself, and one more for what the draws cannot resolve.
    at_most, below = (np.searchsorted(ordered, values, side) for side in _SIDES)
    tails = (1 + at_most) @ weights, (1 + drawn.size - below) @ weights
    is_even = np.ptp(counts := np.unique(drawn, return_counts=True)[1]) < 10 * np.sqrt(counts.max())
    return 1.0 if is_even else float(min(2 * min(tails) / drawn.size, 1.0))


def from_effect(shift: float, width: float) -> float:
    """The same from a prior's effect on its own parameter, for one that cannot be drawn from.

    It is exact in a normal model, and needs a prior that adds a good part of the precision.
    """
    return float(2 * ndtr(-abs(shift) / np.sqrt(1 - width**2))) if width < 0.9 else np.nan
