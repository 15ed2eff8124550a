"""How other parameters multiply a vector on its way to the data, as a scale does its effects."""

from dataclasses import dataclass

import numpy as np
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor

from ppmle.graph.analysis.dependence import dependents, value_ancestors
from ppmle.graph.analysis.linearity import affine_dependents, is_affine, is_product, summands
from ppmle.graph.analysis.nodes import core_op, reads_shape
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.model.families import is_improper
from ppmle.model.latent.standard_forms import scale_of
from ppmle.model.reader import ModelGraph
from ppmle.model.space import Parameter
from ppmle.model.support import charts

_LOOKING_UP = (AdvancedSubtensor, DimShuffle, SpecifyShape)


@dataclass(frozen=True)
class Scaling:
    """The first ``products`` of a vector with parameters, before which it stays affine."""

    products: list[Apply]
    # The vector, and all that is made of it before the products.
    affine: set[Variable]
    # Whether other parameters are added to it before them.
    has_offset: bool
    # The results of its last products, as ``sd * (rho * z)`` is where ``rho * z`` is the first.
    last_results: list[Variable]

    @property
    def factors(self) -> list[Variable]:
        return [x for node in self.products for x in node.inputs if x not in self.affine]

    @property
    def results(self) -> list[Variable]:
        return [node.outputs[0] for node in self.products]

    @property
    def is_only_indexed(self) -> bool:
        """Whether nothing but a lookup of each row's group comes before the products."""
        ops = [v.owner.op for v in self.affine if v.owner]
        return bool(ops) and all(isinstance(op, _LOOKING_UP) for op in ops)

    @property
    def has_design_matrix(self) -> bool:
        return any(v.owner and isinstance(core_op(v.owner), Dot) for v in self.affine)


def find_scalings(
    graph: ModelGraph, free: list[Parameter]
) -> tuple[dict[Parameter, Scaling], set[Variable]]:
    """The vectors that reach the data only through products with others of these parameters.

    With them comes all that reaches the data by any other way, as the scale of the noise does.
    """
    vectors = [p for p in free if _can_be_rescaled(p) and not is_improper(graph.model[p.name])]
    if not vectors or len(free) == 1:
        return {}, set()
    outputs = as_tensors([term.definition for term in graph.terms])
    varying = dependents(outputs, [p.coordinates for p in free])
    found = {p: scaling for p in vectors if (scaling := _scaling(p, outputs, varying))}
    products = {node for scaling in found.values() for node in scaling.products}
    return found, value_ancestors(outputs, products)


def is_scaled_first(graph: ModelGraph, scaling: Scaling) -> bool:
    """Whether the vector is scaled before it is spread over the rows, as in ``(sd * z)[group]``."""
    if scaling.has_offset:
        return False
    scaled = [x for node in scaling.products for x in node.inputs if x in scaling.affine]
    results = [node.outputs[0] for node in scaling.products if not isinstance(node.op, Scan)]
    limit = sum(p.field.size for p in graph.space.parameters_in(scaled))
    arrays = evaluate([*scaled, *results], graph.space.values(graph.generic_point))
    return all(np.size(array) <= limit for array in arrays)


def has_scalar_factors(graph: ModelGraph, scaling: Scaling) -> bool:
    factors = evaluate(scaling.factors, graph.space.values(graph.generic_point))
    return all(np.size(factor) == 1 for factor in factors)


def has_unit_scale(graph: ModelGraph, vector: Parameter, free: list[Parameter]) -> bool:
    """Whether its prior is on the real line, with a scale of 1 or none that the user fixed."""
    rv = graph.model[vector.name]
    if np.isfinite(vector.chart.box[0]).any():
        return False
    if (scale := scale_of(rv)) is None:
        return True
    graphs = graph.express([scale])
    [width] = evaluate(graphs, graph.space.values(graph.generic_point))
    is_fixed = np.isfinite(width).all() and set(free).isdisjoint(graph.space.parameters_in(graphs))
    return bool(not is_fixed or np.all(width == 1))


def _can_be_rescaled(parameter: Parameter) -> bool:
    """Whether it has several elements, and any positive multiple of it is a value of it too."""
    lower, upper = parameter.chart.box
    is_linear = type(parameter.chart) in (charts.Interval, charts.ZeroSum)
    is_cone = is_linear and np.isinf(upper).all() and (np.isinf(lower).all() or not lower.any())
    return bool(is_cone and parameter.field.size > 1)


def _scaling(vector: Parameter, outputs: list[Variable], varying: set[Variable]) -> Scaling | None:
    """None unless every path from the vector meets a product while still affine in it."""
    affine, products, has_offset = {vector.coordinates}, [], False
    for node in toposort(outputs):
        if affine.isdisjoint(node.inputs) or reads_shape(node):
            continue
        others = [x for x in node.inputs if x not in affine and x in varying]
        is_loop = isinstance(node.op, Scan)
        if not is_loop and not is_affine(node, affine):
            return None
        if others and (is_loop or is_product(node)):
            products.append(node)
        else:
            affine.update(node.outputs)
            is_sum = len(summands(node)) > 1 and isinstance(node.op, Elemwise)
            has_offset |= is_sum and bool(others)
    if not (products and affine.isdisjoint(outputs)):
        return None
    return Scaling(products, affine, has_offset, _last_results(vector, outputs, varying))


def _last_results(
    vector: Parameter, outputs: list[Variable], varying: set[Variable]
) -> list[Variable]:
    affine = affine_dependents(outputs, [vector.coordinates])
    factors = varying - affine
    products = [
        node
        for node in toposort(outputs)
        if isinstance(node.op, Scan) or (node.outputs[0] in affine and is_product(node))
        if not affine.isdisjoint(node.inputs) and not factors.isdisjoint(node.inputs)
    ]
    reached = value_ancestors(outputs, products)
    return [node.outputs[0] for node in products if not reached.isdisjoint(node.outputs)]
