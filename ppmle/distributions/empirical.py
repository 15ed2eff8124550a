"""The distribution that the data alone estimate, censored and truncated as they are."""

from typing import NamedTuple

import numpy as np

from ppmle.arrays import Indices, Vector
from ppmle.distributions.sample import Sample

_MOST_STEPS = 2000
_TOLERANCE = 1e-8


class Steps(NamedTuple):
    """A distribution function that is ``below[k]`` at ``at[k]``, having jumped or risen to it."""

    at: Vector
    below: Vector


def empirical(sample: Sample, is_discrete: bool) -> Steps:
    """Kaplan and Meier's estimate where it applies, and otherwise Turnbull's."""
    is_right_only = (sample.is_exact | np.isposinf(sample.upper)).all()
    if is_right_only and np.isinf(sample.ceiling).all():
        return _product_limit(sample, is_discrete)
    return _self_consistent(sample, is_discrete)


def _product_limit(sample: Sample, is_discrete: bool) -> Steps:
    exact, counts = sample.is_exact, sample.counts
    at, which = np.unique(sample.lower[exact], return_inverse=True)
    events = np.bincount(which, counts[exact], at.size)
    # A count that is at least k is known only to have outlasted k - 1.
    last = sample.lower - (is_discrete & ~exact)
    entry = np.searchsorted(at, sample.floor)
    at_risk = _covering(
        entry, np.maximum(entry, np.searchsorted(at, last, "right")), counts, at.size
    )
    return Steps(at, 1 - np.cumprod(1 - np.minimum(events / at_risk, 1)))


def _self_consistent(sample: Sample, is_discrete: bool) -> Steps:
    """The EM algorithm, on cells that are the distinct ends and the gaps between them."""
    ends = np.unique([sample.lower, sample.upper, sample.floor, sample.ceiling])
    lower = np.maximum(sample.lower, sample.floor)
    upper = np.minimum(sample.upper, sample.ceiling)
    first, stop = 2 * np.searchsorted(ends, lower), 2 * np.searchsorted(ends, upper) + 1
    # Neighbouring intervals of a continuous variable share an end, but no probability.
    first += (lower < upper) & (not is_discrete)
    window = 2 * np.searchsorted(ends, sample.floor), 2 * np.searchsorted(ends, sample.ceiling) + 1
    size, counts = 2 * ends.size - 1, sample.counts
    mass = np.minimum(_covering(first, stop, np.ones(counts.size), size), 1)
    mass /= mass.sum()
    for _ in range(_MOST_STEPS):
        total = np.r_[0, np.cumsum(mass)]
        seen = _covering(first, stop, counts / (total[stop] - total[first]), size)
        drawn = counts / (total[window[1]] - total[window[0]])
        previous, mass = mass, mass * (seen + drawn.sum() - _covering(*window, drawn, size))
        mass /= mass.sum()
        if np.abs(mass - previous).max() < _TOLERANCE:
            break
    below = np.cumsum(mass)[::2]
    is_shown = np.isfinite(ends) & (np.diff(below, prepend=0) > 1e-3 * counts.min() / counts.sum())
    return Steps(ends[is_shown], below[is_shown])


def _covering(first: Indices, stop: Indices, amounts: Vector, size: int) -> Vector:
    """For each position, the sum of the amounts whose ranges include it."""
    changes = np.bincount(first, amounts, size + 1) - np.bincount(stop, amounts, size + 1)
    return np.cumsum(changes)[:size]
