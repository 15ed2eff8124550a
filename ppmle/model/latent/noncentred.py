"""Recognises non-centred effects: a vector whose size only another parameter sets.

The test is one of form, not of spelling. The vector must reach the data only through linear
maps with coefficients that hold parameters, and those must be able to undo a rescaling of it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i

from ppmle.arrays import Vector
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import is_affine, is_product, summands
from ppmle.graph.analysis.nodes import core_op
from ppmle.graph.evaluation.program import Program, evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.model.latent.slack import have_slack
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Parameter
from ppmle.model.support import charts

# Where each family keeps its location and scale among its parameters.
LOCATION_AND_SCALE = {
    **dict.fromkeys(("normal", "cauchy", "logistic", "laplace", "gumbel", "skewnormal"), (0, 1)),
    "t": (1, 2),
}
# A shorter vector with a wide prior is a few coefficients, and no sample of effects.
_SEVERAL = 5
# A longer variable is only tried stretched and shifted, not element by element.
_LONG = 100
_STEP, _UNEXPLAINED = 1e-5, 1e-5


class Verdict(Enum):
    LATENT = auto()
    AMBIGUOUS = auto()


@dataclass(frozen=True)
class _Route:
    """How a vector travels until parameters first multiply it."""

    products: list[Apply]
    front: set[Variable]
    has_offset: bool


def scaled_vectors(
    graph: ModelGraph, known: Collection[str]
) -> Iterator[tuple[str, Verdict, list[str]]]:
    """Each non-centred vector, how sure that is, and the parameters that scale it."""
    free = [p for p in graph.space.parameters if p.field.name not in known]
    vectors = [p for p in free if p.field.size > 1 and _is_open(p) and not _is_flat(graph, p)]
    if vectors and len(free) > 1:
        yield from _Search(graph, free).run(vectors)


class _Search:
    def __init__(self, graph: ModelGraph, free: list[Parameter]) -> None:
        self._graph, self._free = graph, list(free)
        outputs = [t.logp if t.distribution is None else t.distribution for t in graph.terms]
        self._outputs = as_tensors(outputs)
        self._nodes = list(toposort(self._outputs))
        self._varying = dependents(self._outputs, [p.coordinates for p in free])

    def run(self, vectors: list[Parameter]) -> Iterator[tuple[str, Verdict, list[str]]]:
        routes = {p: route for p in vectors if (route := self._route(p))}
        products = {node for route in routes.values() for node in route.products}
        claimed: set[Parameter] = set()
        for vector in sorted(routes, key=lambda p: (not self._is_standard(p), -p.field.size)):
            route = routes[vector]
            factors = [x for n in route.products for x in n.inputs if x not in route.front]
            scales = [p for p in self._parameters_in(factors) if p.field.size < vector.field.size]
            if vector in claimed or not scales or not self._is_absorbed(vector, route):
                continue
            own = [p for p in scales if not self._escapes(p, products)]
            if verdict := self._verdict(vector, route, factors, own, claimed):
                yield vector.field.name, verdict, [p.field.name for p in scales]
                claimed.update(self._parameters_in(factors))
                self._free.remove(vector)

    def _verdict(
        self,
        vector: Parameter,
        route: _Route,
        factors: list[Variable],
        own: list[Parameter],
        claimed: set[Parameter],
    ) -> Verdict | None:
        is_standard, is_long = self._is_standard(vector), vector.field.size >= _SEVERAL
        if not claimed.issuperset(own):
            if is_standard and (is_long or self._is_compact(route)):
                return Verdict.LATENT
            return Verdict.AMBIGUOUS if is_long else None
        if not is_standard:
            return None
        if not own:
            return self._shared_verdict(vector, route, factors)
        # Its scale is also another vector's: a second effect, or an item's difficulty?
        is_scalar = all(np.size(value) == 1 for value in evaluate(factors, self._values))
        if route.has_offset:
            return Verdict.AMBIGUOUS if is_scalar else None
        return Verdict.LATENT if is_scalar or self._is_compact(route) else None

    def _shared_verdict(
        self, vector: Parameter, route: _Route, factors: list[Variable]
    ) -> Verdict | None:
        """For a vector whose scales all have another role too."""
        is_design = any(v.owner and isinstance(core_op(v.owner), Dot) for v in route.front)
        if is_design and not self._is_compact(route):
            # A whole linear predictor is rescaled, as by the shape of a Weibull regression.
            return None
        scales = [p.field.name for p in self._parameters_in(factors)]
        is_free = not route.has_offset and have_slack(self._graph, vector.field.name, scales)
        return Verdict.LATENT if is_free else Verdict.AMBIGUOUS

    def _route(self, vector: Parameter) -> _Route | None:
        """None unless every path from the vector meets a product while still affine in it."""
        front, products, has_offset = {vector.coordinates}, [], False
        for node in self._nodes:
            if front.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i):
                continue
            others = [x for x in node.inputs if x not in front and x in self._varying]
            is_loop = isinstance(node.op, Scan)
            if not is_loop and not is_affine(node, front):
                return None
            if others and (is_loop or is_product(node)):
                products.append(node)
            else:
                front.update(node.outputs)
                is_sum = len(summands(node)) > 1 and hasattr(node.op, "scalar_op")
                has_offset |= is_sum and bool(others)
        is_scaled = products and front.isdisjoint(self._outputs)
        return _Route(products, front, has_offset) if is_scaled else None

    def _parameters_in(self, graphs: Sequence[Variable]) -> list[Parameter]:
        found = _inputs_behind(graphs, set())
        return [p for p in self._free if p.coordinates in found]

    def _escapes(self, parameter: Parameter, products: set[Apply]) -> bool:
        """Whether it also reaches the data in some other role, as the noise's scale may."""
        return parameter.coordinates in _inputs_behind(self._outputs, products)

    def _is_compact(self, route: _Route) -> bool:
        """Whether it is scaled before it is spread over the rows, so that any scaling is lost."""
        if route.has_offset:
            return False
        scaled = [x for node in route.products for x in node.inputs if x in route.front]
        results = [node.outputs[0] for node in route.products if not isinstance(node.op, Scan)]
        stacked = _inputs_behind(scaled, set())
        limit = sum(p.field.size for p in self._graph.space.parameters if p.coordinates in stacked)
        return all(np.size(v) <= limit for v in evaluate([*scaled, *results], self._values))

    def _is_absorbed(self, vector: Parameter, route: _Route) -> bool:
        """Whether the other parameters can make up for a rescaling of the vector."""
        if self._is_compact(route):
            return True
        space, x = self._graph.space, self._point
        outputs = [node.outputs[0] for node in route.products]
        program = Program(list(space.inputs), outputs).bind(space.data)
        others = [p for p in self._parameters_in(outputs) if p is not vector]
        n_columns = sum(min(p.field.size, _LONG) for p in others)

        def flat(point: Vector) -> Vector:
            return np.concatenate([np.ravel(part) for part in program(*space.arguments(point))])

        with np.errstate(all="ignore"):
            count = flat(x).size
            rows = np.random.default_rng(0).permutation(count)[: 4 * n_columns + 500]

            def change(move: Vector) -> Vector:
                return flat(x + _STEP * move)[rows] - flat(x - _STEP * move)[rows]

            stretch = np.zeros(x.size)
            stretch[space.slices[vector.field.name]] = x[space.slices[vector.field.name]]
            target = change(stretch)
            if not np.isfinite(target).all():
                return False
            # The short variables usually suffice, and a long one costs a pass for each element.
            slopes: list[Vector] = []
            for other in sorted(others, key=lambda p: p.field.size):
                own = np.zeros(x.size)
                own[space.slices[other.field.name]] = 1.0
                singly = (np.eye(1, x.size, j)[0] for j in np.flatnonzero(own))
                slopes += map(change, [own, own * x] if own.sum() > _LONG else singly)
                if _spans(np.nan_to_num(np.array(slopes).T), target):
                    return True
        return False

    def _is_standard(self, vector: Parameter) -> bool:
        """Whether its prior is a real-valued one that shows no chosen width."""
        node = self._graph.model[vector.field.name].owner
        family = getattr(node.op, "core_op", node.op)
        if np.isfinite(vector.chart.box[0]).any():
            return False
        if (positions := LOCATION_AND_SCALE.get(getattr(family, "name", ""))) is None:
            return True
        given = node.op.dist_params(node) if family is node.op else node.inputs[-2:]
        scale = given[positions[1] if family is node.op else -1]
        [width] = evaluate(self._graph.express([scale]), self._values)
        is_fixed = np.isfinite(width).all() and not self._parameters_in(
            self._graph.express([scale])
        )
        return bool(not is_fixed or np.all(width == 1))

    @cached_property
    def _point(self) -> Vector:
        """A point at which nothing vanishes by accident."""
        lower, upper = self._graph.space.box
        share = np.random.default_rng(0).uniform(0.1, 0.4, lower.size)
        return self._graph.anchor + share * np.minimum((upper - lower) / 2, 1)

    @cached_property
    def _values(self) -> dict:
        return self._graph.space.values(self._point)


def _is_open(parameter: Parameter) -> bool:
    """Whether any positive multiple of the variable is a value of it too."""
    chart = parameter.chart
    if type(chart) not in (charts.Interval, charts.ZeroSum):
        return False
    lower, upper = chart.box
    is_uniform = np.isinf(lower).all() or (lower == 0).all()
    return bool(is_uniform and np.isinf(upper).all())


def _is_flat(graph: ModelGraph, parameter: Parameter) -> bool:
    return graph.prior_name(parameter.field.name).lower() in ("flat", "halfflat")


def _inputs_behind(graphs: Sequence[Variable], blocked: set[Apply]) -> set[Variable]:
    def behind(variable: Variable) -> list[Variable]:
        node = variable.owner
        ends = node is None or node in blocked or isinstance(node.op, Shape | Shape_i)
        return [] if ends else node.inputs

    return set(walk(list(graphs), behind))


def _spans(columns: np.ndarray, target: Vector) -> bool:
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    residual = target - columns @ np.linalg.lstsq(columns, target, rcond=1e-8)[0]
    return bool(np.linalg.norm(residual) < _UNEXPLAINED * np.linalg.norm(target))
