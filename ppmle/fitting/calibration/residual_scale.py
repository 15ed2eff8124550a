"""A lone residual scale, whose sum of squares is chi-squared on the residuals' degrees of freedom.

With n observations, the profile's deviance is then a known function of t, F or that chi-square.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from ppmle.arrays import Vector, replaced
from ppmle.fitting.calibration.degrees import Constant
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.optimize.box import Box
from ppmle.optimize.solution import Solution
from ppmle.problem.latent.reml import restricted_effects
from ppmle.problem.normal import NormalResponse
from ppmle.problem.problem import Problem

_STEP = 1e-3  # In standard errors: the step of the scale's slope.
_MOST_DOUBLINGS = 60


@dataclass(frozen=True, eq=False)
class ResidualScale:
    """``count`` is what the fit divided the sum of squares by, and ``df`` what leaves no bias."""

    coordinate: int
    log_scale: Callable[[float], float]
    box: Box
    count: float
    df: float

    def scaled(self, solution: Solution, factor: float) -> Vector:
        """The point with its deviation times this factor, or on the bound that is in the way."""
        x, j = solution.point, self.coordinate
        wanted = self.log_scale(x[j]) + np.log(factor)
        step = np.log(factor) / self._slope(solution, x[j]) / self.box.slopes(x)[0][j]
        u = self.box.unconstrain(x)

        def at(share: float) -> float:
            return float(self.box.constrain(replaced(u, j, u[j] + share * step))[j])

        def excess(share: float) -> float:
            return (self.log_scale(at(share)) - wanted) * np.sign(np.log(factor))

        for reach in 2.0 ** np.arange(_MOST_DOUBLINGS if factor != 1 else 0):
            if not excess(reach) < 0:
                return replaced(x, j, at(optimize.brentq(excess, 0, reach, xtol=1e-14)))
        return x if factor == 1 else replaced(x, j, at(reach))

    def unbiased(self, solution: Solution, own: Covariance) -> tuple[Solution, Covariance]:
        """The fit with the variance that divides by ``df``."""
        factor, j = np.sqrt(self.count / self.df), self.coordinate
        x = self.scaled(solution, factor)
        cov_factor = own.cov_factor * factor
        cov_factor[j] *= self._slope(solution, solution.point[j]) / self._slope(solution, x[j])
        moved = replace(solution, point=x, limit=replaced(solution.limit, j, x[j]))
        return moved, Covariance(cov_factor, degrees=Constant(self.df))

    def _slope(self, solution: Solution, value: float) -> float:
        step = _STEP * solution.units[self.coordinate]
        return (self.log_scale(value + step) - self.log_scale(value - step)) / (2 * step)


def residual_scale(
    problem: Problem, solution: Solution, normal: NormalResponse, count: float, df: float
) -> ResidualScale:
    assert normal.log_scale is not None
    # REML has already left out an observation for each coefficient that it integrates over.
    count -= restricted_effects(problem).sum()
    return ResidualScale(int(normal.in_spread.argmax()), normal.log_scale, problem.box, count, df)
