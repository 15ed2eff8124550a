"""Monte Carlo errors and convergence diagnostics of draws with axes (chain, draw, element)."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ppmle.arrays import Array, Vector

# The chance that noise alone passes for a difference anywhere in a table: three sigma.
_FALSE_ALARM = 2 * ndtr(-3.0)


def critical_multiple(count: int) -> float:
    """How many Monte Carlo errors the largest of so many figures can be off by chance."""
    return float(-ndtri(_FALSE_ALARM / (2 * max(count, 1))))


def mcse(draws: Array, method: str = "mean", **options: Any) -> Vector:
    return _statistic("mcse", draws, method=method, **options)


def ess(draws: Array, method: str = "bulk", **options: Any) -> Vector:
    return _statistic("ess", draws, method=method, **options)


def r_hat(draws: Array) -> Vector:
    if draws.shape[0] == 1:
        # ArviZ wants two chains, and the halves of one can at least show a drift.
        half = draws.shape[1] // 2
        draws = draws[0, : 2 * half].reshape(2, half, -1)
    return _statistic("rhat", draws)


def thinned(draws: Array, most: int) -> Array:
    """Evenly spaced draws from every chain."""
    kept = max(most // draws.shape[0], 8)
    return draws[:, :: -(-draws.shape[1] // kept)]


def _statistic(name: str, draws: Array, **options: Any) -> Vector:
    from arviz_stats.base import array_stats

    result = np.full(draws.shape[-1], np.nan)
    usable = np.isfinite(draws).all(axis=(0, 1))
    usable[usable] = (spread := np.ptp(draws[..., usable], axis=(0, 1))) > 0
    if usable.any():
        # ArviZ takes a range under 1e-15 for a constant, whatever the units.
        unit = spread[spread > 0]
        with np.errstate(all="ignore"):
            found = getattr(array_stats, name)(
                np.moveaxis(draws[..., usable] / unit, -1, 0), **options
            )
        result[usable] = found * unit if name == "mcse" else found
    return result
