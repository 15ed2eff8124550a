"""The nonparametric estimate of a distribution function, from censored or truncated data.

``scipy.stats.ecdf`` takes no weights, no truncation, and no censoring but on the right.
"""

from typing import NamedTuple

import numpy as np

from ppmle.arrays import Indices, Vector
from ppmle.distributions.sample import Sample

# The EM algorithm stops when no probability changes by more, which no plot or table would show.
_EM_TOLERANCE = 1e-8
_MOST_EM_STEPS = 2000
# EM only tends to zero mass. Below this share of one observation's, a cell counts as empty.
_EMPTY_SHARE = 1e-3


class EmpiricalCdf(NamedTuple):
    """A distribution function that is ``below[k]`` at ``at[k]``, having jumped or risen to it."""

    at: Vector
    below: Vector

    def __call__(self, x: Vector) -> Vector:
        return np.r_[0, self.below][np.searchsorted(self.at, x, "right")]


def empirical(sample: Sample, is_discrete: bool) -> EmpiricalCdf:
    """Kaplan and Meier's estimate where it applies, and otherwise Turnbull's."""
    is_right_only = (sample.is_exact | np.isposinf(sample.upper)).all()
    if is_right_only and np.isinf(sample.ceiling).all():
        return _kaplan_meier(sample, is_discrete)
    return _turnbull(sample, is_discrete)


def _kaplan_meier(sample: Sample, is_discrete: bool) -> EmpiricalCdf:
    exact, counts = sample.is_exact, sample.counts
    at, which = np.unique(sample.lower[exact], return_inverse=True)
    events = np.bincount(which, counts[exact], at.size)
    # A count that is at least k is known only to have outlasted k - 1.
    last = sample.lower - (is_discrete & ~exact)
    entry = np.searchsorted(at, sample.floor)
    leaving = np.maximum(entry, np.searchsorted(at, last, "right"))
    at_risk = _range_sums(entry, leaving, counts, at.size)
    return EmpiricalCdf(at, 1 - np.cumprod(1 - np.minimum(events / at_risk, 1)))


def _turnbull(sample: Sample, is_discrete: bool) -> EmpiricalCdf:
    """The EM algorithm, on cells that are the distinct ends and the gaps between them."""
    ends = np.unique([sample.lower, sample.upper, sample.floor, sample.ceiling])
    lower = np.maximum(sample.lower, sample.floor)
    upper = np.minimum(sample.upper, sample.ceiling)
    first, stop = 2 * np.searchsorted(ends, lower), 2 * np.searchsorted(ends, upper) + 1
    # Neighbouring intervals of a continuous variable share an end, but no probability.
    first += (lower < upper) & (not is_discrete)
    window = 2 * np.searchsorted(ends, sample.floor), 2 * np.searchsorted(ends, sample.ceiling) + 1
    size, counts = 2 * ends.size - 1, sample.counts
    mass = np.minimum(_range_sums(first, stop, np.ones(counts.size), size), 1)
    mass /= mass.sum()
    for _ in range(_MOST_EM_STEPS):
        total = np.r_[0, np.cumsum(mass)]
        seen = _range_sums(first, stop, counts / (total[stop] - total[first]), size)
        drawn = counts / (total[window[1]] - total[window[0]])
        previous, mass = mass, mass * (seen + drawn.sum() - _range_sums(*window, drawn, size))
        mass /= mass.sum()
        if np.abs(mass - previous).max() < _EM_TOLERANCE:
            break
    below = np.cumsum(mass)[::2]
    least_mass = _EMPTY_SHARE * counts.min() / counts.sum()
    is_shown = np.isfinite(ends) & (np.diff(below, prepend=0) > least_mass)
    return EmpiricalCdf(ends[is_shown], below[is_shown])


def _range_sums(first: Indices, stop: Indices, amounts: Vector, size: int) -> Vector:
    """For each position, the sum of the amounts whose ranges include it."""
    changes = np.bincount(first, amounts, size + 1) - np.bincount(stop, amounts, size + 1)
    return np.cumsum(changes)[:size]
