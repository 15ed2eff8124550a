"""Importance weights: their smoothing, what they are worth, and draws made from them."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ppmle.arrays import Indices, Vector

HIGH_PARETO_K = 0.7  # Above this, the weights' tail is too heavy for their averages to converge.
# A point whose log weight is this far below the largest was drawn for some other posterior.
_IRRELEVANT = 30.0
_FEWEST_POINTS = 100  # Fewer have no tail to fit.


class Weights(NamedTuple):
    """``values`` sum to 1, and ``log_total`` is the logarithm of the target's integral."""

    values: Vector
    log_total: float
    ess: float
    pareto_k: float

    def reach(self, ess: float) -> bool:
        return self.ess >= ess and self.pareto_k <= HIGH_PARETO_K


@np.errstate(all="ignore")
def smoothed(log_weights: Vector) -> Weights:
    """By Pareto-smoothed importance sampling (Vehtari et al. 2024)."""
    from arviz_stats.base import array_stats

    if not np.isfinite(top := log_weights.max(initial=-np.inf)):
        return Weights(np.zeros(log_weights.size), -np.inf, 0.0, np.inf)
    logs, relevant = log_weights - top, log_weights > top - _IRRELEVANT
    pareto_k = np.inf
    if relevant.sum() >= _FEWEST_POINTS:
        # ArviZ refuses a tail whose weights are all equal, which is as light as a tail can be.
        pareto_k, total = -np.inf, logsumexp(logs[relevant])
        with suppress(ValueError):
            # It takes the weights' reciprocals, as in cross-validation.
            normalised, pareto_k = array_stats.psislw(-logs[relevant])
            logs[relevant] = normalised + total
    log_total = float(logsumexp(log_weights))
    return Weights(softmax(logs), log_total, effective_size(logs), float(pareto_k))


def effective_size(log_weights: Vector) -> float:
    """How many equal weights would be as informative (Kish 1965)."""
    return float(1 / (softmax(log_weights) ** 2).sum())


def resampled(weights: Vector, count: int, rng: np.random.Generator) -> Indices:
    """Points in proportion to their weights, in random order but with repeats side by side.

    Autocorrelation then shows the repeats, so ArviZ's effective sample size allows for them.
    """
    steps = (np.arange(count) + rng.random()) / count
    picks = np.searchsorted(np.cumsum(weights) / weights.sum(), steps).clip(max=weights.size - 1)
    return picks[np.argsort(rng.permutation(weights.size)[picks], kind="stable")]
