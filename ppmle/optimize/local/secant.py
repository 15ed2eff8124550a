"""BFGS, with a line search or in a trust region, for a likelihood whose Hessian is costly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.deadline import check_deadline
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.optimize.local.quadratic import cholesky, is_indefinite
from ppmle.optimize.reparametrisations import SameValues

_MOST_STEPS, _MOST_TRIALS = 25, 8
_SHORTENING = (0.01, 0.5)  # The bounds on the share of a failed step that is tried next.
# An update needs this share of the curvature that was expected, or the information is measured.
_LEAST_CURVATURE = 0.02


class SecantEnd(NamedTuple):
    """If ``is_top``, then ``value`` includes the gain that is expected to be left."""

    point: Vector
    value: float
    score: Vector
    covariance: Matrix
    is_top: bool


def secant_climb(
    likelihood: Likelihood,
    x: Vector,
    covariance: Matrix,
    negligible_gain: Callable[[float], float],
    allowed_step: Callable[[Vector, Vector], Vector],
) -> SecantEnd | None:
    """BFGS within the span of a covariance. None if it meets a value or slope that is not finite.

    ``negligible_gain`` is given the present value, and ``allowed_step`` the point and a step.
    """
    moving = covariance.diagonal() > 0
    if not np.isfinite(value := likelihood.value(x)):
        return None
    score = likelihood.score(x)
    for _ in range(_MOST_STEPS):
        check_deadline()
        slope = np.where(moving, score, 0.0)
        step = covariance @ slope
        if not np.isfinite(gain := float(slope @ step) / 2):
            return None
        if gain < negligible_gain(value):
            return SecantEnd(x, value + gain, score, covariance, is_top=True)
        step = allowed_step(x, step)
        if (higher := _backtracked(likelihood, x, value, step, float(slope @ step))) is None:
            break
        move, value = higher
        x, score = x + move, likelihood.score(x + move)
        change = slope - np.where(moving, score, 0.0)
        if (curvature := move @ change) > 0:
            expected = covariance @ change
            half = np.outer(move, (1 + change @ expected / curvature) / 2 * move - expected)
            covariance = covariance + (half + half.T) / curvature
    return SecantEnd(x, value, score, covariance, is_top=False)


def _backtracked(
    likelihood: Likelihood, x: Vector, value: float, step: Vector, rate: float
) -> tuple[Vector, float] | None:
    """A share of the step that gains, and the value there. Each trial tops the last parabola."""
    for _ in range(_MOST_TRIALS):
        if (gain := likelihood.value(x + step) - value) > rate / 10:
            return step, value + gain
        share = float(np.clip(rate / (rate - gain) / 2, *_SHORTENING))
        step, rate = share * step, share * rate
    return None


class SecantInformation(SameValues):
    """Updates the information from the change in the score (BFGS), and measures it when stale."""

    def __init__(self, inner: Likelihood, free: Mask, watched: Mask) -> None:
        super().__init__(inner)
        self._free, self._watched, self.was_convex = free, watched, False
        self._last: tuple[Vector, Expansion] | None = None
        self._age = 0

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        score = self._inner.score(x)
        information = self._updated(x, score)
        self._age = 0 if information is None else self._age + 1
        if information is None:
            information = self._inner.expand(x).information
            self.was_convex |= is_indefinite(information, self._watched)
        self._last = x, Expansion(self._inner.value(x), score, information)
        return self._last[1]

    def _updated(self, x: Vector, score: Vector) -> Matrix | None:
        if self._last is None or self._age >= max(15, self.size // 3):
            return None
        cells, (there, before) = np.ix_(self._free, self._free), self._last
        step, change = (x - there)[self._free], (before.score - score)[self._free]
        block = before.information[cells]
        expected = block @ step
        if cholesky(block) is None or not step @ change > _LEAST_CURVATURE * (step @ expected):
            return None
        information = np.zeros((x.size, x.size))
        information[cells] = block + np.outer(change, change) / (step @ change)
        information[cells] -= np.outer(expected, expected) / (step @ expected)
        return information
