"""Importance weights: their smoothing, what they are worth, and draws made from them."""

from typing import NamedTuple

import numpy as np
from scipy.special import boxcox, softmax

from ppmle.arrays import Indices, Vector

HIGH_PARETO_K = 0.7  # Above this, the weights' tail is too heavy for their averages to converge.
# A point whose log weight is this far below the largest was drawn for some other posterior.
_IRRELEVANT = 30.0
_FEWEST_POINTS = 100  # Fewer have no tail to fit.
_LIGHT_TAIL = 0.3  # Smoothing a lighter tail would only spoil the evenness of the points.
_PRIOR_COUNT = 10  # The shape is drawn towards a half, as if by so many more points.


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
    """By Pareto-smoothed importance sampling (Vehtari et al. 2024).

    ArviZ gives the same, but importing its statistics takes longer than most posteriors do.
    """
    if not np.isfinite(top := log_weights.max(initial=-np.inf)):
        return Weights(np.zeros(log_weights.size), -np.inf, 0.0, np.inf)
    weights, pareto_k = np.exp(log_weights - top), np.inf
    log_total, count = top + np.log(weights.sum()), np.sum(log_weights > top - _IRRELEVANT)
    if count >= _FEWEST_POINTS:
        size = int(min(3 * np.sqrt(count), count / 5))
        largest = np.argpartition(weights, -size - 1)[-size - 1 :]
        below, tail = np.split(largest[np.argsort(weights[largest])], [1])
        pareto_k, scale = _pareto_fit(weights[tail] - weights[below])
        if pareto_k > _LIGHT_TAIL:
            survival = 1 - (np.arange(size) + 0.5) / size
            weights[tail] = np.minimum(weights[below] - scale * boxcox(survival, -pareto_k), 1.0)
    weights /= weights.sum()
    return Weights(weights, float(log_total), float(1 / (weights @ weights)), pareto_k)


def _pareto_fit(excesses: Vector) -> tuple[float, float]:
    """The shape and scale of a generalised Pareto, from sorted values (Zhang and Stephens 2009)."""
    count = excesses.size
    if not (quartile := excesses[int(count / 4 + 0.5) - 1]) > 0:
        return -np.inf, 0.0  # Equal weights have no tail at all.
    size = 30 + int(np.sqrt(count))
    grid = 1 / excesses[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-grid[:, None] * excesses).mean(axis=1)
    rate = grid @ softmax(count * (np.log(-grid / shapes) - shapes - 1))
    shape = np.log1p(-rate * excesses).mean()
    return float((count * shape + _PRIOR_COUNT / 2) / (count + _PRIOR_COUNT)), -shape / rate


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
