"""Recognises non-centred effects: a vector whose size only another parameter sets.

The test is one of form, not of spelling. The vector must reach the data only through linear
maps with coefficients that hold parameters, and those must be able to undo a rescaling of it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from ppmle.arrays import Array, Vector, axes_of
from ppmle.graph.analysis.dependence import dependents, value_ancestors
from ppmle.graph.analysis.linearity import is_affine, is_product, summands
from ppmle.graph.analysis.nodes import core_op, reads_shape
from ppmle.graph.evaluation.program import Program, evaluate
from ppmle.graph.named_dims import as_tensors, has_named_dims
from ppmle.model.distribution.structure import family, is_improper, parameters
from ppmle.model.latent.standard_forms import LOCATION_AND_SCALE
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Parameter, Space
from ppmle.model.support import charts

# A shorter vector with a wide prior is a few coefficients, not a sample of effects.
SEVERAL = 5
# A longer variable is only tried stretched and shifted, not element by element.
_LONG = 100
# Rows beyond four for each column, so that a change is not undone by chance.
_SPARE_ROWS = 500
# The share of a change that may be left over when others undo it: far above the differences' error.
_UNEXPLAINED = 1e-5
# Singular values below this share of the largest are the error of the differences.
_RANK_CUTOFF = 1e-8
# The least singular value at which slopes of unit length are dependent but for their errors.
_DEPENDENT = 1e-6
# Of central differences, at a point whose coordinates are near 1.
_STEP = 1e-5


class Verdict(Enum):
    LATENT = auto()
    AMBIGUOUS = auto()


# A variable that may be a random effect, how sure that is, and the parameters that it is tied to.
type Candidate = tuple[str, Verdict, list[str]]


@dataclass(frozen=True)
class _Route:
    """How a vector travels until parameters first multiply it.

    ``affine`` holds all that is made of it before those ``products``.
    """

    products: list[Apply]
    affine: set[Variable]
    has_offset: bool

    @property
    def factors(self) -> list[Variable]:
        return [x for node in self.products for x in node.inputs if x not in self.affine]


def vectors(graph: ModelGraph, known: Collection[str]) -> Iterator[Candidate]:
    """Each non-centred vector, with the parameters that scale it."""
    free = [p for p in graph.space.parameters if p.name not in known]
    cones = [p for p in free if p.field.size > 1 and _is_cone(p)]
    proper = [p for p in cones if not is_improper(graph.model[p.name])]
    if proper and len(free) > 1:
        yield from _Detector(graph, free).run(proper)


class _Detector:
    """Judges the vectors in turn. A scale that one has claimed says less about the next."""

    def __init__(self, graph: ModelGraph, free: list[Parameter]) -> None:
        self._graph, self._free = graph, list(free)
        self._outputs = as_tensors([term.definition for term in graph.terms])
        self._nodes = list(toposort(self._outputs))
        self._values = graph.space.values(graph.generic_point)
        self._varying = dependents(self._outputs, [p.coordinates for p in free])

    def run(self, vectors: list[Parameter]) -> Iterator[Candidate]:
        routes = {p: route for p in vectors if (route := self._route(p))}
        products = {node for route in routes.values() for node in route.products}
        # A scale may also reach the data other than by these products, as that of the noise does.
        other_roles = value_ancestors(self._outputs, products)
        claimed: set[Parameter] = set()
        for vector in sorted(routes, key=lambda p: (not self._has_unit_scale(p), -p.field.size)):
            route = routes[vector]
            multipliers = self._parameters_in(route.factors)
            scales = [p for p in multipliers if p.field.size < vector.field.size]
            if vector in claimed or not scales or not self._is_absorbed(vector, route):
                continue
            own = [p for p in scales if p.coordinates not in other_roles]
            if verdict := self._verdict(vector, route, own, claimed):
                yield vector.name, verdict, [p.name for p in scales]
                claimed.update(multipliers)
                self._free.remove(vector)

    def _verdict(
        self, vector: Parameter, route: _Route, own: list[Parameter], claimed: set[Parameter]
    ) -> Verdict | None:
        """``own`` are its scales that have no other role."""
        has_unit_scale, is_long = self._has_unit_scale(vector), vector.field.size >= SEVERAL
        if not claimed.issuperset(own):
            if has_unit_scale and (is_long or self._is_scaled_first(route)):
                return Verdict.LATENT
            return Verdict.AMBIGUOUS if is_long else None
        if not has_unit_scale:
            return None
        if not own:
            return self._shared_verdict(vector, route)
        # Its scale is also another vector's: a second effect, or an item's difficulty?
        is_scalar = all(np.size(value) == 1 for value in evaluate(route.factors, self._values))
        if route.has_offset:
            return Verdict.AMBIGUOUS if is_scalar else None
        return Verdict.LATENT if is_scalar or self._is_scaled_first(route) else None

    def _shared_verdict(self, vector: Parameter, route: _Route) -> Verdict | None:
        """For a vector whose scales all have another role too."""
        is_design = any(v.owner and isinstance(core_op(v.owner), Dot) for v in route.affine)
        if is_design and not self._is_scaled_first(route):
            # A whole linear predictor is rescaled, as by the shape of a Weibull regression.
            return None
        scales = [p.name for p in self._parameters_in(route.factors)]
        is_free = not route.has_offset and has_own_variance(self._graph, vector.name, scales)
        return Verdict.LATENT if is_free else Verdict.AMBIGUOUS

    def _route(self, vector: Parameter) -> _Route | None:
        """None unless every path from the vector meets a product while still affine in it."""
        affine, products, has_offset = {vector.coordinates}, [], False
        for node in self._nodes:
            if affine.isdisjoint(node.inputs) or reads_shape(node):
                continue
            others = [x for x in node.inputs if x not in affine and x in self._varying]
            is_loop = isinstance(node.op, Scan)
            if not is_loop and not is_affine(node, affine):
                return None
            if others and (is_loop or is_product(node)):
                products.append(node)
            else:
                affine.update(node.outputs)
                is_sum = len(summands(node)) > 1 and isinstance(node.op, Elemwise)
                has_offset |= is_sum and bool(others)
        is_scaled = products and affine.isdisjoint(self._outputs)
        return _Route(products, affine, has_offset) if is_scaled else None

    def _parameters_in(self, graphs: Sequence[Variable]) -> list[Parameter]:
        return [p for p in self._graph.space.parameters_in(graphs) if p in self._free]

    def _is_scaled_first(self, route: _Route) -> bool:
        """Whether it is scaled before it is spread over the rows, so that any scaling is lost."""
        if route.has_offset:
            return False
        scaled = [x for node in route.products for x in node.inputs if x in route.affine]
        results = [node.outputs[0] for node in route.products if not isinstance(node.op, Scan)]
        limit = sum(p.field.size for p in self._graph.space.parameters_in(scaled))
        return all(np.size(v) <= limit for v in evaluate([*scaled, *results], self._values))

    @np.errstate(all="ignore")
    def _is_absorbed(self, vector: Parameter, route: _Route) -> bool:
        """Whether the other parameters can make up for a rescaling of the vector."""
        if self._is_scaled_first(route):
            return True
        space, x = self._graph.space, self._graph.generic_point
        outputs = [node.outputs[0] for node in route.products]
        program = space.program(outputs)
        others = [p for p in self._parameters_in(outputs) if p is not vector]
        n_columns = sum(min(p.field.size, _LONG) for p in others)
        count = space.flat_values(program, x).size
        rows = np.random.default_rng(0).permutation(count)[: 4 * n_columns + _SPARE_ROWS]

        def change(move: Array) -> Vector:
            return _central_difference(space, program, x, move)[rows]

        target = change(np.where(space.mask(vector.name), x, 0.0))
        if not np.isfinite(target).all():
            return False
        # The short variables usually suffice, and a long one costs a pass for each element.
        slopes: list[Vector] = []
        for other in sorted(others, key=lambda p: p.field.size):
            own = space.mask(other.name)
            slopes += map(change, [own, own * x] if own.sum() > _LONG else axes_of(own).T)
            if _spans(np.nan_to_num(np.array(slopes).T), target):
                return True
        return False

    def _has_unit_scale(self, vector: Parameter) -> bool:
        """Whether its prior is on the real line, with a scale of 1 or none that the user fixed."""
        rv = self._graph.model[vector.name]
        if np.isfinite(vector.chart.box[0]).any():
            return False
        if (positions := LOCATION_AND_SCALE.get(family(rv))) is None:
            return True
        scale = rv.owner.inputs[-1] if has_named_dims(rv) else parameters(rv)[positions[1]]
        graphs = self._graph.express([scale])
        [width] = evaluate(graphs, self._values)
        is_fixed = np.isfinite(width).all() and not self._parameters_in(graphs)
        return bool(not is_fixed or np.all(width == 1))


@np.errstate(all="ignore")
def has_own_variance(graph: ModelGraph, effect: str, scales: Sequence[str]) -> bool:
    """Whether scales that the noise shares can still set an effect's size by themselves.

    They can if some change of them is invisible in the data once the effect is zero. So it is for
    a total variance and the share of it that lies between groups.
    """
    space = graph.space
    is_scale = space.mask(*scales)
    if not 1 < is_scale.sum() < space.layout[effect].size:
        return False
    x = np.where(space.mask(effect), 0.0, graph.generic_point)
    program = space.program([term.logp for term in graph.terms])
    slopes = np.array([_central_difference(space, program, x, e) for e in axes_of(is_scale).T]).T
    slopes /= np.linalg.norm(slopes, axis=0)
    if len(slopes) <= is_scale.sum() or not np.isfinite(slopes).all():
        return False
    return bool(np.linalg.svd(slopes, compute_uv=False)[-1] < _DEPENDENT)


def _central_difference(space: Space, program: Program, x: Vector, move: Vector) -> Vector:
    step = _STEP * move
    return space.flat_values(program, x + step) - space.flat_values(program, x - step)


def _is_cone(parameter: Parameter) -> bool:
    """Whether any positive multiple of the variable is a value of it too."""
    lower, upper = parameter.chart.box
    is_linear = type(parameter.chart) in (charts.Interval, charts.ZeroSum)
    return bool(is_linear and np.isinf(upper).all() and (np.isinf(lower).all() or not lower.any()))


def _spans(columns: np.ndarray, target: Vector) -> bool:
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), np.finfo(float).tiny)
    residual = target - columns @ np.linalg.lstsq(columns, target, rcond=_RANK_CUTOFF)[0]
    return bool(np.linalg.norm(residual) < _UNEXPLAINED * np.linalg.norm(target))
