"""Starting values from a sample's moments and quantiles, so that they follow its units.

A family's function gives a start for every parameter of all its parameterisations. Where the
meaning of the parameters is unknown, ``likeliest`` tries what they commonly mean.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ppmle.arrays import Array, Vector

type Start = dict[str, Any]

_MOST_POINTS = 2000  # A start that tries each observation tries at most this many quantiles.
_LEAST_SHARE = 1e-12  # Keeps a start's share of the variance off 0, which is a scale's bound.
# Keeps the start of kappa off 0 for angles that are spread evenly round the circle.
_LEAST_RESULTANT = 0.01
# The gaps to try between the data and the ends of a support, in standard deviations.
_MARGINS = np.geomspace(1e-3, 2, 40)
_MOST_TRIALS = 3000  # A grid of up to this many points is tried whole.
_BATCH = 400  # Of a larger grid, random points are tried in batches of this size.
# The best so many of them are then improved, each by so many sweeps of coordinate ascent.
_ASCENTS = 10
_SWEEPS = 3


@dataclass(frozen=True, eq=False)
class Moments:
    """Summaries of weighted values. Every spread is positive, even for equal values."""

    values: Vector
    weights: Vector

    @cached_property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @cached_property
    def sd(self) -> float:
        variance = np.average((self.values - self.mean) ** 2, weights=self.weights)
        return float(np.sqrt(variance)) or abs(self.mean) or 1.0

    @cached_property
    def skew(self) -> float:
        return float(np.average(((self.values - self.mean) / self.sd) ** 3, weights=self.weights))

    @cached_property
    def median(self) -> float:
        return float(self.quantile(0.5))

    @cached_property
    def half_iqr(self) -> float:
        return float(self.quantile(0.75) - self.quantile(0.25)) / 2 or self.sd

    @property
    def low(self) -> float:
        return float(self.values.min())

    @property
    def high(self) -> float:
        return float(self.values.max())

    @cached_property
    def positive(self) -> "Moments":
        return self.where(self.values > 0)

    @cached_property
    def logs(self) -> "Moments":
        return self.positive.transformed(np.log)

    def quantile(self, p: float | Vector) -> Any:
        return np.quantile(self.values, p, weights=self.weights, method="inverted_cdf")

    def thinned(self, size: int) -> Vector:
        """Evenly spaced quantiles, ends included, that stand for the whole sample."""
        if self.values.size <= size and np.ptp(self.weights) == 0:
            return np.sort(self.values)
        return self.quantile(np.linspace(0, 1, size))

    def where(self, kept: Array) -> "Moments":
        if not kept.any():
            return Moments(np.array([0.5]), np.ones(1))
        return Moments(self.values[kept], self.weights[kept])

    def transformed(self, function: Callable[[Vector], Vector]) -> "Moments":
        return Moments(function(self.values), self.weights)


def likeliest(loglik: Callable[..., float], choices: Mapping[str, Sequence[float]]) -> Start:
    """The likeliest of many points, from the values to try for each parameter."""
    options = list(choices.values())

    @cache
    def objective(point: tuple[float, ...]) -> float:
        value = loglik(*point)
        return value if np.isfinite(value) else -np.inf

    def coordinate_ascent(best: tuple[float, ...]) -> tuple[float, ...]:
        for j in list(range(len(options))) * _SWEEPS:
            best = max([best, *((*best[:j], v, *best[j + 1 :]) for v in options[j])], key=objective)
        return best

    if prod(map(len, options)) <= _MOST_TRIALS:
        best = max(product(*options), key=objective)
        return dict(zip(choices, best, strict=True))
    rng = np.random.default_rng(0)
    tried: list[tuple[float, ...]] = []
    while len(tried) < _MOST_TRIALS and sum(objective(p) > -np.inf for p in tried) < _ASCENTS:
        tried += zip(*(rng.choice(o, _BATCH) for o in options), strict=True)
    best = max(map(coordinate_ascent, sorted(tried, key=objective)[-_ASCENTS:]), key=objective)
    return dict(zip(choices, best, strict=True))


def trial_values(m: Moments) -> list[float]:
    """Shapes, locations, scales, rates and the ends of a support."""
    shapes = [1.0, 0.3, 3.0]
    locations = [m.median, m.logs.mean, m.low - m.half_iqr / 2, m.high + m.half_iqr / 2]
    scales = [m.half_iqr, m.sd, m.sd**2, m.logs.sd, 0.9 * m.positive.low]
    rates = [1 / m.sd, m.sd**-2]
    return list(dict.fromkeys([*shapes, *locations, *scales, *rates]))


def mean_only(m: Moments) -> Start:
    mean = m.mean if m.mean > 0 else 0.5
    return {"mu": mean, "scale": mean, "lam": 1 / mean}


def even_odds(m: Moments) -> Start:
    return {"p": 0.5, "logit_p": 0.0, "alpha": 1.0, "beta": 1.0}


def categorical(m: Moments) -> Start:
    counts = np.bincount(m.values.astype(int), m.weights) + 0.5
    return {"p": counts / counts.sum()}


def normal(m: Moments) -> Start:
    return {"mu": m.mean, "sigma": m.sd, "tau": m.sd**-2}


def truncated_normal(m: Moments) -> Start:
    return normal(m) | uniform(m)


def log_normal(m: Moments) -> Start:
    return normal(m.logs)


def logit_normal(m: Moments) -> Start:
    return normal(_in_unit_interval(m).transformed(lambda x: np.log(x / (1 - x))))


def half_normal(m: Moments) -> Start:
    sigma = np.hypot(m.mean, m.sd)
    return {"sigma": sigma, "tau": sigma**-2}


def student(m: Moments) -> Start:
    sigma = 1.3 * m.half_iqr
    return {"nu": 4.0, "a": 2.0, "b": 2.0, "mu": m.median, "sigma": sigma, "lam": sigma**-2}


def half_student(m: Moments) -> Start:
    sigma = 1.3 * m.positive.median
    return {"nu": 4.0, "sigma": sigma, "lam": sigma**-2}


def laplace(m: Moments) -> Start:
    return {"mu": m.median, "b": m.transformed(lambda x: np.abs(x - m.median)).mean or m.sd}


def asymmetric_laplace(m: Moments) -> Start:
    """The mode is at an observation, and given the mode the rest has a closed form."""
    x = m.thinned(_MOST_POINTS)
    below = np.arange(1, x.size + 1) * (x - x[0]) - np.cumsum(x - x[0])
    above = below + np.sum(x - x[0]) - x.size * (x - x[0])
    usable = np.flatnonzero((x > x[0]) & (x < x[-1]) & (below > 0) & (above > 0))
    if not usable.size:
        return {"kappa": 1.0, "q": 0.5, "mu": m.median, "b": 1 / m.sd}
    best = usable[np.argmin(np.sqrt(below[usable]) + np.sqrt(above[usable]))]
    kappa = (below[best] / above[best]) ** 0.25
    rate = x.size / (kappa * above[best] + below[best] / kappa)
    return {"kappa": kappa, "q": kappa**2 / (1 + kappa**2), "mu": x[best], "b": rate}


def skew_normal(m: Moments) -> Start:
    # No skew is a stationary point, and the family's skew stays below 1.
    ratio = (2 * np.clip(abs(m.skew), 0.02, 0.9) / (4 - np.pi)) ** (1 / 3)
    shift = np.copysign(ratio / np.hypot(1, ratio), m.skew)
    delta, sigma = shift * np.sqrt(np.pi / 2), m.sd * np.hypot(1, ratio)
    alpha = delta / np.sqrt(1 - delta**2)
    return {"alpha": alpha, "mu": m.mean - sigma * shift, "sigma": sigma, "tau": sigma**-2}


def ex_gaussian(m: Moments) -> Start:
    nu = m.sd * np.clip(np.cbrt(m.skew / 2), 0.3, 0.9)
    return {"mu": m.mean - nu, "sigma": np.sqrt(m.sd**2 - nu**2), "nu": nu}


def gumbel(m: Moments) -> Start:
    # The left tail is so thin that the smallest value must stay within a few scales.
    scale = max(0.78 * m.sd, (m.mean - m.low) / 4)
    return {"mu": m.mean - np.euler_gamma * scale, "beta": scale, "sigma": scale}


def gamma(m: Moments) -> Start:
    mean = m.positive.mean
    gap = np.log(mean) - m.logs.mean
    # The usual closed-form approximation to the MLE of the shape.
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap) if gap > 0 else 1.0
    return {"alpha": shape, "beta": shape / mean, "mu": mean, "sigma": mean / np.sqrt(shape)}


def inverse_gamma(m: Moments) -> Start:
    return gamma(m.positive.transformed(np.reciprocal)) | {"mu": m.positive.mean, "sigma": m.sd}


def weibull(m: Moments) -> Start:
    # The logarithms follow a Gumbel distribution, whose scale is √6 / π = 0.78 of its sd.
    spread = max(0.78 * m.logs.sd, (m.logs.high - m.logs.mean) / 5)
    return {"alpha": 1 / spread, "beta": np.exp(m.logs.mean + np.euler_gamma * spread)}


def wald(m: Moments) -> Start:
    mean = m.positive.mean
    gap = m.positive.transformed(np.reciprocal).mean - 1 / mean
    lam = 1 / gap if gap > 0 else mean
    return {"mu": mean, "lam": lam, "phi": lam / mean, "alpha": min(0.0, m.low - m.half_iqr)}


def rice(m: Moments) -> Start:
    squares = m.transformed(np.square)
    share = np.sqrt(np.clip(1 - (squares.sd / squares.mean) ** 2, 0.05, 1 - _LEAST_SHARE))
    nu, sigma = np.sqrt(share * squares.mean), np.sqrt((1 - share) * squares.mean / 2)
    return {"nu": nu, "sigma": sigma, "b": nu / sigma}


def pareto(m: Moments) -> Start:
    least = 0.99 * m.positive.low
    return {"alpha": 1 / (m.logs.mean - np.log(least)), "m": least}


def beta(m: Moments) -> Start:
    inner = _in_unit_interval(m)
    mu = inner.mean
    nu = max(mu * (1 - mu) / inner.sd**2 - 1, 0.1)
    sigma = np.sqrt(mu * (1 - mu) / (nu + 1))
    return {"alpha": mu * nu, "beta": (1 - mu) * nu, "mu": mu, "nu": nu, "sigma": sigma}


def kumaraswamy(m: Moments) -> Start:
    a = min(weibull(_in_unit_interval(m))["alpha"], 20.0)
    return {"a": a, "b": -1 / _in_unit_interval(m).transformed(lambda x: np.log1p(-(x**a))).mean}


def von_mises(m: Moments) -> Start:
    mu = np.arctan2(m.transformed(np.sin).mean, m.transformed(np.cos).mean)
    spread = m.transformed(lambda x: 2 * np.sin((x - mu) / 2) ** 2).mean or 0.5
    return {"mu": mu, "kappa": max(1 - spread, _LEAST_RESULTANT) / (spread * (2 - spread))}


def uniform(m: Moments) -> Start:
    return {"lower": m.low - m.sd / 10, "upper": m.high + m.sd / 10}


def triangular(m: Moments) -> Start:
    """The likelihood can peak with its mode at any observation, so all of them are tried."""
    x = m.thinned(_MOST_POINTS)
    margins = m.sd * _MARGINS[:, None]
    rising, falling = (_slope_loglik(gaps + margins) for gaps in (x - x[0], (x[-1] - x)[::-1]))
    loglik = rising[:, None] + falling[None, :, ::-1]
    loglik -= x.size * np.log(np.ptp(x) + margins[:, None] + margins[None])
    below, above, mode = np.unravel_index(np.argmax(loglik), loglik.shape)
    return {"lower": x[0] - margins[below, 0], "c": x[mode], "upper": x[-1] + margins[above, 0]}


def negative_binomial(m: Moments) -> Start:
    mu = m.mean or 0.5
    alpha = mu**2 / max(m.sd**2 - mu, 0.05 * mu)
    return {"mu": mu, "alpha": alpha, "n": alpha, "p": alpha / (alpha + mu)}


def discrete_weibull(m: Moments) -> Start:
    smooth = weibull(m.transformed(lambda x: x + 0.5))
    shape = min(smooth["alpha"], 15 / np.log(smooth["beta"] + 1))
    return {"q": np.exp(-(smooth["beta"] ** -shape)), "beta": shape}


def share_above_zero(m: Moments) -> Start:
    return {"psi": np.clip(m.transformed(np.sign).mean, 0.02, 0.98)}


def _in_unit_interval(m: Moments) -> Moments:
    return m.where((m.values > 0) & (m.values < 1))


def _slope_loglik(distances: Array) -> Array:
    """Σ log(d_i / d_k) over i ≤ k, for each k: one side of a triangle with its peak at k."""
    logs = np.log(distances)
    return np.cumsum(logs, axis=-1) - np.arange(1, logs.shape[-1] + 1) * logs
