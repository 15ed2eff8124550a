"""The null distribution: a chi-square, or on a boundary a mixture (Self and Liang 1987)."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import linalg, optimize

from ppmle.arrays import Mask, Matrix, Vector, axes, axes_of, replaced, unit_rows
from ppmle.errors import ModelError
from ppmle.inference.hypotheses.result import SIMULATE, Reference
from ppmle.likelihood.differences import step_along
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.reparametrisations import OuterProduct
from ppmle.problem.problem import Problem

_DRAWS = 40_000  # Enough to simulate the weights of a mixture to within 0.005.
# A log-likelihood that changes by less does not depend on the change, but for its integrals' error.
_UNCHANGED_LOGLIK = 1e-7
_NO_SCORE = 1e-8  # Squared scores below this share of the information are zero.
_ACTIVE = 1e-8  # In standard errors: a bound or an inequality this near its limit is active.
# In standard errors: how far inside the tested bounds the steps of the differences are sized.
_JUST_INSIDE = 1e-3
_OFF_BOUND = 1e-6  # The share of the way to the centre by which that point leaves any other bound.
_SINGULAR = 1e-10  # An eigenvalue of the information, on a unit diagonal, that is rounding.
_IN_SPAN = 1e-6  # A unit normal this near the span of the tested ones lies in it.
# A logarithm this far from its estimate stands for infinity.
_FEW_ERRORS = 5  # Over fewer standard errors than this, any likelihood can seem level.
_FAR_LOGARITHM = 50.0
_ON_BOUNDARY = "The hypothesis is on the edge of the parameter space"


@dataclass(frozen=True, eq=False)
class ActiveSet:
    """The bounds and inequalities that hold at a null point ``x``, by their inward normals.

    ``forced`` are those that the hypothesis itself puts there, and ``incidental`` the rest.
    """

    problem: Problem
    x: Vector
    unit: Vector
    forced: Matrix
    incidental: Matrix

    @cached_property
    def is_degenerate(self) -> bool:
        """Whether the score is zero whatever the data, as a standard deviation's is at 0."""
        if not len(self.forced):
            return False
        likelihood, inward = self.problem.likelihood, self._inward
        _, score, information = likelihood.expand(self.x, inward)
        spread = score**2
        with suppress(ModelError):
            spread = np.sum(likelihood.map_blocks(_squared_scores, self.x, inward), axis=0)
        return not (spread > _NO_SCORE * np.abs(information.diagonal())).all()

    def reference(self, df: int) -> Reference:
        count = len(self.forced)
        notes: tuple[str, ...] = ()
        if len(self.incidental):
            notes = (
                "Another parameter is on an edge under the hypothesis, so the null distribution is "
                "approximate. lr_test(..., bootstrap=999) simulates it.",
            )
        if not count:
            return Reference.chi2(df, *notes)
        # Variances that have covariances with each other fill no orthant, but a rounder cone.
        is_orthant = count <= df and not (count < df and self.is_degenerate)
        weights = [0.5, 0.5] if count == 1 else self._weights() if is_orthant else None
        if weights is None:
            note = (
                f"{_ON_BOUNDARY} in several directions, and the p-value is an upper bound (Kodde "
                f"and Palm 1986). {SIMULATE}"
            )
            return Reference(df, {df - 1: 0.5, df: 0.5}, (note, *notes))
        mixture = {df - count + k: float(weight) for k, weight in enumerate(weights)}
        return Reference(df, mixture, (f"{_ON_BOUNDARY}, which the mixture allows for.", *notes))

    @cached_property
    def _inward(self) -> Matrix:
        """Directions that each leave one forced bound, and stay on the others."""
        return self.unit[:, None] * np.linalg.pinv(self.forced * self.unit)

    def _weights(self) -> list[float] | None:
        """Those of the mixture, or None if no information near ``x`` is positive definite."""
        likelihood, x, box = self.problem.likelihood, self.x, self.problem.box
        equalities = self.problem.conditions.equalities
        kept = np.vstack([axes_of(~box.free).T, self.incidental, equalities.slopes(x)])
        basis = self.unit[:, None] * linalg.null_space(unit_rows(kept * self.unit))
        attempts = [] if self.is_degenerate else [(likelihood, x)]
        # Just inside, the rows' scores in a standard deviation are those in its variance, scaled.
        inside = box.interior(x + self._inward.sum(axis=1) * _JUST_INSIDE, _OFF_BOUND)
        value = likelihood.value(inside)
        steps = [step_along(likelihood.value, inside, d, value) for d in self._inward.T]
        attempts.append((OuterProduct(likelihood), box.clip(x + self._inward @ steps)))
        for source, point in attempts:
            with suppress(ModelError, np.linalg.LinAlgError, ValueError):
                information = source.expand(point, basis).information
                if np.linalg.eigvalsh(correlations(information))[0] > _SINGULAR:
                    normals = self.forced @ basis
                    return orthant_weights(normals @ np.linalg.solve(information, normals.T))
        return None


