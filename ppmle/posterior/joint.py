"""Checks of all the parameters at once: deviance, label switching and power-scaling."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.optimize.solve import nearest_peak
from ppmle.posterior.draws.diagnostics import critical_multiple, mcse
from ppmle.posterior.draws.reading import SAMPLE_DIMS
from ppmle.posterior.priors.baseline import Baseline
from ppmle.posterior.result import JointCheck
from ppmle.text.numbers import percent
from ppmle.tolerances import ROUNDING_LOGLIK, TIED_LOGLIK

CONFLICT = "potential prior-data conflict"
_STRONG_PRIOR = "potential strong prior / weak likelihood"
# A mean deviance matters when it is off by this many standard deviations of its reference.
_MATERIAL = 0.25

# ArviZ's own powers, and its threshold for calling a posterior sensitive.
_POWERS = (0.99, 1.01)
_SENSITIVE = 0.05
_FEWEST_DRAWS = 100  # With fewer draws than this, power-scaling is too noisy to report.

# How many draws to search from for a mirror image of the MLE: in most models, and in a mixture.
_SEARCHES, _MIXTURE_SEARCHES = 6, 16
_APART = 0.2  # Maxima closer than this many standard errors are the same one.
# An element has switched if the two maxima differ by this share of its distance to the draw.
_SWITCHED_SHARE = 0.01
# A smaller share of draws that are too likely for their distance is only a heavy tail.
_LEAST_SUSPECTS = 0.01


def joint_check(baseline: Baseline, loglik: Matrix, ci_prob: float) -> JointCheck | None:
    """``loglik`` has a row of draws for each chain."""
    solution = baseline.solution
    deviance = 2 * (solution.loglik - loglik)
    if solution.is_unbounded or not np.isfinite(deviance).all():
        return None
    df = baseline.problem.space.size - solution.n_unidentified
    mean, [error] = float(deviance.mean()), mcse(deviance[..., None])
    coverage = float(np.mean(deviance <= chdtri(df, 1 - ci_prob)))
    differs = abs(mean - df) > max(critical_multiple(1) * error, _MATERIAL * np.sqrt(2 * df))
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


def switched_labels(baseline: Baseline, points: Matrix, loglik: Vector) -> Mask:
    """The fit's elements that differ at another, equally high, maximum that draws lie around."""
    problem, solution = baseline.problem, baseline.solution
    switched = np.zeros(baseline.layout.size, dtype=bool)
    if solution.flat.size or not np.isfinite(solution.limit).all():
        return switched
    se = np.where(solution.se > 0, solution.se, np.inf)
    estimate = baseline.natural(solution.point)
    for start in _suspects(baseline, points, loglik, se):
        peak = nearest_peak(problem.objective, start)
        is_apart = np.abs(peak.point - solution.point) > _APART * se
        if abs(peak.loglik - solution.loglik) < TIED_LOGLIK and is_apart.any():
            distance = np.abs(baseline.natural(start) - estimate)
            switched |= np.abs(baseline.natural(peak.point) - estimate) > _SWITCHED_SHARE * distance
    return switched


def _suspects(baseline: Baseline, points: Matrix, loglik: Vector, se: Vector) -> Matrix:
    """Draws to search from: any of a mixture's, or those too likely for their distance."""
    problem, solution = baseline.problem, baseline.solution
    usable = np.isfinite(loglik) & np.array([problem.box.contains(x) for x in points])
    count = _MIXTURE_SEARCHES
    if not problem.is_mixture:
        distance = np.max(((points - solution.point) / se) ** 2, axis=1)
        # Four standard errors out, and with under half the deviance that a quadratic would give.
        usable &= distance > 16 + 4 * (solution.loglik - loglik)
        count = _SEARCHES if usable.mean() >= _LEAST_SUSPECTS else 0
    found = points[usable]
    return found[np.linspace(0, len(found) - 1, min(count, len(found))).astype(int)]
