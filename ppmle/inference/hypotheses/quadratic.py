"""The Wald and score tests, each a quadratic form on the natural scale."""

from typing import Any

import numpy as np
from scipy import optimize

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.fitting.covariance.degeneracy import lacks_robust_error
from ppmle.fitting.covariance.kinds import score_variance, why_no_error
from ppmle.fitting.quantities.delta import derived_estimates
from ppmle.fitting.result import Fit
from ppmle.inference.hypotheses.boundary import Edge
from ppmle.inference.hypotheses.calibration import edge_under, reference_near, reference_under
from ppmle.inference.hypotheses.null import Null, null_of
from ppmle.inference.hypotheses.result import HypothesisTest, Undefined, concluded, undefined
from ppmle.inference.intervals.targets import handing_over
from ppmle.optimize.constrained.conditions import Conditions, independent_rows
from ppmle.optimize.solution import Solution, axes
from ppmle.problem.functions.derivatives import natural_bend
from ppmle.text.wording import listing

_USE_LR = "Use lr_test."


def wald_test(fit: Fit, null: Any) -> HypothesisTest:
    """The Wald test: how many standard errors the estimate is from the hypothesis.

    It uses the fit's covariance, so ``Fit.with_cov`` makes it robust. It refers to the natural
    scale of what is restricted, and changes if the same hypothesis is written another way.

    Args:
        fit: The fit.
        null: The hypothesis, as in ``lr_test``.

    Returns:
        The test. If the statistic is undefined, as under separation, it is NaN with a
        ``FitWarning``.
    """
    hypothesis = null_of(fit, null)
    try:
        edge = edge_under(hypothesis, hypothesis.nearest)
        _require_regular_edge(hypothesis, edge)
        _require_robust_error(hypothesis, fit.cov_kind)
        statistic = _wald(hypothesis, fit.cov_kind)
    except Undefined as reason:
        return undefined("Wald", hypothesis.words, hypothesis.df, reason)
    return concluded("Wald", hypothesis.words, statistic, reference_near(hypothesis, edge))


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
    with handing_over(fit, f"The fit under {hypothesis.words}"):
        solution = hypothesis.solution
    try:
        if solution is None or not np.isfinite(solution.loglik):
            raise Undefined(f"The likelihood under the hypothesis is zero or infinite. {_USE_LR}")
        reference, edge = (
            reference_under(hypothesis, solution),
            edge_under(hypothesis, solution.point),
        )
        if not reference.mixture:
            raise Undefined(" ".join(reference.notes))
        _require_regular_edge(hypothesis, edge)
        _require_robust_error(hypothesis, fit.cov_kind)
        if not solution.is_smooth or reference.df != hypothesis.df:
            raise Undefined(
                f"The likelihood has no curvature at the restricted estimate. {_USE_LR}"
            )
        statistic = _score(hypothesis, solution, edge, fit)
    except Undefined as reason:
        return undefined("Score", hypothesis.words, hypothesis.df, reason)
    return concluded("Score", hypothesis.words, statistic, reference)


def _require_regular_edge(null: Null, edge: Edge) -> None:
    if null.endless.any():
        raise Undefined(f"The statistic does not exist at infinity. {_USE_LR}")
    if edge.is_degenerate:
        raise Undefined(
            "On this edge the score is zero, or undefined, whatever the data, as it is for a "
            f"standard deviation of 0, so the statistic has no chi-square distribution. {_USE_LR}"
        )


def _require_robust_error(null: Null, cov_kind: str) -> None:
    if (degeneracy := null.fitted.degeneracy) is None:
        return
    slopes = null.stated.function.jacobian(null.fitted.point, null.fitted.observed_root)
    if (lacking := lacks_robust_error(slopes, degeneracy)).any():
        raise Undefined(why_no_error(cov_kind, _tested(null.stated, lacking)))


def _tested(stated: Conditions, which: Mask) -> list[str]:
    return [label.rpartition(" = ")[0] for label in stated.keeping(which).labels]