def active_at(
    problem: Problem, x: Vector, unit: Vector, tested: Matrix, infinite: Mask
) -> ActiveSet:
    """``tested`` has the slopes of all the equalities that hold under the hypothesis."""
    box, conditions, loglik = problem.box, problem.conditions, problem.likelihood.value
    for bound in (box.lower, box.upper):
        on = np.where(np.abs(x - bound) < _ACTIVE * unit, bound, x)
        # A probability of 1e-12 is as near to its bound, but the likelihood still changes there.
        if (on != x).any() and abs(loglik(x) - loglik((x + on) / 2)) < _UNCHANGED_LOGLIK:
            x = on
    senses = 1.0 * (x == box.lower) - ((x == box.upper) | infinite)
    for j in np.flatnonzero((x == 0) & tested.any(axis=0)).tolist():
        senses[j] += is_signed_scale(problem, x, j, unit)
    on_bound = np.flatnonzero(box.free & (senses != 0) & ~problem.space.discrete)
    slopes, value = conditions.slopes(x) * box.free, conditions.function.value(x)
    near = _ACTIVE * np.linalg.norm(slopes * unit, axis=1)
    sides = 1.0 * (value - conditions.lower <= near) - (conditions.upper - value <= near)
    normals = np.vstack(
        [(axes(x.size, on_bound) * senses[on_bound]).T, (slopes.T * sides).T[sides != 0]]
    )
    span, scaled = unit_rows(tested * unit), unit_rows(normals * unit)
    is_forced = np.linalg.norm(scaled - scaled @ np.linalg.pinv(span) @ span, axis=1) < _IN_SPAN
    return ActiveSet(problem, x, unit, normals[is_forced], normals[~is_forced])


def has_boundary(problem: Problem, x: Vector, j: int) -> bool:
    """Whether it has a bound, or is a random effect's scale that is signed or a logarithm."""
    return problem.box.bounded[j] or problem.latents.is_scale(x, j)


def is_signed_scale(problem: Problem, x: Vector, j: int, unit: Vector) -> bool:
    """Whether only the size of a coordinate counts, so that 0 is like any bound."""
    if problem.box.bounded[j] or not problem.latents.is_scale(x, j):
        return False
    left, zero, right = (problem.likelihood.value(replaced(x, j, k * unit[j])) for k in (-1, 0, 1))
    return bool(abs(left - right) < _UNCHANGED_LOGLIK < abs(left - zero))


def vanishing_logarithms(problem: Problem, x: Vector, j: int, unit: Vector) -> list[float]:
    """Values that stand for an infinite logarithm, past which the likelihood stays level."""

    def is_level(move: float) -> bool:
        far, beyond = (problem.likelihood.value(replaced(x, j, x[j] + k * move)) for k in (1, 1.2))
        return abs(far - beyond) < _UNCHANGED_LOGLIK

    is_far = _FEW_ERRORS * unit[j] < _FAR_LOGARITHM or has_boundary(problem, x, j)
    return [x[j] + move for move in (-_FAR_LOGARITHM, _FAR_LOGARITHM) if is_far and is_level(move)]


def orthant_weights(covariance: Matrix) -> list[float]:
    """The chance that 0, 1, ... elements are positive when a normal is projected on an orthant."""
    count = len(covariance)
    if count <= 3:
        every, none = _orthant(covariance), _orthant(np.linalg.inv(covariance))
        return [none, 0.5, every] if count == 2 else [none, 0.5 - every, 0.5 - none, every]
    whiten = np.linalg.inv(np.linalg.cholesky(correlations(covariance)))
    draws = np.random.default_rng(0).standard_normal((_DRAWS, count))
    positive = [np.count_nonzero(optimize.nnls(whiten, draw)[0]) for draw in draws]
    return (np.bincount(positive, minlength=count + 1) / _DRAWS).tolist()


def _orthant(covariance: Matrix) -> float:
    """The probability that two or three centred normals are all positive."""
    count, correlation = len(covariance), correlations(covariance)
    angles = sum(np.arcsin(correlation[pair]) for pair in combinations(range(count), 2))
    return float(0.5**count + angles / (2 ** (count - 1) * np.pi))


def correlations(covariance: Matrix) -> Matrix:
    scale = np.sqrt(np.abs(covariance.diagonal()))
    return covariance / np.outer(scale, scale)


def _squared_scores(likelihood: Likelihood, x: Vector, directions: Matrix) -> Vector:
    return ((np.nan_to_num(likelihood.scores(x)) @ directions) ** 2).sum(axis=0)
