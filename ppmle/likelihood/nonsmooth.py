"""Finds the support boundaries, kinks and steps of a likelihood in its graphs, and smooths them.

A boundary gets a barrier, and a kink is rounded as |d| is by √(d² + ε²).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort

from ppmle.arrays import Indices, Mask, Vector, axes, replaced
from ppmle.graph.analysis.comparisons import Nonsmoothness, find_nonsmoothness
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.analysis.nodes import scalar_op
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.special import stop_gradient
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.likelihood.protocol import Likelihood
from ppmle.likelihood.terms import TermLikelihood, term_likelihood
from ppmle.likelihood.total import Total
from ppmle.model.support.charts import Limits
from ppmle.model.terms import Term

_MOST_THRESHOLDS = 4  # A longer vector is a regression's coefficients, not a few thresholds.
# Newton's first step has found the zeros of linear margins if a second agrees this well. Any other
# zero is found once a step is this small a share of it, which is rounding.
_SAME_ZEROS, _CONVERGED = 1e-10, 1e-13
# Moves along a coordinate, as multiples of its size, at which a margin's sign is looked at.
_SCAN = np.geomspace(1e-1, 1e12, 14)


class Smoothing:
    """The graphs are built once. The width and the scales are inputs, which ``at`` sets as data."""

    def __init__(
        self, parts: Sequence[TermLikelihood], found: Sequence[Nonsmoothness], anchor: Vector
    ) -> None:
        self._space, self._anchor = parts[0].space, anchor
        self._width = pt.scalar("width", dtype="float64")
        self._frozen = pt.scalar("frozen", dtype="bool")
        # The input that holds the typical size of each gap, and that which marks where each
        # margin is satisfied.
        self._gaps: dict[Variable, Variable] = {}
        self._inside: dict[Variable, Variable] = {}
        self._terms = [
            replace(part.term, logp=self._rounded(part.term.logp, own))
            for part, own in zip(parts, found, strict=True)
        ]
        margins = [margin for own in found for margin in own.boundaries]
        values = evaluate(margins, self._space.values(anchor))
        for margin, value in zip(margins, values, strict=True):
            self._terms.append(Term("barrier", self._barrier(margin), np.shape(value), None))
        self._weights = [part.weights for part in parts] + [None] * len(margins)
        self._parts: list[TermLikelihood] = []

    def at(self, x: Vector, width: float, *, frozen: bool) -> Likelihood:
        """The approximation whose scales are the sizes of the gaps at ``x``."""
        graphs = [*self._gaps.values(), *self._inside.values()]
        values = evaluate(graphs, self._space.values(x))
        data = {**self._space.data, self._width: np.float64(width), self._frozen: frozen}
        for symbol, value in zip([*self._gaps, *self._inside], values, strict=True):
            finite = np.abs(value[np.isfinite(value)])
            size = np.float64(finite.mean() if finite.any() else 1.0)
            data[symbol] = size if symbol in self._gaps else np.isfinite(value) & (value >= 0)
        space = replace(self._space, data=data)
        if not self._parts:
            self._parts = [term_likelihood(term, space, self._anchor) for term in self._terms]
        pairs = zip(self._parts, self._weights, strict=True)
        return Total([part.with_space(space).weighted(weights) for part, weights in pairs])

    def _barrier(self, margin: Variable) -> Variable:
        """Like log(margin) near the boundary, but bounded above so that it pulls nothing away."""
        is_inside = margin.type.clone(dtype="bool")()
        self._inside[is_inside] = margin
        barrier = -self._width * pt.log1p(self._scale_of(margin) / margin)
        return pt.switch(is_inside, pt.switch(margin > 0, barrier, -np.inf), 0.0)

    def _scale_of(self, gap: Variable) -> Variable:
        scale = pt.scalar(dtype="float64")
        self._gaps[scale] = gap
        return scale

    def _rounded(self, logp: Variable, found: Nonsmoothness) -> Variable:
        rounded_of: dict[Variable, Variable] = {}
        for variable in (node.outputs[0] for node in toposort([logp])):
            if variable in found.kinks and (branches := _branches(variable)):
                upper, first, second = rebuild(branches, replace=rounded_of)
                scale = self._scale_of(branches[1] - branches[2])
                rounded_of[variable] = self._blend(upper, first, second, scale)
        [result] = rebuild([logp], replace=rounded_of)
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
        size, epsilon_squared = sense * pt.switch(upper, gap, -gap), (self._width * scale) ** 2
        rounded = pt.sqrt(gap**2 + epsilon_squared)
        # Not as a mean of the two branches, since the other one may be huge.
        excess = epsilon_squared / (rounded + size)
        excess = pt.switch(self._frozen, stop_gradient(gap / rounded) * gap - size, excess)
        return pt.switch(pt.isfinite(stop_gradient(gap)), chosen + sense * excess / 2, chosen)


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
        return {
            j: _zeros(function, x, j, some, self._space.box)
            for j, some in rows.items()
            if some.size
        }

    def smoothed(self, x: Vector, width: float, *, frozen: bool = False) -> Likelihood:
        return self._smoothing.at(x, width, frozen=frozen)

    @cached_property
    def _smoothing(self) -> Smoothing:
        return Smoothing(self._parts, self._found, self._anchor)


@np.errstate(all="ignore")
def _zeros(
    function: GraphFunction, x: Vector, coordinate: int, rows: Indices, box: Limits
) -> Vector:
    """Where each of these margins crosses zero as one coordinate moves, by Newton's method."""
    direction = axes(x.size, np.array([coordinate]))

    def newton(position: float) -> Vector:
        point = replaced(x, coordinate, position)
        return position - function.value(point) / function.jacobian(point, direction)[:, 0]

    guesses, first = np.unique(newton(x[coordinate])[rows], return_index=True)
    if np.allclose(newton(guesses[0])[rows[first]], guesses, rtol=_SAME_ZEROS, atol=0):
        return guesses
    first = first[_may_vanish(function, x, coordinate, box)[rows[first]]]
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


def _may_vanish(function: GraphFunction, x: Vector, coordinate: int, box: Limits) -> Mask:
    """False for a margin that keeps its sign and its direction all along the coordinate.

    A distance over a length scale is one. So is one that is only the rounding of zero.
    """
    here, (lower, upper) = x[coordinate], (side[coordinate] for side in box)
    reach = max(abs(here), 1.0) * _SCAN
    down = lower + (here - lower) / (1 + _SCAN) if np.isfinite(lower) else here - reach
    up = upper - (upper - here) / (1 + _SCAN) if np.isfinite(upper) else here + reach
    last = np.full(function.value(x).size, np.nan)
    seen = np.zeros((5, last.size), dtype=bool)
    for position in [*down[::-1], here, *up]:
        margins = function.value(replaced(x, coordinate, position))
        rounding = _CONVERGED * np.abs(margins[np.isfinite(margins)]).max(initial=0)
        is_real = np.abs(margins) > rounding
        seen |= [margins > 0, margins <= 0, margins > last, margins < last, is_real]
        last = margins
    return ((seen[0] & seen[1]) | (seen[2] & seen[3]) | np.isnan(last)) & seen[4]