def _wald(null: Null, cov_kind: str) -> float:
    problem, solution, stated = null.alternative, null.fitted, null.stated
    own, x = null.normals(solution.point)[0], solution.point
    slopes = np.vstack([own, stated.slopes(x) * problem.box.free])
    stated = stated.keeping(independent_rows(slopes)[len(own) :])
    if len(stated) != null.df:
        raise Undefined(f"The restrictions have no independent slopes at the estimate. {_USE_LR}")
    found = derived_estimates(stated.function, problem, solution)
    gap = found.value - stated.lower
    # An estimate that sits on the very edge being tested adds nothing.
    counted = ~(found.is_undefined & (gap == 0) & solution.is_on_boundary)
    if (lacking := found.is_undefined & counted).any():
        labels = listing(_tested(stated, lacking))
        raise Undefined(f"{labels} has no standard error (see the fit's findings). {_USE_LR}")
    root = found.root[counted]
    singular = f"The {cov_kind} covariance of what is tested is singular, as with too few clusters."
    plain = np.linalg.norm(stated.function.jacobian(x, solution.observed_root)[counted], axis=1)
    if not (np.linalg.norm(root, axis=1) > 1e-7 * plain).all():
        raise Undefined(singular)
    if solution.bread is not None and counted.any():
        # Measured against the observed covariance, ill conditioning cannot pass for singularity.
        basis = np.linalg.qr(stated.function.jacobian(x, solution.bread)[counted].T, mode="r")
        ratios = np.linalg.svdvals(np.linalg.solve(basis.T, root))
        if ratios.size < len(root) or ratios[-1] < 1e-6 * ratios[0]:
            raise Undefined(singular)
    scale = np.linalg.norm(root, axis=1)
    whitened, _, rank, _ = np.linalg.lstsq(root / scale[:, None], gap[counted] / scale, 1e-12)
    if rank < len(root):
        raise Undefined(f"The estimate is on an edge that leaves no spread to test by. {_USE_LR}")
    return float(whitened @ whitened)


def _score(null: Null, solution: Solution, edge: Edge, fit: Fit) -> float:
    """Split the directions into nuisance and tested, and test what the first leave of the score."""
    x, nuisance = solution.point, solution.observed_root
    count = nuisance.shape[1]
    own, added = null.normals(x)
    still = axes(x.size, np.flatnonzero(~null.alternative.box.free)).T
    rows = np.vstack([added, own, edge.incidental, still]) * null.unit
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    tested = null.unit[:, None] * np.linalg.pinv(rows)[:, : len(added)]
    tested[np.abs(tested) < 1e-14 * null.unit[:, None]] = 0.0
    bend = _bend(null, x, own)
    information = _expansion(null, x, np.hstack([nuisance, tested]), bend)[1]
    # A second pass, in directions that are already uncorrelated, keeps the digits.
    basis = np.hstack([nuisance, tested - nuisance @ information[:count, count:]])
    score, information = _expansion(null, x, basis, bend)
    variance = information
    if fit.cov_kind != "observed":
        variance = score_variance(null.alternative, x, fit.cov_kind, basis=basis, **fit.cov_options)
        information = variance if fit.cov_kind in ("expected", "opg") else information
    if not np.isfinite(information.sum() + variance.sum() + score.sum()):
        raise Undefined(f"The derivatives at the restricted estimate are not finite. {_USE_LR}")
    regression = np.linalg.lstsq(information[:count, :count], information[:count, count:])[0]
    efficient = np.hstack([-regression.T, np.eye(len(added))])
    factor = _factor(efficient @ variance @ efficient.T, fit.cov_kind)
    whitened = np.linalg.solve(factor, efficient @ score)
    if not len(edge.forced):
        return float(whitened @ whitened)
    # Only the part of the Newton step that stays inside the parameter space counts.
    steps = np.linalg.solve(efficient @ information @ efficient.T, factor)
    return float(optimize.nnls((edge.forced @ tested @ steps).T, -whitened)[1] ** 2)


def _bend(null: Null, x: Vector, own: Matrix) -> Matrix:
    """The curvature of the fit's own restrictions, and of the map to the natural scale."""
    problem = null.alternative
    score, bend = np.nan_to_num(problem.likelihood.score(x)), np.zeros((x.size, x.size))
    if len(own):
        multipliers = np.linalg.lstsq((own * null.unit).T, score * null.unit)[0]
        equalities = problem.conditions.keeping(problem.conditions.is_equality)
        score, bend = score - multipliers @ own, equalities.function.hessian(x, multipliers)
    return bend + natural_bend(problem.space, x, score * problem.box.free)


def _expansion(null: Null, x: Vector, basis: Matrix, bend: Matrix) -> tuple[Vector, Matrix]:
    _, score, information = null.alternative.likelihood.expand(x, basis)
    return score, information + basis.T @ bend @ basis


def _factor(variance: Matrix, cov_kind: str) -> Matrix:
    scale = np.sqrt(np.abs(variance.diagonal()))
    if scale.all() and np.linalg.eigvalsh(variance / np.outer(scale, scale))[0] > 1e-12:
        return np.linalg.cholesky(variance)
    if cov_kind != "observed":
        raise Undefined(f"The {cov_kind} variance of the score is singular, as with few clusters.")
    raise Undefined(
        "The observed information at the restricted estimate is not positive definite, as happens "
        'far from the maximum. Use lr_test, or test fit.with_cov("expected").'
    )
