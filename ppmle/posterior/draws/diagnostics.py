"""Monte Carlo errors and convergence diagnostics of draws with axes (chain, draw, element)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from ppmle.arrays import Array, Vector
from ppmle.model.layout import Layout
from ppmle.posterior.draws.reading import draws_of, group_of, sample_dataset
from ppmle.text.wording import counted, listing

# The limits that ArviZ recommends. Past either there is a warning.
_HIGH_R_HAT = 1.01
_LOW_ESS = 400
# Past any of these the draws show nothing, so there is no verdict.
_FAILED_R_HAT = 1.1
_FAILED_ESS = 50
_FAILED_DIVERGENT_SHARE = 0.1
# The chance that noise alone passes for a difference anywhere in a table: three sigma.
_FALSE_ALARM = 2 * ndtr(-3.0)


class Doubt(NamedTuple):
    """A comparison's warning. A fatal one withholds the verdict."""

    message: str
    is_fatal: bool = False


def sampler_doubts(tree: xr.DataTree, diagnostics: pd.DataFrame) -> list[Doubt]:
    """``diagnostics`` has ``r_hat``, ``ess`` and ``sd`` for each sampled element."""
    doubts = []
    diverging = np.asarray(group_of(tree, "sample_stats").get("diverging", []), dtype=bool)
    if count := int(diverging.sum()):
        message = (
            f"The sampler had {counted(count, 'divergence')} in {diverging.size:,} draws, so it "
            "may have missed part of the posterior. Raise target_accept, or reparameterise."
        )
        doubts.append(Doubt(message, count > _FAILED_DIVERGENT_SHARE * diverging.size))
    r_hat, ess = diagnostics["r_hat"], diagnostics["ess"]
    if len(high := r_hat[r_hat > _HIGH_R_HAT].sort_values(ascending=False, kind="stable")):
        message = (
            f"R-hat is above {_HIGH_R_HAT} for {listing(high.index, 4)} (up to "
            f"{high.iloc[0]:.3f}): the chains do not agree. Run them longer, or reparameterise."
        )
        doubts.append(Doubt(message, high.iloc[0] > _FAILED_R_HAT))
    if len(low := ess[ess < _LOW_ESS].sort_values(kind="stable")):
        message = (
            f"The effective sample size is under {_LOW_ESS} for {listing(low.index, 4)} (down to "
            f"{low.iloc[0]:.0f}), too few for reliable means and intervals. Take more draws."
        )
        doubts.append(Doubt(message, low.iloc[0] < _FAILED_ESS))
    if not (diagnostics["sd"] > 0).any():
        doubts.append(Doubt("All the draws are the same: the sampler never moved.", True))
    return doubts


def posterior_summary(draws: Array, ci_prob: float, most_checked: int = 2000) -> dict[str, Vector]:
    """The mean, standard deviation, equal-tailed interval and diagnostics of each element.

    Diagnostics are slow, so of very many elements only evenly spaced ones get them.
    """
    tail = (1 - ci_prob) / 2
    with np.errstate(invalid="ignore"):
        lower, upper = np.quantile(draws, [tail, 1 - tail], axis=(0, 1))
        mean, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1), ddof=1)
    r_hat, ess = np.full((2, mean.size), np.nan)
    draws = draws[..., checked := slice(None, None, max(-(-mean.size // most_checked), 1))]
    bulk = _statistic("ess", draws, method="bulk")
    tails = _statistic("ess", draws, method="tail", prob=0.05)
    if draws.shape[0] == 1:
        # R-hat needs two chains, and the halves of one can at least show a drift.
        half = draws.shape[1] // 2
        draws = draws[0, : 2 * half].reshape(2, half, -1)
    r_hat[checked], ess[checked] = _statistic("rhat", draws), np.fmin(bulk, tails)
    return {
        "mean": mean,
        "sd": sd,
        "post_lower": lower,
        "post_upper": upper,
        "r_hat": r_hat,
        "ess": ess,
    }


def summary_of_all(tree: xr.DataTree, names: Sequence[str]) -> pd.DataFrame:
    """That of each element of those of these variables that the posterior has."""
    posterior = sample_dataset(tree)
    kept = posterior[[name for name in names if name in posterior]]
    layout = Layout.of_dataset(kept.isel(chain=0, draw=0, drop=True))
    draws = draws_of(posterior, layout) if layout.fields else np.zeros((1, 2, 0))
    return pd.DataFrame(posterior_summary(draws, 0.95), layout.labels)


def critical_multiple(count: int) -> float:
    """How many Monte Carlo errors the largest of so many figures can be off by chance."""
    return float(-ndtri(_FALSE_ALARM / (2 * max(count, 1))))


def mcse(draws: Array, method: str = "mean", **options: str | float) -> Vector:
    return _statistic("mcse", draws, method=method, **options)


def thinned(draws: Array, most: int) -> Array:
    """Evenly spaced draws from every chain."""
    kept = max(most // draws.shape[0], 8)
    return draws[:, :: -(-draws.shape[1] // kept)]


def _statistic(name: str, draws: Array, **options: str | float) -> Vector:
    """ArviZ's statistic of this name for each element; NaN if it is constant or not finite."""
    from arviz_stats.base import array_stats

    result = np.full(draws.shape[-1], np.nan)
    usable = np.isfinite(draws).all(axis=(0, 1))
    usable[usable] = (spread := np.ptp(draws[..., usable], axis=(0, 1))) > 0
    if usable.any():
        # ArviZ takes a range under 1e-15 for a constant, whatever the units.
        unit = spread[spread > 0]
        with np.errstate(all="ignore"):
            elements = np.moveaxis(draws[..., usable] / unit, -1, 0)
            found = getattr(array_stats, name)(elements, **options)
        result[usable] = found * unit if name == "mcse" else found
    return result
