"""The search of a marginal likelihood, in which a Hessian costs a score for each parameter."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix, Seed, Vector
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.model.support import charts
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.search import solve_restricted
from ppmle.optimize.local.quadratic import cholesky, made_positive
from ppmle.optimize.local.trust_region import TrustRegion
from ppmle.optimize.reparametrisations import Unbounded
from ppmle.optimize.solution import SearchFailed, Solution, Trouble
from ppmle.problem.problem import Problem

# So near that the information at the end serves for the last Newton step too.
_NEAR = 3e-7
_MOST_STEPS = 100
# A likelihood that is not concave in the coefficients gets this many starts.
_STARTS = 4
# In standard errors.
_CLEAR_OF_ZERO = 3.0


class Approach(NamedTuple):
    """The way taken, and whether the likelihood curved upward on it in the coefficients."""

    path: list[tuple[Vector, float]]
    was_convex: bool


def search(
    problem: Problem,
    start: Vector,
    starts: int | None,
    random_seed: Seed,
    approached: Approach | None = None,
) -> Solution:
    """Approach by quasi-Newton steps, then let the usual search finish and diagnose."""

    def solved(x: Vector, count: int | None = starts) -> Solution:
        return solve_restricted(problem, x, starts=count, random_seed=random_seed)

    is_plain = not (problem.conditions or problem.space.discrete.any())
    is_plain = is_plain and not problem.likelihood.may_have_several_maxima(start, problem.box.free)
    if not is_plain or problem.settings.method != "newton" or (starts or 1) > 1:
        return solved(start)
    path, was_convex = approached or approach(problem, start)
    is_doubtful = was_convex and starts is None
    try:
        solution = solved(path[-1][0], _STARTS if is_doubtful else starts)
    except SearchFailed:
        return solved(start)
    if not set(solution.troubles) <= {Trouble.BOUND}:
        # The diagnosis reads a runaway from the way that its own search came.
        return _better(solved(start), solution)
    solution = replace(solution, path=(*path[:-1], *solution.path))
    for mirrored in _mirror_images(problem, solution):
        try:
            solution = _better(solution, solved(mirrored, 1))
        except SearchFailed:
            continue
    return solution


def _better(first: Solution, second: Solution) -> Solution:
    return second if second.loglik > first.loglik + 1e-6 else first


def approach(problem: Problem, start: Vector) -> Approach:
    box, settings = problem.box, problem.settings
    path = [(start, problem.likelihood.value(start))]

    def observe(u: Vector, value: float) -> None:
        path.append((box.constrain(u), value))
        if settings.on_step:
            settings.on_step(value)

    open_box = Box.unbounded(start.size).fixing(~box.free, start[~box.free])
    coefficients = box.free & ~box.bounded
    for variance in problem.variances:
        where = problem.space.slices[variance.name]
        coefficients[where] &= not (variance.is_log or box.bounded[where].any())
    view = _Secant(Unbounded(problem.likelihood, box), box.free, coefficients)
    region = TrustRegion(view, open_box, box.bounded)
    limit = min(_MOST_STEPS + start.size, settings.max_iterations // 2)
    with np.errstate(all="ignore"):
        region.climb(box.unconstrain(start), max(_NEAR, settings.tolerance), limit, observe)
    return Approach(path, view.was_convex)


def _mirror_images(problem: Problem, solution: Solution) -> Iterator[Vector]:
    """A singular covariance often has another maximum with its correlations reversed."""
    x, se = solution.point, np.linalg.norm(solution.root, axis=1)
    touching = np.isin(np.arange(x.size), solution.troubles.get(Trouble.BOUND, []))
    for parameter in problem.space.parameters:
        if not isinstance(parameter.chart, charts.CholeskyFactor | charts.Covariance):
            continue
        where = problem.space.slices[parameter.field.name]
        rows, columns = np.tril_indices(int(np.sqrt(2 * (where.stop - where.start))))
        if rows.size != where.stop - where.start:
            continue
        for column in np.unique(columns) if touching[where].any() else ():
            below = where.start + np.flatnonzero((columns == column) & (rows > column))
            if x[below].any():
                image = np.where(np.isin(np.arange(x.size), below), -x, x)
                # Near zero, the diagonal would only lead back to the maximum that is known.
                diagonal = where.start + np.flatnonzero((columns == column) & (rows == column))
                image[diagonal] = np.maximum(x, _CLEAR_OF_ZERO * se)[diagonal]
                yield problem.box.clip(image)


def _is_indefinite(information: Matrix) -> bool:
    return bool(np.isfinite(information).all() and made_positive(information)[1])


class _Secant(Likelihood):
    """Updates the information from the change in the score (BFGS), and measures it when stale."""

    def __init__(self, inner: Likelihood, free: Mask, watched: Mask) -> None:
        self._watched, self.was_convex = np.ix_(watched, watched), False
        self._inner, self._free, self.size = inner, free, inner.size
        self._last: tuple[Vector, Expansion] | None = None
        self._age = 0

    def value(self, x: Vector) -> float:
        return self._inner.value(x)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        score = self._inner.score(x)
        information = self._updated(x, score)
        self._age = 0 if information is None else self._age + 1
        if information is None:
            information = self._inner.expand(x).information
            self.was_convex |= _is_indefinite(information[self._watched])
        self._last = x, Expansion(self._inner.value(x), score, information)
        return self._last[1]

    def _updated(self, x: Vector, score: Vector) -> Matrix | None:
        if self._last is None or self._age >= max(15, self.size // 3):
            return None
        cells, (there, before) = np.ix_(self._free, self._free), self._last
        step, change = (x - there)[self._free], (before.score - score)[self._free]
        block = before.information[cells]
        expected = block @ step
        if cholesky(block) is None or not step @ change > 0.02 * (step @ expected):
            return None
        information = np.zeros((x.size, x.size))
        information[cells] = block + np.outer(change, change) / (step @ change)
        information[cells] -= np.outer(expected, expected) / (step @ expected)
        return information
