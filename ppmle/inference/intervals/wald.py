"""Wald intervals, formed on the unconstrained scale so that they stay inside the support.

Their small-sample form has the unbiased or REML variance of a normal response, and Student's t.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from ppmle.arrays import Matrix, Vector
from ppmle.fitting.calibration.elements import Calibrated
from ppmle.fitting.calibration.quantities import calibrated
from ppmle.fitting.quantities.selection import Selection
from ppmle.optimize.box import Box
from ppmle.problem.functions.quantity import Quantity
from ppmle.workers import Workers


class Statistics(NamedTuple):
    """A t statistic for each element. With infinite degrees of freedom it is a normal score."""

    t: Vector
    df: Vector

    @property
    def pvalues(self) -> Vector:
        return 2 * stdtr(self.df, -np.abs(self.t))


def wald_limits(quantity: Quantity, ci_prob: float, spread: Vector | float = 0.0) -> Matrix:
    """A row of limits for each element. ``spread`` is any standard deviation beside its error."""
    plain = Calibrated.plain(quantity.estimates.value, quantity.estimates.se)
    return plain.limits(Box(quantity.lower, quantity.upper), ci_prob, spread)


def wald_intervals(chosen: Selection, ci_prob: float, workers: Workers, show: bool) -> Matrix:
    return _plain(chosen).limits(Box(*chosen.limits), ci_prob)


def wald_z(chosen: Selection, nulls: Vector) -> Statistics:
    """The distance from the null in standard errors, on the scale of the interval."""
    found = _plain(chosen)
    return Statistics(found.statistics(Box(*chosen.limits), nulls), found.df)


def t_intervals(chosen: Selection, ci_prob: float, workers: Workers, show: bool) -> Matrix:
    return calibrated_rows(chosen).limits(Box(*chosen.limits), ci_prob)


def t_statistics(chosen: Selection, nulls: Vector) -> Statistics:
    found = calibrated_rows(chosen)
    return Statistics(found.statistics(Box(*chosen.limits), nulls), found.df)


def calibrated_rows(chosen: Selection) -> Calibrated:
    return Calibrated.joined([calibrated(chosen.fit, quantity) for quantity in chosen])


def _plain(chosen: Selection) -> Calibrated:
    return Calibrated.plain(chosen.mle, chosen.se)
