"""The score test, a quadratic form in the score at the restricted estimate."""

from typing import Any

import numpy as np
from scipy import optimize

from ppmle.arrays import Matrix, Vector, axes_of, unit_rows
from ppmle.fitting.covariance.kinds import COVARIANCE_KINDS, score_variance
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.boundary import ActiveSet, correlations
from ppmle.inference.hypotheses.calibration import reference_under
from ppmle.inference.hypotheses.null import Null, null_of
from ppmle.inference.hypotheses.result import USE_LR, HypothesisTest, Undefined, concluded
from ppmle.inference.hypotheses.small_samples import for_clusters
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import natural_curvature

_ROUNDED_ZERO = 1e-14  # In standard errors: a pseudo-inverse's entry that is only rounding.
_SINGULAR_CORRELATION = 1e-12  # An eigenvalue of the scores' correlations that is rounding.


def score_test(fit: Fit, null: Any) -> HypothesisTest:
    """The score (Lagrange multiplier) test: how steep the likelihood is under the hypothesis.

    It uses the observed information at the restricted estimate, on the natural scale. A fit from
    ``Fit.with_cov`` gets the matching test: with expected information, or a robust one.

    Args:
        fit: The fit.
        null: The hypothesis, as in ``lr_test``.

    Returns:
        The test. If the statistic is undefined, as when the information at the restricted
        estimate is indefinite, it is NaN with a ``FitWarning``.
    """
    hypothesis = null_of(fit, null)
    solution = hypothesis.solution
    try:
        if solution is None or not np.isfinite(solution.loglik):
            raise Undefined(f"The likelihood under the hypothesis is zero or infinite. {USE_LR}")
        reference = reference_under(hypothesis, solution)
        active = hypothesis.active_set(solution.point)
        if not reference.mixture:
            raise Undefined(" ".join(reference.notes))
        hypothesis.require_regular(active)
        if not solution.is_smooth or reference.df != hypothesis.df:
            raise Undefined(f"The likelihood has no curvature at the restricted estimate. {USE_LR}")
        statistic = _score(hypothesis, solution, active)
    except Undefined as reason:
        statistic, reference = np.nan, reason.reference(hypothesis.df)
    adjusted = for_clusters(hypothesis, statistic, reference)
    return concluded("Score", hypothesis.words, statistic, reference, adjusted)


def _score(null: Null, solution: Solution, active: ActiveSet) -> float:
    """Split the directions into nuisance and tested, and test what the first leave of the score."""
    fit, x, nuisance = null.fit, solution.point, solution.cov_factor
    count = nuisance.shape[1]
    own, added = null.normals(x)
    still = axes_of(~null.alternative.box.free).T
    rows = unit_rows(np.vstack([added, own, active.incidental, still]) * null.unit)
    tested = null.unit[:, None] * np.linalg.pinv(rows)[:, : len(added)]
    tested[np.abs(tested) < _ROUNDED_ZERO * null.unit[:, None]] = 0.0
    curvature = _added_curvature(null, x, own)
    information = _expansion(null, x, np.hstack([nuisance, tested]), curvature)[1]
    # A second pass, in directions that are already uncorrelated, keeps the digits.
    basis = np.hstack([nuisance, tested - nuisance @ information[:count, count:]])
    score, information = _expansion(null, x, basis, curvature)
    variance = information
    if fit.cov_kind != "observed":
        variance = score_variance(null.alternative, x, fit.cov_kind, basis, **fit.cov_options)
        information = variance if COVARIANCE_KINDS[fit.cov_kind].is_information else information
    if not np.isfinite(information.sum() + variance.sum() + score.sum()):
        raise Undefined(f"The derivatives at the restricted estimate are not finite. {USE_LR}")
    regression = np.linalg.lstsq(information[:count, :count], information[:count, count:])[0]
    efficient = np.hstack([-regression.T, np.eye(len(added))])
    factor = _factor(efficient @ variance @ efficient.T, fit.cov_kind)
    whitened = np.linalg.solve(factor, efficient @ score)
    if not len(active.forced):
        return float(whitened @ whitened)
    # Only the part of the Newton step that stays inside the parameter space counts.
    steps = np.linalg.solve(efficient @ information @ efficient.T, factor)
    return float(optimize.nnls((active.forced @ tested @ steps).T, -whitened)[1] ** 2)


def _added_curvature(null: Null, x: Vector, own: Matrix) -> Matrix:
    """The curvature of the fit's own restrictions, and of the map to the natural scale."""
    problem = null.alternative
    score, curvature = np.nan_to_num(problem.likelihood.score(x)), np.zeros((x.size, x.size))
    if len(own):
        multipliers = np.linalg.lstsq((own * null.unit).T, score * null.unit)[0]
        equalities = problem.conditions.equalities
        score, curvature = score - multipliers @ own, equalities.function.hessian(x, multipliers)
    return curvature + natural_curvature(problem.space, x, score * problem.box.free)


def _expansion(null: Null, x: Vector, basis: Matrix, curvature: Matrix) -> tuple[Vector, Matrix]:
    _, score, information = null.alternative.likelihood.expand(x, basis)
    return score, information + basis.T @ curvature @ basis


def _factor(variance: Matrix, cov_kind: str) -> Matrix:
    least = np.linalg.eigvalsh(correlations(variance))[0] if variance.diagonal().all() else 0.0
    if least > _SINGULAR_CORRELATION:
        return np.linalg.cholesky(variance)
    if cov_kind != "observed":
        raise Undefined(f"The {cov_kind} variance of the score is singular, as with few clusters.")
    raise Undefined(
        "The observed information at the restricted estimate is not positive definite, as happens "
        'far from the maximum. Use lr_test, or test fit.with_cov("expected").'
    )
