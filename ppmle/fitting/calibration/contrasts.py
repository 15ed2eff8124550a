"""Functions of a fit's parameters with their calibrated errors: t statistics, and F for several."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from ppmle.arrays import Matrix, Vector
from ppmle.fitting.quantities.estimates import derived_estimates
from ppmle.fitting.result import Fit
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.problem.functions.lookup import NaturalValues
from ppmle.problem.functions.quantity import Estimates

# On a unit diagonal, a singular value of a covariance's factor below this is the rounding of zero.
_DEPENDENT = 1e-7


class Contrasts(NamedTuple):
    """Calibrated estimates, and the degrees of freedom of each one's t: infinite for a normal."""

    estimates: Estimates
    df: Vector


class FTest(NamedTuple):
    """With an infinite ``df_resid``, ``statistic`` times ``df`` is chi-squared."""

    statistic: float
    df: int
    df_resid: float

    @property
    def pvalue(self) -> float:
        if np.isinf(self.df_resid):
            return float(stats.chi2.sf(self.statistic * self.df, self.df))
        return float(stats.f.sf(self.statistic, self.df, self.df_resid))


@dataclass(frozen=True, eq=False)
class Combination(VectorFunction):
    """``weights`` times a function's elements."""

    function: VectorFunction
    weights: Matrix

    def value(self, x: Vector) -> Vector:
        return self.weights @ self.function.value(x)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        return self.weights @ self.function.jacobian(x, directions)

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        return self.function.hessian(x, weights @ self.weights)


def of_parameters(fit: Fit, weights: Matrix) -> VectorFunction:
    """Linear contrasts, with a column of weights for each of ``fit.layout.labels``."""
    problem, _ = fit.solved("A contrast")
    return Combination(NaturalValues(problem.space), np.atleast_2d(weights))


def contrasts(fit: Fit, function: VectorFunction, fitted: Estimates | None = None) -> Contrasts:
    """``fitted`` are the function's maximum likelihood estimates, if they are already known."""
    (problem, solution), calibration = fit.solved("A contrast"), fit.calibration
    fitted = fitted or derived_estimates(function, problem, solution, fit.covariance)
    found, x = fitted, calibration.solution.point
    if calibration.is_corrected and calibration.covariance is not fit.covariance:
        found = derived_estimates(function, problem, calibration.solution, calibration.covariance)
        is_open = np.isnan(fitted.value)
        found = replace(found, value=np.where(is_open, np.nan, found.value))
        # Around a variance that only REML lifts off zero, an interval would exclude the estimate.
        found = found.without_errors(is_open | fitted.is_undefined)
    df = calibration.degrees.each(partial(function.jacobian, x))
    return Contrasts(found, np.broadcast_to(df, found.value.shape))


def f_test(fit: Fit, function: VectorFunction, null: Vector | float = 0.0) -> FTest:
    """That the elements have these values. Those that depend on others add no degree of freedom.

    The statistic is NaN if one has no standard error, or if there are too few clusters for them.
    """
    found, calibration = contrasts(fit, function).estimates, fit.calibration
    if found.is_undefined.any():
        return FTest(np.nan, found.value.size, np.nan)
    x, scale = calibration.solution.point, np.where(found.se > 0, found.se, 1.0)[:, None]
    # The model's own covariance has full rank where that of a few clusters may not.
    plain = function.jacobian(x, calibration.solution.cov_factor)
    count = int(np.linalg.matrix_rank(plain / scale, rtol=_DEPENDENT)) if plain.size else 0
    standardised = found.cov_factor / scale, (found.value - null) / scale[:, 0]
    whitened, _, rank, _ = np.linalg.lstsq(*standardised, _DEPENDENT)
    if not 0 < count <= rank:
        return FTest(np.nan, count, np.nan)
    factor, df_resid = calibration.degrees.joint(partial(function.jacobian, x), count)
    return FTest(float(whitened @ whitened) * factor, count, df_resid)
