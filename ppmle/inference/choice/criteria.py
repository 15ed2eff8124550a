"""A table of information criteria, in the manner of ``az.compare``."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import softmax

from ppmle.arguments import require_choice
from ppmle.errors import ModelError
from ppmle.fitting.covariance.kinds import COVARIANCE_KINDS, score_variance
from ppmle.fitting.result import Fit
from ppmle.inference.comparable import on_common_quadrature, require_comparable_fits
from ppmle.text.wording import listing

_CRITERIA = ("aic", "aicc", "bic", "tic")


def compare_models(fits: Mapping[str, Fit], *, ic: str = "aic") -> pd.DataFrame:
    """Rank fits of the same data, best first.

    Args:
        fits: The fits by name.
        ic: What to rank by: ``"aic"``, ``"aicc"``, ``"bic"``, or ``"tic"``, Takeuchi's criterion,
            which does not assume that the models are right.

    Returns:
        A row for each fit: ``rank``, ``loglik``, ``n_params``, the four criteria (lower is
        better), ``delta`` from the best, its ``weight``, and the fit's ``status``. A criterion
        that a fit lacks is NaN. Fits whose random effects were integrated by different rules are
        first refitted with a common one, which a column ``quadrature`` then shows.

    Raises:
        ModelError: The fits are of different data, or their likelihoods cannot be compared.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ModelError('compare_models takes a dict of fits, such as {"linear": fit, ...}.')
    require_choice("criterion", ic, _CRITERIA)
    require_comparable_fits(fits)
    common, was_refitted = on_common_quadrature(list(fits.values()))
    table = pd.DataFrame([criteria_of(fit) | {"tic": _tic(fit)} for fit in common], list(fits))
    if (lacking := table[ic].isna()).any():
        raise ModelError(
            f"{ic} is undefined for {listing(table.index[lacking])}. Choose another ic=."
        )
    table = with_akaike_weights(table, ic).assign(status=[str(fit.status) for fit in common])
    if was_refitted:
        problems = [fit.require_model("Comparing likelihoods")[0] for fit in common]
        table["quadrature"] = pd.array([problem.latents.n_points for problem in problems], "Int64")
    table = table.sort_values(ic, kind="stable")
    table.insert(0, "rank", range(len(table)))
    return table


def with_akaike_weights(table: pd.DataFrame, criterion: str) -> pd.DataFrame:
    """Adds each row's ``delta`` from the best, and its ``weight``: 0 if it lacks the criterion."""
    delta = table[criterion] - table[criterion].min()
    return table.assign(delta=delta, weight=softmax(-delta.fillna(np.inf) / 2))


def criteria_of(fit: Fit) -> dict[str, float]:
    k, n = fit.n_params, fit.nobs or 0
    return {
        "loglik": fit.loglik,
        "n_params": k,
        "aic": fit.aic,
        "aicc": fit.aic + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else np.nan,
        "bic": fit.bic,
    }


def _tic(fit: Fit) -> float:
    """AIC, counting the regular parameters by the trace of score variance over information."""
    kind, options = fit.cov_kind, fit.cov_options
    if COVARIANCE_KINDS[kind].is_information:
        kind, options = "sandwich", {}
    try:
        problem, solution = fit.require_model("Takeuchi's criterion")
        variance = score_variance(problem, solution.point, kind, solution.cov_factor, **options)
    except ModelError:
        return np.nan
    return fit.aic + 2 * (float(np.trace(variance)) - len(variance))
