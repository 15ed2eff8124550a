"""Points from which a search along a profile can set out, where the obvious one will not do."""

from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.likelihood.partitioned import each_part
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.constrained.elimination import (
    ConstrainedLikelihood,
    VariableElimination,
    exchange_at,
)
from ppmle.optimize.repair import repaired
from ppmle.optimize.solution import Peak, Solution
from ppmle.problem.functions.lookup import units_of
from ppmle.problem.problem import Problem

_NEARLY = 1e-2
# In log-likelihood: maxima this close are equally high, and one this far down is in no interval.
_TIED, _IRRELEVANT = 1e-4, 50.0


def rival_maxima(problem: Problem, solution: Solution) -> list[Peak]:
    """The other maxima but for spikes, each in the labelling that is nearest to the estimate."""
    peaks = [
        replace(peak, point=_finite_point(problem, solution, peak.point))
        for peak in solution.peaks[1:]
        if not peak.remark and peak.loglik > solution.loglik - _IRRELEVANT
    ]
    peaks.sort(key=lambda peak: np.linalg.norm((peak.point - solution.point) / units_of(solution)))
    kept = [Peak(solution.point, solution.loglik, 1)]
    for peak in peaks:
        tied = (other.point for other in kept if abs(other.loglik - peak.loglik) < _TIED)
        if not any(_is_relabelling(problem, x, peak.point) for x in tied):
            kept.append(peak)
    return kept[1:]


def _finite_point(problem: Problem, solution: Solution, limit: Vector) -> Vector:
    x = np.where(np.isnan(limit), solution.point, limit)
    if np.isfinite(x).all():
        return x
    size = np.maximum(np.abs(solution.point), units_of(solution)) * np.sign(x)
    stand_ins = (np.where(np.isinf(x), times * size, x) for times in (1e1, 1e2, 1e4, 1e8))
    return max(stand_ins, key=problem.likelihood.value)


def _is_relabelling(problem: Problem, x: Vector, other: Vector) -> bool:
    """Whether two points give every observation the same likelihood."""

    def is_alike(part: Likelihood) -> bool:
        return np.allclose(part.pointwise(x), part.pointwise(other), 0, _NEARLY)

    try:
        return all(each_part(problem.likelihood, is_alike))
    except ModelError:
        return True


def search_start(problem: Problem, solution: Solution) -> Vector:
    """Where the search began; or, if that was already out on a plateau, a point further in."""
    x, value = solution.path[0]
    if value < solution.loglik - _NEARLY:
        return x
    return np.where(solution.limit == solution.point, x, problem.box.centre)


def off_plateau(problem: Problem, solution: Solution) -> tuple[Vector, float]:
    """The point on the search's way at which the likelihood was all but at its top."""
    floor, box = solution.loglik - _NEARLY, problem.box
    start = search_start(problem, solution)
    steps = [(start, -np.inf), *solution.path, (solution.point, solution.loglik)]
    first = next(k for k, (_, value) in enumerate(steps) if value > floor)
    (x, value), low = steps[first], steps[first - 1][0]
    for _ in range(40):
        middle = projected(problem.conditions, (low + x) / 2, box, units_of(solution))
        if middle is None or value < solution.loglik - _NEARLY / 10:
            break
        if (height := problem.likelihood.value(middle)) > floor:
            x, value = middle, height
        else:
            low = middle
    return x, value


def repaired_start(problem: Problem, x: Vector) -> Vector | None:
    """Where a value puts the data outside their support, other parameters may make up for it."""
    likelihood, edges = problem.likelihood, problem.likelihood.edges
    if edges is not None and edges.walls is not None:
        blocked = np.nan_to_num(edges.walls.jacobian(x))[~(edges.walls.value(x) > 0)]
        if blocked.any() and not blocked[:, problem.box.free].any():
            return None
    if (x == problem.space.box[0])[~problem.box.free].any():
        return None
    return repaired(likelihood, x, problem.box)


def within_walls(problem: Problem, x: Vector, unit: Vector) -> list[VariableElimination]:
    """Under conditions, an exchange at a point where the data are possible, if one is found."""
    edges, conditions = problem.likelihood.edges, problem.conditions
    if edges is None or edges.walls is None:
        return []
    point = projected(conditions, x, problem.box, unit)
    if point is None or not (edges.walls.value(point) < 0).any():
        return []
    if (exchange := exchange_at(conditions, point, problem.box, unit)) is None:
        return []
    view = ConstrainedLikelihood(problem.likelihood, exchange)
    y = repaired_start(replace(problem, likelihood=view, box=exchange.box), exchange.lowered(point))
    return [] if y is None else [replace(exchange, anchor=view.lifted_or_anchor(y))]
