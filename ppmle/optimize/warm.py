"""A search near a known maximum: its guesses, and one climb from the best, with no diagnosis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.constrained.elimination import VariableElimination, elimination_at
from ppmle.optimize.constrained.likelihood import ConstrainedLikelihood
from ppmle.optimize.constrained.search import ascend, feasible_elimination
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.repair import repaired
from ppmle.optimize.solution import Solution
from ppmle.tolerances import NEAR_TOP_LOGLIK

_ACROSS = (-30, -3, 3, 30)  # In standard errors: moves that may cross a pole.

# The values of the held functions, and the maximum there.
type Known = tuple[Vector, Vector]


@dataclass(frozen=True, eq=False)
class Predictor:
    """``se`` has the standard errors of the held ``function``, with 0 where there is none."""

    box: Box
    solution: Solution
    function: VectorFunction
    se: Vector
    # Whether the data leave the function open, so that it moves along a ridge.
    is_open: bool

    def guesses(self, values: Vector, known: list[Known], first: Vector | None) -> list[Vector]:
        """From the two nearest known maxima, or from the point ``first``. The last is that one."""
        spread = np.where(self.se > 0, self.se, 1.0)
        (at, x), *others = sorted(
            known, key=lambda k: (k[1] is not first, np.linalg.norm((k[0] - values) / spread))
        )
        gap = values - at
        guesses = self._moved(x, self._tangent @ gap)
        if others and (chord := (at - others[0][0]) / spread).any():
            share = (gap / spread) @ chord / (chord @ chord)
            rest = self._tangent @ (gap - share * chord * spread)
            guesses += self._moved(x, share * (x - others[0][1]) + rest)
            guesses += _by_powers(others[0], (at, x), values)
        return [*guesses, x]

    def across(self) -> list[Vector]:
        """Far points on both sides: no small step takes a function such as 1/b past its pole."""
        return [self.solution.point + size * (self._tangent @ self.se) for size in _ACROSS]

    def held_cov_factor(self, free: Mask) -> Matrix:
        """A factor of the free coordinates' covariance at the solution, given the function."""
        return np.where(free[:, None], self._given_function, 0.0)

    def held_covariance(self, free: Mask) -> Matrix:
        """The product of that factor with its transpose, by a change of low rank to the fit's."""
        cov_factor = self.solution.cov_factor
        shared = cov_factor @ self.function.jacobian(self.solution.point, cov_factor).T
        return (self.solution.covariance - self._tangent @ shared.T) * np.outer(free, free)

    @cached_property
    def _given_function(self) -> Matrix:
        cov_factor = self.solution.cov_factor
        return cov_factor - self._tangent @ self.function.jacobian(self.solution.point, cov_factor)

    @cached_property
    def _tangent(self) -> Matrix:
        """The regression of the coordinates on the function; along a ridge, the ridge itself."""
        solution = self.solution
        directions = solution.flat if solution.flat.size and self.is_open else solution.cov_factor
        slopes = self.function.jacobian(solution.point, directions)
        return directions @ np.linalg.pinv(np.nan_to_num(slopes, posinf=0, neginf=0))

    def _moved(self, x: Vector, move: Vector) -> list[Vector]:
        if self.box.contains(x + 2 * move):
            return [x + move]
        return [self.box.moved(x, move), *[x + move] * self.box.contains(x + move)]


def _by_powers(far: Known, near: Known, values: Vector) -> list[Vector]:
    """A long stride along a curved ridge, such as that of a product, follows a power law."""
    at, x = near
    with np.errstate(all="ignore"):
        ahead, behind = np.log(values[0] / at[0]), np.log(at / far[0])[0]
        guess = x * (x / far[1]) ** (ahead / behind)
    return [np.where(np.isfinite(guess), guess, x)] if abs(ahead) > 1 else []


