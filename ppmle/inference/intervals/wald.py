"""Wald intervals, formed on the unconstrained scale so that they stay inside the support."""

from numbers import Real

import numpy as np
from scipy.special import ndtri

from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.selection import Selection
from ppmle.optimize.box import Box
from ppmle.workers import Workers


def critical_z(ci_prob: float) -> float:
    if not isinstance(ci_prob, Real) or not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob must be between 0 and 1, such as 0.95, not {ci_prob!r}.")
    return float(ndtri((1 + ci_prob) / 2))


def wald_limits(value: Vector, se: Vector, lower: Vector, upper: Vector, ci_prob: float) -> Matrix:
    """A row of lower and upper limits for each estimate, given the range that it must be in."""
    box = Box(lower, upper)
    with np.errstate(all="ignore"):
        half_width = critical_z(ci_prob) * se / box.slopes(value)[0]
        limits = box.constrain(box.unconstrain(value) + np.outer([-1, 1], half_width))
    return np.where(se == 0, value, limits).T


def wald_intervals(
    chosen: Selection, ci_prob: float, workers: Workers = None, progressbar: bool = True
) -> Matrix:
    return wald_limits(chosen.mle, chosen.se, *chosen.limits, ci_prob)


def wald_z(chosen: Selection, nulls: Vector) -> Vector:
    """The distance from the null in standard errors, on the scale of ``wald_limits``."""
    box, value, se = Box(*chosen.limits), chosen.mle, chosen.se
    with np.errstate(all="ignore"):
        z = (box.unconstrain(value) - box.unconstrain(nulls)) * box.slopes(value)[0] / se
    return np.where(se > 0, z, np.nan)
