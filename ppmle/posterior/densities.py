"""The marginal prior density of one parameter element, for plots."""

import numpy as np
from numpy.typing import ArrayLike

from ppmle.arrays import Vector
from ppmle.fitting.result import Fit
from ppmle.likelihood.function import GraphFunction
from ppmle.posterior.result import Comparison


def prior_density(source: Fit | Comparison, label: str, grid: ArrayLike) -> Vector:
    """The marginal prior density of one element on a grid; NaN where it is not known."""
    fit = source if isinstance(source, Fit) else source.fit
    problem, solution = fit.engine("A prior's density")
    graph, space, grid = problem.graph, problem.space, np.asarray(grid, dtype=float)
    [position] = fit.layout.locate(label)
    name = next(n for n, where in fit.layout.slices.items() if where.start <= position < where.stop)
    term = graph.term(graph.model[name])
    if term.shape != fit.layout[name].shape or (j := space.coordinate_of[position]) < 0:
        return np.full(grid.shape, np.nan)
    logp, row = GraphFunction(term.logp, space), position - fit.layout.slices[name].start
    points = (np.where(np.arange(space.size) == j, value, solution.point) for value in grid)
    return np.exp([logp.value(point)[row] for point in points])
