"""A mixture under inequalities, which often only say in what order its components come.

Their edges would stop most of its starts. So it is searched without them, and then relabelled.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.model.space import Space
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.solution import SearchFailed
from ppmle.optimize.solve import solve
from ppmle.problem.problem import Problem
from ppmle.problem.starts import Starts
from ppmle.tolerances import SEARCH_ERROR_LOGLIK


def allowed_maximum(problem: Problem, start: Vector, starts: Starts) -> Vector | None:
    """A copy of the unrestricted maximum that meets the inequalities, if one can be found."""
    conditions = problem.conditions
    if not (conditions and problem.is_mixture) or conditions.is_equality.any():
        return None
    free = replace(problem, conditions=Conditions.none()).objective
    try:
        best = solve(free, start, starts=starts.count, random_seed=starts.random_seed)
    except SearchFailed:
        return None
    if best.runs_away or best.is_unbounded:
        return None
    for peak in (best.point, *(peak.point for peak in best.peaks)):
        for x in _relabellings(problem.space, peak):
            is_allowed = problem.box.contains(x) and not conditions.excess(x).any()
            if is_allowed and problem.likelihood.value(x) > best.loglik - SEARCH_ERROR_LOGLIK:
                return x
    return None


def _relabellings(space: Space, x: Vector) -> Iterator[Vector]:
    """The point, and then with its components sorted by each of its vectors, up and down."""
    yield x
    natural = space.named(x)
    for key in (values for values in natural.values() if values.ndim in (1, 2) and len(values) > 1):
        for column in key.reshape(len(key), -1).T:
            for order in (np.argsort(column), np.argsort(-column)):
                moved = {
                    name: own.take(order, own.shape.index(len(key)))
                    if len(key) in own.shape
                    else own
                    for name, own in natural.items()
                }
                yield space.coordinates(space.layout.join(moved))
