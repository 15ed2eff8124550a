"""A rough climb with gradients alone, for telling whether a likelihood can reach some height."""

from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.likelihood.protocol import Likelihood

_MOST_STEPS, _MOST_TRIALS = 25, 8
# The climb ends when the gain that is left is this share of the gap to the height, or negligible.
_SHARE_OF_GAP, _NEGLIGIBLE_GAIN = 0.02, 1e-4
# A quadratic in a logarithm holds over no more than this.
_LONGEST_LOG_STEP = 1.5


class Reached(NamedTuple):
    """``value`` includes the gain that is expected to be left."""

    point: Vector
    value: float
    score: Vector
    covariance: Matrix


def rough_climb(
    likelihood: Likelihood, x: Vector, covariance: Matrix, is_log: Mask, height: float
) -> Reached | None:
    """BFGS within the span of a covariance. None if the start has no finite value and slope."""
    moving = covariance.diagonal() > 0
    if not np.isfinite(value := likelihood.value(x)):
        return None
    score = likelihood.score(x)
    for _ in range(_MOST_STEPS):
        slope = np.where(moving, score, 0.0)
        step = covariance @ slope
        if not np.isfinite(gain := float(slope @ step) / 2):
            return None
        if gain < max(_SHARE_OF_GAP * abs(height - value), _NEGLIGIBLE_GAIN):
            return Reached(x, value + gain, score, covariance)
        step /= max(np.abs(step[is_log]).max(initial=0) / _LONGEST_LOG_STEP, 1)
        if (higher := _backtracked(likelihood, x, value, step, float(slope @ step))) is None:
            break
        move, value = higher
        x, score = x + move, likelihood.score(x + move)
        change = slope - np.where(moving, score, 0.0)
        if (bend := move @ change) > 0:
            shear = np.eye(x.size) - np.outer(move, change) / bend
            covariance = shear @ covariance @ shear.T + np.outer(move, move) / bend
    return Reached(x, value, score, covariance)


def _backtracked(
    likelihood: Likelihood, x: Vector, value: float, step: Vector, rate: float
) -> tuple[Vector, float] | None:
    """A share of the step that gains, and the value there. Each trial tops the last parabola."""
    for _ in range(_MOST_TRIALS):
        if (gain := likelihood.value(x + step) - value) > rate / 10:
            return step, value + gain
        share = float(np.clip(rate / (rate - gain) / 2, 0.01, 0.5))
        step, rate = share * step, share * rate
    return None