def search_start(objective: Objective, solution: Solution) -> Vector:
    """Where the search began; or, if that was already out on a plateau, a point further in."""
    x, value = solution.path[0]
    if value < solution.loglik - NEAR_TOP_LOGLIK:
        return x
    return np.where(solution.limit == solution.point, x, objective.box.centre)


def off_plateau(objective: Objective, solution: Solution) -> tuple[Vector, float]:
    """The point on the search's way at which the likelihood was all but at its top."""
    floor, box = solution.loglik - NEAR_TOP_LOGLIK, objective.box
    start = search_start(objective, solution)
    steps = [(start, -np.inf), *solution.path, (solution.point, solution.loglik)]
    first = next(k for k, (_, value) in enumerate(steps) if value > floor)
    (x, value), low = steps[first], steps[first - 1][0]
    for _ in range(40):
        middle = projected(objective.conditions, (low + x) / 2, box, solution.units)
        if middle is None or value < solution.loglik - NEAR_TOP_LOGLIK / 10:
            break
        if (there := objective.likelihood.value(middle)) > floor:
            x, value = middle, there
        else:
            low = middle
    return x, value


class EndPoint(NamedTuple):
    """Under conditions, ``ascent`` is in the coordinates of ``constrained``."""

    constrained: ConstrainedLikelihood | None
    ascent: Ascent

    @property
    def point(self) -> Vector:
        y = self.ascent.point
        return y if self.constrained is None else self.constrained.lifted_or_anchor(y)

    @property
    def value(self) -> float:
        return self.ascent.value


def climb_from_best(
    objective: Objective, guesses: list[Vector], unit: Vector, settings: Settings
) -> EndPoint | None:
    """None if no guess has a likelihood, and the last cannot be moved to where it has."""
    likelihood, box = objective.likelihood, objective.box
    points = [box.clip(guess) for guess in guesses]
    if not objective.conditions:
        values = [likelihood.value(x) for x in points]
        is_possible = max(values) > -np.inf
        x = points[np.argmax(values)] if is_possible else repaired_start(objective, points[-1])
        return None if x is None else EndPoint(None, maximize(likelihood, x, box, settings))
    found = [e for x in points if (e := feasible_elimination(objective, x, unit))]
    if not found and box.touching(points[-1]).any():
        inside = feasible_elimination(objective, box.interior(points[-1]), unit)
        found = [inside] if inside else []
    if not (found := found or _within_support(objective, points[-1], unit)):
        return None
    best = max(found, key=lambda elimination: likelihood.value(elimination.anchor))
    return EndPoint(*ascend(likelihood, best, settings))


def repaired_start(objective: Objective, x: Vector) -> Vector | None:
    """Where a value puts the data outside their support, other parameters may make up for it."""
    if (boundaries := _boundaries(objective.likelihood)) is not None:
        blocked = np.nan_to_num(boundaries.jacobian(x))[~(boundaries.value(x) > 0)]
        if blocked.any() and not blocked[:, objective.box.free].any():
            return None
    if (x == objective.least)[~objective.box.free].any():
        return None
    return repaired(objective.likelihood, x, objective.box)


def _boundaries(likelihood: Likelihood) -> VectorFunction | None:
    return None if likelihood.nonsmooth is None else likelihood.nonsmooth.boundaries


def _within_support(objective: Objective, x: Vector, unit: Vector) -> list[VariableElimination]:
    """Under conditions, an elimination at a point where the data are possible, if one is found."""
    if (boundaries := _boundaries(objective.likelihood)) is None:
        return []
    point = projected(objective.conditions, x, objective.box, unit)
    if point is None or not (boundaries.value(point) < 0).any():
        return []
    if (elimination := elimination_at(objective.conditions, point, objective.box, unit)) is None:
        return []
    constrained = ConstrainedLikelihood(objective.likelihood, elimination)
    y = repaired_start(objective.seen_as(constrained, elimination.box), elimination.lowered(point))
    return [] if y is None else [replace(elimination, anchor=constrained.lifted_or_anchor(y))]
