"""The start of a linear mixed model, from the closed forms of its fixed effects and its scale."""

import numpy as np

from ppmle.arrays import Mask, Vector, replaced
from ppmle.likelihood.function import NoDerivative
from ppmle.likelihood.marginal.gaussian.integral import GaussianIntegrals
from ppmle.model.latent.variances import fixed_effects, has_nonlinear_mean
from ppmle.problem.latent.quadrature import marginal
from ppmle.problem.problem import Problem

# A difference must move the residuals by this share of their length, within this many trials.
_LEAST_SHARE, _MOST_TRIALS = 1e-3, 5
# It then resolves this share of the information. Directions that have less are left to the search.
_RESOLVED = 1e-10
# Once a rescaling gains less log-likelihood than this, Newton's steps close in faster.
_MOST_RESCALINGS, _WORTHWHILE_GAIN = 3, 30.0
# Against the other scales. A longer step could land where a variance is level, near zero.
_LONGEST_LOG_STEP = 1.5


@np.errstate(all="ignore")
def with_closed_forms(problem: Problem, x: Vector, chosen: Mask) -> Vector:
    """A point near the maximum. The coordinates that the user has chosen stay as they are."""
    likelihood, box = marginal(problem), problem.box
    if not (integrals := likelihood.gaussian) or problem.conditions or problem.space.discrete.any():
        return x
    if has_nonlinear_mean(hierarchy := likelihood.joint.hierarchy):
        return x
    is_effect = problem.space.mask(*fixed_effects(hierarchy))
    is_open = box.free & ~chosen
    effects = is_open & is_effect & box.unlimited
    scales = is_open & ~is_effect & (box.lower == 0) & (box.upper == np.inf)
    value = likelihood.value(x)
    for move, which in [(_least_squares, effects), *[(_rescaled, scales)] * _MOST_RESCALINGS]:
        try:
            if not which.any() or not np.isfinite(trial := move(integrals, x, which)).all():
                continue
        except NoDerivative:
            break
        if (gain := likelihood.value(trial) - value) > 0:
            x, value = trial, value + gain
        if move is _rescaled and not gain > _WORTHWHILE_GAIN:
            break
    return x


def _least_squares(integrals: GaussianIntegrals, x: Vector, effects: Mask) -> Vector:
    """The sum of squares is quadratic in them, so one Newton step is generalised least squares."""
    if not (here := integrals.at(x)):
        return x
    slope = here.score_of_squares

    def information_in(j: int) -> Vector:
        """Any difference is exact, and one that changes the sum of squares keeps its digits."""
        step = abs(x[j]) + 1
        for _ in range(_MOST_TRIALS):
            there = integrals.at(replaced(x, j, x[j] + step))
            column = (slope - there.score_of_squares) / step if there else slope * np.nan
            share = np.sqrt(abs(column[j]) / here.sum_of_squares) * step
            if not share < _LEAST_SHARE:
                break
            step /= max(share, _LEAST_SHARE**2)
        return column[effects]

    information = np.array([information_in(j) for j in np.flatnonzero(effects).tolist()])
    units = information.diagonal() ** -0.5
    if not np.isfinite(scaled := information * units * units[:, None]).all():
        return x
    step = units * np.linalg.lstsq(scaled, units * slope[effects], rcond=_RESOLVED)[0]
    return replaced(x, effects, x[effects] + step)


def _rescaled(integrals: GaussianIntegrals, x: Vector, scales: Mask) -> Vector:
    """Each scale is matched to its sum of squares per degree of freedom (Fellner and Schall).

    Its slope on the log scale is the first less the second. Where the ratios of the scales are
    right, this is the closed form of their common factor.
    """
    if not (integral := integrals.at(x)):
        return x
    squares = (x * integral.score_of_squares)[scales]
    freedom = squares - (x * integral.score)[scales]
    # Both are negative for a precision.
    steps = np.sign(freedom) * np.log(squares / freedom) / 2
    common = np.sign(freedom) * np.log(np.abs(squares).sum() / np.abs(freedom).sum()) / 2
    steps = common + np.clip(np.nan_to_num(steps - common), -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)
    return replaced(x, scales, x[scales] * np.exp(steps))
