"""Smooth stand-ins for a likelihood that has walls or kinks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from ppmle.arrays import Mask, Vector
from ppmle.graph.analysis.comparisons import Nonsmoothness, find_nonsmoothness
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import scalar_op
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.special import stop_gradient
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.terms import TermLikelihood, term_likelihood
from ppmle.likelihood.total import Total
from ppmle.model.terms import Term

# A longer vector is a regression's coefficients, not a few thresholds.
_MOST_THRESHOLDS = 4


class GraphEdges:
    """Walls get a barrier, and each kink is rounded as |d| is by √(d² + ε²)."""

    def __init__(self, parts: Sequence[TermLikelihood], anchor: Vector) -> None:
        self._parts, self._anchor = parts, anchor
        self._space = parts[0].space
        self._sources = list(self._space.inputs)
        self._found = [find_nonsmoothness(part.term.logp, self._sources) for part in parts]
        self._walls = [margin for found in self._found for margin in found.boundaries]
        self._kinks = [m for found in self._found for some in found.kinks.values() for m in some]
        self._width = pt.scalar("width", dtype="float64")
        self._frozen = pt.scalar("frozen", dtype="bool")
        # Each softening reads its scale from an input, set to the size of a gap at some point.
        self._gaps: dict[Variable, Variable] = {}
        self._open: dict[Variable, Variable] = {}

    @cached_property
    def walls(self) -> GraphFunction | None:
        return GraphFunction(joined(self._walls), self._space) if self._walls else None

    @cached_property
    def kinks(self) -> GraphFunction | None:
        return GraphFunction(joined(self._kinks), self._space) if self._kinks else None

    @cached_property
    def stepwise(self) -> Mask:
        smooth = set().union(*(found.smooth_in for found in self._found))
        mask = np.zeros(self._space.size, dtype=bool)
        for symbol, where in self._space.inputs.items():
            if symbol not in smooth:
                at_walls = _involves(self._walls, symbol, smoothly=True)
                mask[where] = _involves(self._kinks, symbol) or not at_walls
        return mask

    def thresholds(self, x: Vector) -> dict[int, Vector]:
        margins = [
            margin
            for margin in self._kinks
            if not all(margin.type.broadcastable)
            and sum(self._size(s) for s in self._sources if _involves([margin], s))
            <= _MOST_THRESHOLDS
        ]
        if not margins:
            return {}
        function = GraphFunction(joined(margins), self._space)
        slopes = function.jacobian(x)
        alone = np.isfinite(function.value(x)) & (np.count_nonzero(slopes, axis=1) == 1)
        rows = {int(j): np.flatnonzero(alone & (slopes[:, j] != 0)) for j in function.columns}
        return {j: _roots(function, x, j, some) for j, some in rows.items() if some.size}

    def softened(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        terms = self._soft_terms
        graphs = [*self._gaps.values(), *self._open.values()]
        values = evaluate(graphs, self._space.values(x))
        data = {**self._space.data, self._width: np.float64(width), self._frozen: frozen}
        for symbol, value in zip([*self._gaps, *self._open], values, strict=True):
            finite = np.abs(value[np.isfinite(value)])
            size = np.float64(finite.mean() if finite.any() else 1.0)
            data[symbol] = size if symbol in self._gaps else np.isfinite(value) & (value >= 0)
        space = replace(self._space, data=data)
        if "_soft_parts" not in vars(self):
            self._soft_parts = [term_likelihood(term, space, self._anchor) for term in terms]
        weights = [part.weights for part in self._parts] + [None] * len(self._walls)
        pairs = zip(self._soft_parts, weights, strict=True)
        return Total([part.with_space(space).weighted(w) for part, w in pairs])

    @cached_property
    def _soft_terms(self) -> list[Term]:
        rounded = [
            replace(part.term, logp=self._rounded(part.term.logp, found))
            for part, found in zip(self._parts, self._found, strict=True)
        ]
        shapes = map(np.shape, evaluate(self._walls, self._space.values(self._anchor)))
        barriers = zip(map(self._barrier, self._walls), shapes, strict=True)
        return rounded + [Term("barrier", logp, shape, None) for logp, shape in barriers]

    def _barrier(self, margin: Variable) -> Variable:
        """Like log(margin) near the wall, but bounded above so that it pulls nothing away."""
        is_open = margin.type.clone(dtype="bool")()
        self._open[is_open] = margin
        height = -self._width * pt.log1p(self._scale_of(margin) / margin)
        return pt.switch(is_open, pt.switch(margin > 0, height, -np.inf), 0.0)

    def _scale_of(self, gap: Variable) -> Variable:
        scale = pt.scalar(dtype="float64")
        self._gaps[scale] = gap
        return scale

    def _rounded(self, logp: Variable, found: Nonsmoothness) -> Variable:
        soft: dict[Variable, Variable] = {}
        for variable in (node.outputs[0] for node in toposort([logp])):
            if variable in found.kinks and (branches := _branches(variable)):
                upper, first, second = rebuild(branches, replace=soft)
                scale = self._scale_of(branches[1] - branches[2])
                soft[variable] = self._blend(upper, first, second, scale)
        [result] = rebuild([logp], replace=soft)
        # A sign jumps, so the two branches that meet continuously are those of the whole row.
        for sign in found.kinks:
            if isinstance(scalar_op(sign), ps.Sign) and sign.ndim == logp.ndim:
                sides = [{sign: pt.constant(np.full((1,) * sign.ndim, v))} for v in (1.0, -1.0)]
                first, second = (rebuild([logp], replace=side)[0] for side in sides)
                upper = sign.owner.inputs[0] > 0
                return self._blend(upper, first, second, self._scale_of(first - second))
        return result

    def _blend(
        self, upper: Variable, first: Variable, second: Variable, scale: Variable
    ) -> Variable:
        """``first if upper else second``, rounded where the two cross."""
        gap, chosen = first - second, pt.switch(upper, first, second)
        sense = pt.switch(pt.eq(upper, stop_gradient(gap) > 0), 1.0, -1.0)
        size, softness = sense * pt.switch(upper, gap, -gap), (self._width * scale) ** 2
        rounded = pt.sqrt(gap**2 + softness)
        # Not as a mean of the two branches, since the other one may be huge.
        excess = softness / (rounded + size)
        excess = pt.switch(self._frozen, stop_gradient(gap / rounded) * gap - size, excess)
        return pt.switch(pt.isfinite(stop_gradient(gap)), chosen + sense * excess / 2, chosen)

    def _size(self, symbol: Variable) -> int:
        where = self._space.inputs[symbol]
        return where.stop - where.start


def _branches(variable: Variable) -> list[Variable]:
    """The variable as (condition, value if true, value if false), where it can be rounded."""
    x, *others = variable.owner.inputs
    match scalar_op(variable):
        case ps.Abs():
            return [x > 0, x, -x]
        case ps.Maximum():
            return [x > others[0], x, others[0]]
        case ps.Minimum():
            return [x < others[0], x, others[0]]
        case ps.Clip():
            middle = (others[0] + others[1]) / 2
            return [pt.eq(variable, x), x, pt.switch(stop_gradient(x) < middle, *others)]
        case ps.Switch():
            return [pt.neq(x, 0), *others]
    return []


def _involves(graphs: Sequence[Variable], symbol: Variable, smoothly: bool = False) -> bool:
    return not dependents(graphs, [symbol], smoothly=smoothly).isdisjoint(graphs)


def _roots(function: GraphFunction, x: Vector, coordinate: int, rows: np.ndarray) -> Vector:
    """Where each of these margins crosses zero as one coordinate moves, by Newton's method."""
    direction = np.eye(x.size)[:, [coordinate]]

    def newton(position: float) -> Vector:
        point = np.where(direction[:, 0] == 1, position, x)
        with np.errstate(all="ignore"):
            return position - (function.value(point) / function.jacobian(point, direction)[:, 0])

    guesses, first = np.unique(newton(x[coordinate])[rows], return_index=True)
    if np.allclose(newton(guesses[0])[rows[first]], guesses, rtol=1e-10, atol=0):
        return guesses
    roots = []
    position = x[coordinate]
    for row in rows[first]:
        for _ in range(60):
            reach = max(1.0, abs(position))
            step = np.clip(newton(position)[row] - position, -reach / 2, reach / 2)
            if not abs(step) > 1e-13 * reach:
                break
            position += step
        if abs(step) <= 1e-13 * reach:
            roots.append(position)
        else:
            position = x[coordinate]
    return np.unique(roots)
