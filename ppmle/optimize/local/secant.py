"""BFGS, with a line search or in a trust region, for a likelihood whose Hessian is costly."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector, replaced
from ppmle.deadline import check_deadline
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.quadratic import cholesky, is_indefinite
from ppmle.optimize.local.trust_region import Observer, TrustRegion
from ppmle.optimize.objective import Settings
from ppmle.optimize.reparametrisations import SameValues, Unbounded

_MOST_STEPS, _MOST_TRIALS = 25, 8
_LONGEST_APPROACH = 100  # In steps, beyond one for each coordinate.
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
    negligible_gain: Callable[[float, Vector], float],
    allowed_step: Callable[[Vector, Vector], Vector],
) -> SecantEnd | None:
    """BFGS within the span of a covariance. None if it meets a value or slope that is not finite.

    ``negligible_gain`` is given the value and the score, and ``allowed_step`` the point and a step.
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
        if gain < negligible_gain(value, score):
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


class Approach(NamedTuple):
    """The way taken, and whether the likelihood curved upward on it in the watched coordinates."""

    path: list[tuple[Vector, float]]
    was_convex: bool


@np.errstate(all="ignore")
def secant_approach(
    likelihood: Likelihood,
    start: Vector,
    box: Box,
    settings: Settings,
    watched: Mask | None = None,
    most_hessians: float = np.inf,
) -> Approach:
    """Climb by quasi-Newton steps, on a scale on which no bound can be reached."""
    path = [(start, likelihood.value(start))]

    def observe(u: Vector, value: float) -> None:
        check_deadline()
        path.append((box.constrain(u), value))
        if settings.on_step:
            settings.on_step(value)
        if secant.n_measured > most_hessians:
            raise _NoSaving

    watched = box.unlimited if watched is None else watched
    secant = _SecantInformation(Unbounded(likelihood, box), box.free, watched)
    region = TrustRegion(secant, Box.unbounded(start.size).holding(~box.free, start), box.bounded)
    limit = min(_LONGEST_APPROACH + start.size, settings.max_iterations // 2)
    with suppress(_NoSaving):
        u = _with_scales_raised(secant, box.unconstrain(start), box.bounded, observe)
        region.climb(u, settings.tolerance, limit, observe)
    return Approach(path, secant.was_convex)


def _with_scales_raised(
    likelihood: Likelihood, u: Vector, scales: Mask, observe: Observer
) -> Vector:
    """A scale so small that it makes most of the loss would spoil every update of the Hessian."""
    for _ in range(scales.sum()):
        value, pulls = likelihood.value(u), np.where(scales, likelihood.score(u), 0.0)
        if not pulls[j := int(np.argmax(pulls))] > abs(value) / 2:
            break
        while (higher := likelihood.value(raised := replaced(u, j, u[j] + 1))) > value + 1:
            observe(u := raised, value := higher)
    return u


class _NoSaving(Exception):
    """The updates keep failing, so that Newton's steps would cost no more."""


class _SecantInformation(SameValues):
    """Updates the information from the change in the score (BFGS), and measures it when stale."""

    def __init__(self, inner: Likelihood, free: Mask, watched: Mask) -> None:
        super().__init__(inner)
        self._free, self._watched, self.was_convex = free, watched, False
        self._last: tuple[Vector, Expansion] | None = None
        self._age = self.n_measured = 0
        self._scored: tuple[Vector, Vector] | None = None

    def score(self, x: Vector) -> Vector:
        if self._scored is None or not np.array_equal(x, self._scored[0]):
            self._scored = x, self._inner.score(x)
        return self._scored[1]

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        score = self.score(x)
        information = self._updated(x, score)
        self._age = 0 if information is None else self._age + 1
        if information is None:
            information = self._inner.expand(x).information
            self.n_measured += 1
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
