"""The start of a linear mixed model, from the closed forms of its fixed effects and its scale."""

import numpy as np

from ppmle.arrays import Mask, Vector, replaced
from ppmle.likelihood.differences import ForwardDifferences
from ppmle.likelihood.marginal.marginal import MarginalLikelihood
from ppmle.model.latent.variances import fixed_effects
from ppmle.problem.latent.quadrature import marginal
from ppmle.problem.problem import Problem

# Differences resolve no less information than this share, so the search is left to do the rest.
_RESOLVED = 1e-5
# Once a rescaling gains less log-likelihood than this, Newton's steps close in faster.
_MOST_RESCALINGS, _WORTHWHILE_GAIN = 3, 30.0
# Against the other scales. A longer step could land where a variance is level, near zero.
_LONGEST_LOG_STEP = 1.5


@np.errstate(all="ignore")
def with_closed_forms(problem: Problem, x: Vector, chosen: Mask) -> Vector:
    """A point near the maximum. The coordinates that the user has chosen stay as they are."""
    likelihood, box = marginal(problem), problem.box
    if not likelihood.gaussian or problem.conditions or problem.space.discrete.any():
        return x
    is_effect = problem.space.mask(*fixed_effects(likelihood.joint.hierarchy))
    is_open = box.free & ~chosen
    effects = is_open & is_effect & box.unlimited
    scales = is_open & ~is_effect & (box.lower == 0) & (box.upper == np.inf)
    value = likelihood.value(x)
    for move, which in [(_least_squares, effects), *[(_rescaled, scales)] * _MOST_RESCALINGS]:
        if not which.any() or not np.isfinite(trial := move(likelihood, x, which)).all():
            continue
        if (gain := likelihood.value(trial) - value) > 0:
            x, value = trial, value + gain
        if move is _rescaled and not gain > _WORTHWHILE_GAIN:
            break
    return x


def _least_squares(likelihood: MarginalLikelihood, x: Vector, effects: Mask) -> Vector:
    """The log-likelihood is quadratic in them, so one Newton step is generalised least squares."""

    def score(own: Vector) -> Vector:
        return likelihood.score(replaced(x, effects, own))[effects]

    limits, slope = np.full(effects.sum(), np.inf), score(x[effects])
    information = -ForwardDifferences(-limits, limits).jacobian(score, x[effects], slope)
    units = information.diagonal() ** -0.5
    if not np.isfinite(scaled := information * units * units[:, None]).all():
        return x
    step = units * np.linalg.lstsq(scaled, units * slope, rcond=_RESOLVED)[0]
    return replaced(x, effects, x[effects] + step)


def _rescaled(likelihood: MarginalLikelihood, x: Vector, scales: Mask) -> Vector:
    """Each scale is matched to its sum of squares per degree of freedom (Fellner and Schall).

    Its slope on the log scale is the first less the second. Where the ratios of the scales are
    right, this is the closed form of their common factor.
    """
    if not (likelihood.gaussian and (integral := likelihood.gaussian.at(x))):
        return x
    squares = (x * integral.score_of_squares)[scales]
    freedom = squares - (x * integral.score)[scales]
    # Both are negative for a precision.
    steps = np.sign(freedom) * np.log(squares / freedom) / 2
    common = np.sign(freedom) * np.log(np.abs(squares).sum() / np.abs(freedom).sum()) / 2
    steps = common + np.clip(np.nan_to_num(steps - common), -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)
    return replaced(x, scales, x[scales] * np.exp(steps))
