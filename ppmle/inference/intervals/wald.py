"""Wald intervals, formed on the unconstrained scale so that they stay inside the support."""

import numpy as np

from ppmle.arguments import critical_z
from ppmle.arrays import Matrix, Vector
from ppmle.fitting.quantities.selection import Selection
from ppmle.optimize.box import Box
from ppmle.problem.functions.quantity import Quantity
from ppmle.workers import Workers


def wald_limits(quantity: Quantity, ci_prob: float, spread: Vector | float = 0.0) -> Matrix:
    """A row of limits for each element. ``spread`` is any standard deviation beside its error."""
    value, se = quantity.estimates.value, np.hypot(quantity.estimates.se, spread)
    box = Box(quantity.lower, quantity.upper)
    with np.errstate(all="ignore"):
        half_width = critical_z(ci_prob) * se / box.slopes(value)[0]
        limits = box.constrain(box.unconstrain(value) + np.outer([-1, 1], half_width))
    return np.where(se == 0, value, limits).T


def wald_intervals(chosen: Selection, ci_prob: float, workers: Workers, show: bool) -> Matrix:
    return np.concatenate([wald_limits(quantity, ci_prob) for quantity in chosen])


def wald_z(chosen: Selection, nulls: Vector) -> Vector:
    """The distance from the null in standard errors, on the scale of ``wald_limits``."""
    box, value, se = Box(*chosen.limits), chosen.mle, chosen.se
    with np.errstate(all="ignore"):
        z = (box.unconstrain(value) - box.unconstrain(nulls)) * box.slopes(value)[0] / se
    return np.where(se > 0, z, np.nan)
