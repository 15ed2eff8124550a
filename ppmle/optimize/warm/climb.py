"""One local search from the best of some guesses, under any conditions, with no diagnosis."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Vector
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.constrained.elimination import VariableElimination, elimination_at
from ppmle.optimize.constrained.likelihood import ConstrainedLikelihood
from ppmle.optimize.constrained.search import ascend, feasible_elimination
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.repair import repaired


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
