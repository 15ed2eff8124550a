"""How a quantity depends on a normal model's mean and spread, and so which pivot it has."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.arrays import EPSILON, Mask, Vector, irregular, replaced
from ppmle.fitting.calibration.contrasts import contrasts
from ppmle.fitting.calibration.elements import Calibrated, Pivot
from ppmle.fitting.calibration.residual_scale import ResidualScale
from ppmle.fitting.result import Fit
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.problem.functions.quantity import Quantity

_FAR = 10.0  # In standard errors: how far out a function must be straight to count as linear.
_STRAIGHT = 1e-7  # A chord that misses by less than this share of its rise is the function itself.


class Dependence(NamedTuple):
    """``is_linear`` marks linear functions of the coefficients of a linear model."""

    on_mean: Mask
    on_spread: Mask
    is_linear: Mask


def is_corrected(fit: Fit) -> bool:
    """Whether its default intervals differ from those of large samples."""
    return bool(fit.stored.calibrated) if fit.stored else fit.calibration.is_corrected


def calibrated(fit: Fit, quantity: Quantity) -> Calibrated:
    """What depends on random effects keeps its own error, with no degrees of freedom."""
    own = Calibrated.plain(quantity.estimates.value, quantity.estimates.se)
    if fit.stored:
        saved = fit.stored.calibrated.get(quantity.name)
        return own if saved is None else saved[quantity.positions]
    if quantity.is_random:
        return own
    found, df = contrasts(fit, quantity.function, quantity.estimates)
    general = Calibrated.plain(found.value, found.se, df)
    if fit.calibration.normal is None:
        return general
    uses = dependence(fit, quantity.function)
    general = replace(general, pivot=np.where(uses.is_linear, Pivot.LINEAR, general.pivot))
    scale, is_spread = fit.calibration.method, uses.on_spread & ~uses.on_mean
    if isinstance(scale, ResidualScale) and is_spread.any():
        return _with_powers(general, fit, scale, quantity, is_spread)
    return general


@np.errstate(all="ignore")
def dependence(fit: Fit, function: VectorFunction) -> Dependence:
    """From its values alone, so that it is the same for a parameter, a graph and a black box."""
    (problem, _), normal = fit.solved("An interval"), fit.calibration.normal
    assert normal is not None
    box, solution = problem.box, fit.calibration.solution
    # Two points that differ in every free coordinate, and are as far apart as any interval is wide.
    x = box.interior(solution.point)
    moves = irregular(2 * x.size).reshape(2, -1) * np.where(box.bounded, 1, _FAR * solution.units)
    near, far = box.constrain(box.unconstrain(x) + moves)
    by_mean, by_spread = (np.where(own, far, near) for own in (normal.in_mean, normal.in_spread))
    start, middle, end, spread = map(
        function.value, (near, (near + by_mean) / 2, by_mean, by_spread)
    )
    on_mean, on_spread = end != start, spread != start
    is_linear = on_mean & ~on_spread & _is_straight(start, middle, end, 0.5)
    return Dependence(on_mean, on_spread, is_linear & normal.is_linear & normal.is_separable)


@np.errstate(all="ignore")
def _with_powers(
    general: Calibrated, fit: Fit, scale: ResidualScale, quantity: Quantity, asked: Mask
) -> Calibrated:
    _, solution = fit.solved("An interval")
    x, j = solution.point, scale.coordinate
    points = [scale.box.moved(x, replaced(0 * x, j, k * solution.units[j])) for k in (-1, 0, 1)]
    low, middle, high = (scale.log_scale(point[j]) for point in points)
    values = np.array([quantity.function.value(point) for point in points])
    shift, share = np.log(scale.count / scale.df) / 2, (middle - low) / (high - low)
    value, pivot, exponent = general.value, general.pivot, general.exponent
    for kind, logs in ((Pivot.POWER, np.log(values)), (Pivot.LOGARITHM, values)):
        is_kind = asked & _is_straight(logs[0], logs[1], logs[2], share)
        exponent = np.where(is_kind, (logs[2] - logs[0]) / (high - low), exponent)
        # Unlike the calibrated point, this may lie past a bound, which clips only the limits.
        centre = logs[1] + exponent * shift
        value = np.where(is_kind, np.exp(centre) if kind is Pivot.POWER else centre, value)
        pivot = np.where(is_kind, kind, pivot)
    return replace(general, value=value, pivot=pivot, exponent=exponent)


def _is_straight(start: Vector, between: Vector, end: Vector, share: float) -> Mask:
    rounding = 16 * EPSILON * (np.abs(start) + np.abs(end))
    miss = np.abs(between - start - share * (end - start))
    return miss <= _STRAIGHT * np.abs(end - start) + rounding
