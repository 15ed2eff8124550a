"""A table of information criteria, in the manner of ``az.compare``."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from ppmle.errors import ModelError
from ppmle.fitting.covariance.kinds import score_variance
from ppmle.fitting.result import Fit
from ppmle.inference.common_quadrature import approximated_alike
from ppmle.inference.comparable import require_same_data
from ppmle.problem.latent.reml import require_comparable
from ppmle.text.wording import listing, suggestion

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
    if not isinstance(ic, str) or ic not in _CRITERIA:
        raise ModelError(f"There is no criterion {ic!r}. {suggestion(ic, _CRITERIA)}")
    require_comparable_fits(fits)
    alike, was_refitted = approximated_alike(list(fits.values()))
    table = pd.DataFrame([_criteria(fit) for fit in alike], list(fits))
    if (lacking := table[ic].isna()).any():
        raise ModelError(
            f"{ic} is undefined for {listing(table.index[lacking])}. Choose another ic=."
        )
    table["delta"] = table[ic] - table[ic].min()
    support = np.exp(-table["delta"] / 2)
    table = table.assign(weight=support / support.sum(), status=[str(f.status) for f in alike])
    if was_refitted:
        table["quadrature"] = pd.array([f.engine("")[0].latents.n_points for f in alike], "Int64")
    table = table.sort_values(ic, kind="stable")
    table.insert(0, "rank", range(len(table)))
    return table


def require_comparable_fits(fits: Mapping[str, Fit]) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise ModelError(
                f"{name} should be the result of ppmle.fit, not a {type(fit).__name__}."
            )
        if np.isnan(fit.loglik):
            raise ModelError(f"The log-likelihood of {name} is unknown, as its findings explain.")
        if not np.isfinite(fit.loglik):
            raise ModelError(f"The likelihood of {name} has no finite maximum, so it has no rank.")
    # A fit without its model is refused just below.
    require_comparable([fit.problem for fit in fits.values() if fit.problem])
    for (first, one), (second, other) in pairwise(fits.items()):
        try:
            _require_same_data([one, other])
        except ModelError as error:
            raise ModelError(f"{first} and {second}: {error}") from None


def _require_same_data(pair: Sequence[Fit]) -> None:
    require_same_data(*(fit.engine("Checking that the data are the same")[0] for fit in pair))


def _criteria(fit: Fit) -> dict[str, float]:
    k, n = fit.n_params, fit.nobs or 0
    return {
        "loglik": fit.loglik,
        "n_params": k,
        "aic": fit.aic,
        "aicc": fit.aic + 2 * k * (k + 1) / (n - k - 1) if n > k + 1 else np.nan,
        "bic": fit.bic,
        "tic": 2 * _effective_parameters(fit) - 2 * fit.loglik,
    }


def _effective_parameters(fit: Fit) -> float:
    """The trace of the score's variance over the information; 1 for each irregular direction."""
    kind, options = fit.cov_kind, fit.cov_options
    if kind not in ("sandwich", "cluster", "hac"):
        kind, options = "sandwich", {}
    try:
        problem, solution = fit.engine("Takeuchi's criterion")
        bread = solution.root
        variance = score_variance(problem, solution.point, kind, basis=bread, **options)
    except ModelError:
        return np.nan
    return float(np.trace(variance)) + fit.n_params - bread.shape[1]
