"""Finds a likelihood's support boundaries, kinks and steps in the graphs of its terms."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppmle.arrays import Indices, Mask, Vector, axes, replaced
from ppmle.graph.analysis.comparisons import find_nonsmoothness
from ppmle.graph.analysis.dependence import depends_on
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.likelihood.nonsmooth.smoothing import Smoothing
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.terms import TermLikelihood

# A longer vector is a regression's coefficients, not a few thresholds.
_MOST_THRESHOLDS = 4
# Newton's first step has found the zeros of linear margins if a second agrees this well. Any other
# zero is found once a step is this small a share of it, which is rounding.
_SAME_ZEROS, _CONVERGED = 1e-10, 1e-13


class GraphNonsmoothSet:
    """The ``NonsmoothSet`` of a sum of terms."""

    def __init__(self, parts: Sequence[TermLikelihood], anchor: Vector) -> None:
        self._space = parts[0].space
        self._found = [find_nonsmoothness(p.term.logp, list(self._space.inputs)) for p in parts]
        self._boundaries = [margin for found in self._found for margin in found.boundaries]
        self._kinks = [m for found in self._found for some in found.kinks.values() for m in some]
        self._parts, self._anchor = parts, anchor

    @cached_property
    def boundaries(self) -> GraphFunction | None:
        return GraphFunction(joined(self._boundaries), self._space) if self._boundaries else None

    @cached_property
    def kinks(self) -> GraphFunction | None:
        return GraphFunction(joined(self._kinks), self._space) if self._kinks else None

    @cached_property
    def stepwise(self) -> Mask:
        smooth = set().union(*(found.smooth_in for found in self._found))
        mask = np.zeros(self._space.size, dtype=bool)
        for symbol, where in self._space.inputs.items():
            if symbol not in smooth:
                at_boundaries = depends_on(self._boundaries, [symbol], smoothly=True)
                mask[where] = depends_on(self._kinks, [symbol]) or not at_boundaries
        return mask

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        sizes = {symbol: at.stop - at.start for symbol, at in self._space.inputs.items()}
        margins = [
            margin
            for margin in self._kinks
            if not all(margin.type.broadcastable)
            and sum(n for s, n in sizes.items() if depends_on([margin], [s])) <= _MOST_THRESHOLDS
        ]
        if not margins:
            return {}
        function = GraphFunction(joined(margins), self._space)
        slopes = function.jacobian(x)
        alone = np.isfinite(function.value(x)) & (np.count_nonzero(slopes, axis=1) == 1)
        rows = {int(j): np.flatnonzero(alone & (slopes[:, j] != 0)) for j in function.columns}
        return {j: _zeros(function, x, j, some) for j, some in rows.items() if some.size}

    def smoothed(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        return self._smoothing.at(x, width, frozen=frozen)

    @cached_property
    def _smoothing(self) -> Smoothing:
        return Smoothing(self._parts, self._found, self._anchor)


@np.errstate(all="ignore")
def _zeros(function: GraphFunction, x: Vector, coordinate: int, rows: Indices) -> Vector:
    """Where each of these margins crosses zero as one coordinate moves, by Newton's method."""
    direction = axes(x.size, np.array([coordinate]))

    def newton(position: float) -> Vector:
        point = replaced(x, coordinate, position)
        return position - function.value(point) / function.jacobian(point, direction)[:, 0]

    guesses, first = np.unique(newton(x[coordinate])[rows], return_index=True)
    if np.allclose(newton(guesses[0])[rows[first]], guesses, rtol=_SAME_ZEROS, atol=0):
        return guesses
    zeros = []
    position = x[coordinate]
    for row in rows[first]:
        for _ in range(60):
            reach = max(1.0, abs(position))
            step = np.clip(newton(position)[row] - position, -reach / 2, reach / 2)
            if not abs(step) > _CONVERGED * reach:
                break
            position += step
        if abs(step) <= _CONVERGED * reach:
            zeros.append(position)
        else:
            position = x[coordinate]
    return np.unique(zeros)
