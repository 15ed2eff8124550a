"""A climb with gradients alone, for a likelihood whose Hessian costs many of them."""

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box

_MOST_STEPS, _NEAR = 20, 3e-4


def secant_climb(
    likelihood: Likelihood, x: Vector, box: Box, covariance: Matrix
) -> tuple[Vector, float, Vector] | None:
    """BFGS from a good covariance: the top, its value and its score, or None at any difficulty."""
    value, score = likelihood.value(x), likelihood.score(x)
    for _ in range(_MOST_STEPS):
        slope = np.where(box.free, score, 0.0)
        step = covariance @ slope
        if not np.isfinite(gain := float(slope @ step) / 2):
            return None
        if gain < _NEAR**2 / 2:
            return x, value + gain, score
        for trial in (x + step, x + step / 3, x + step / 9):
            if box.contains(trial) and (higher := likelihood.value(trial)) > value:
                break
        else:
            return None
        score = likelihood.score(trial)
        move, change = trial - x, slope - np.where(box.free, score, 0.0)
        if not (bend := move @ change) > 0:
            return None
        shear = np.eye(x.size) - np.outer(move, change) / bend
        covariance = shear @ covariance @ shear.T + np.outer(move, move) / bend
        x, value = trial, higher
    return None
