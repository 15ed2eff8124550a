"""Checks of all the parameters at once: the draws' deviance, and ArviZ's power-scaling."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from ppmle.arrays import Array, Matrix, Vector
from ppmle.posterior.draws import montecarlo
from ppmle.posterior.draws.reading import SAMPLE_DIMS
from ppmle.posterior.priors.baseline import Baseline
from ppmle.posterior.result import JointCheck
from ppmle.text.numbers import percent
from ppmle.tolerances import ROUNDING_LOGLIK

CONFLICT = "potential prior-data conflict"
_STRONG_PRIOR = "potential strong prior / weak likelihood"
# ArviZ's own powers and threshold.
_POWERS = (0.99, 1.01)
_SENSITIVE = 0.05
# A mean deviance matters when it is off by this many standard deviations of its reference.
_MATERIAL = 0.25
_FEWEST_DRAWS = 100


def joint_check(baseline: Baseline, loglik: Matrix, ci_prob: float) -> JointCheck | None:
    """``loglik`` has a row of draws for each chain."""
    solution = baseline.solution
    deviance = 2 * (solution.loglik - loglik)
    if solution.is_unbounded or not np.isfinite(deviance).all():
        return None
    df = baseline.problem.space.size - (0 if solution.is_identified else solution.flat.shape[1])
    mean, [error] = float(deviance.mean()), montecarlo.mcse(deviance[..., None])
    coverage = float(np.mean(deviance <= chdtri(df, 1 - ci_prob)))
    differs = abs(mean - df) > max(
        montecarlo.critical_multiple(1) * error, _MATERIAL * np.sqrt(2 * df)
    )
    message = (
        f"Jointly, the draws' deviance averages {mean:.2f} ± {error:.2f} above its minimum, "
        f"{'against' if differs else 'in line with'} the {df} of a chi-squared reference; "
        f"{coverage:.0%} of them lie in the {percent(ci_prob)} likelihood region."
    )
    if not solution.is_regular and solution.is_identified:
        message += " The reference is only a rough guide, since the maximum is not a regular one."
    return JointCheck(mean, float(error), df, coverage, bool(differs), message)


def power_scaling(
    draws: Array, labels: Sequence[str], loglik: Matrix, logprior: Matrix
) -> pd.DataFrame:
    """How far each element's posterior moves as the prior, or the likelihood, is strengthened."""
    if loglik.size < _FEWEST_DRAWS or not np.isfinite(loglik + logprior).all():
        return pd.DataFrame()
    prior, likelihood = _sensitivity(draws, logprior), _sensitivity(draws, loglik)
    diagnosis = np.select(
        [~(prior >= _SENSITIVE), likelihood >= _SENSITIVE], ["", CONFLICT], _STRONG_PRIOR
    )
    return pd.DataFrame({"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}, labels)


def _sensitivity(draws: Array, log_density: Matrix) -> Vector:
    from arviz_stats.base import dataarray_stats

    result = np.full(draws.shape[-1], np.nan)
    with np.errstate(invalid="ignore"):
        varies = np.isfinite(draws).all(axis=(0, 1)) & (np.ptp(draws, axis=(0, 1)) > 0)
    if np.ptp(log_density) <= ROUNDING_LOGLIK or not varies.any():
        return np.where(varies, 0.0, np.nan)
    # Power-scaling weights each draw by a power of one density, whichever it is called.
    density = xr.DataArray(log_density - log_density.mean(), dims=SAMPLE_DIMS)
    elements = xr.DataArray(draws[..., varies], dims=(*SAMPLE_DIMS, "element"))
    dims = list(SAMPLE_DIMS)
    # ArviZ refuses to smooth the tails of a density that takes only a few values.
    with np.errstate(all="ignore"), suppress(ValueError):
        weights = [np.exp(dataarray_stats.power_scale_lw(density, p, dims)) for p in _POWERS]
        shares = [weight / weight.sum() for weight in weights]
        result[varies] = dataarray_stats.power_scale_sense(elements, *shares, *_POWERS, dims)
    return result
