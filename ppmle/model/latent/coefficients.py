"""Finds vectors of coefficients that share a free scale, as under a ridge prior.

The fit integrates those out. With a scale for each coefficient, ``restating/products.py`` has made
the vector a parameter already, unless ``latent=`` named a factor.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.xtensor.math import Dot as NamedDot
from scipy import sparse

from ppmle.graph.analysis.nodes import is_matrix_product, operands
from ppmle.graph.evaluation.program import evaluate
from ppmle.model.copying import FreeVariable, copied_model
from ppmle.model.layout import Field
from ppmle.model.reader import ModelGraph
from ppmle.model.restating.products import Scaled, scaled_later
from ppmle.model.roles import free_variables_in, parents

# With a smaller share of entries that are not zero, a matrix picks groups rather than predicts.
_LEAST_DENSITY = 0.15
# Ops that hand a vector on to a matrix product whole.
_PASSING = (DimShuffle, Reshape, SpecifyShape, TypeCastingOp, ps.Identity, ps.Cast)
_BASIS_WEIGHTS = "_hsgp_coeffs"  # In the name that PyMC gives to those of a Gaussian process.


@dataclass(frozen=True, eq=False)
class PooledVector:
    """``variable`` multiplies the design matrix, and ``value`` is the coefficients.

    They differ where the product is ``scaled`` afterwards, as in ``tau * (X @ z)``.
    """

    field: Field
    variable: Variable
    value: Variable
    n_rows: int
    scaled: Scaled | None = None


def pooled_vectors(graph: ModelGraph, least: int) -> list[PooledVector]:
    """Those of at least so many elements. Effects that are picked by group are not among them."""
    model = graph.model
    found: dict[Variable, PooledVector] = {}
    responses = [v for v in graph.roles.terms if v not in model.free_RVs]
    inputs = [x for v in responses for x in (v.owner.inputs if v in model.basic_RVs else [v])]
    for node in toposort(inputs, blockers=model.basic_RVs):
        if (product := _design_product(graph, node)) is None:
            continue
        vector, n_rows = product
        for part in (parts := _parts(model, vector)):
            is_scaled = _has_free_scale(model, part)
            is_alone = not is_scaled and len(parts) == 1
            later = scaled_later(model, responses, node.outputs[0]) if is_alone else None
            if part in found or not (is_scaled or later):
                continue
            shape = np.shape(_value(graph, part))
            if np.prod(shape) >= least and not _is_effect(model, part):
                value = part * later.scale if later else part
                taken = [each.field.name for each in found.values()]
                labels = _field(graph, value, shape, taken)
                found[part] = PooledVector(labels, part, value, n_rows, later)
    return list(found.values())


def unpooled_model(model: pm.Model, vector: PooledVector) -> pm.Model:
    """A copy in which the coefficients are a free variable with a flat prior."""
    flat = FreeVariable(vector.field.name, pm.Flat.dist(shape=vector.field.shape))
    unscaled = {vector.scaled.result: vector.scaled.operand} if vector.scaled else {}
    return copied_model(model, {vector.variable: flat}, replaced=unscaled)


def _value(graph: ModelGraph, variable: Variable) -> Any:
    return evaluate(graph.express([variable]), graph.at_anchor)[0]


def _design_product(graph: ModelGraph, node: Apply) -> tuple[Variable, int] | None:
    """What the node multiplies by a dense matrix of data, and the number of rows that come out."""
    if is_matrix_product(node) or isinstance(node.op, NamedDot):
        pair = node.inputs
    elif isinstance(node.op, Sum):
        pair = operands(node.inputs[0], ps.Mul)
    else:
        return None
    moving = [x for x in pair if free_variables_in(graph.model, [x])]
    if len(pair) != 2 or len(moving) != 1:
        return None
    [vector], design = moving, pair[pair[0] in moving]
    matrix = _value(graph, design)
    matrix = matrix if sparse.issparse(matrix) else np.squeeze(matrix)
    if matrix.ndim != 2:
        return None
    is_transposed = design is pair[1] and is_matrix_product(node)
    matrix = matrix.T if is_transposed else matrix
    counts = np.ravel((matrix != 0).sum(axis=1))
    is_indicator = counts.max() <= 1 or (np.ptp(counts) == 0 and _is_binary(matrix))
    is_dense = counts.mean() >= _LEAST_DENSITY * matrix.shape[1] and not is_indicator
    return (vector, matrix.shape[0]) if is_dense else None


def _is_binary(matrix: Any) -> bool:
    return (matrix != 0).sum() == (matrix == 1).sum()


def _parts(model: pm.Model, vector: Variable) -> list[Variable]:
    """The variables or expressions that it is put together from."""
    is_named = model.named_vars.get(vector.name) is vector
    inner = operands(vector, _PASSING)[:1] or operands(vector, Join)
    if is_named and not (inner and operands(inner[0], Join)):
        return [vector]
    moving = [x for x in inner if free_variables_in(model, [x])]
    return [part for x in moving for part in _parts(model, x)] if inner else [vector]


def _has_free_scale(model: pm.Model, vector: Variable) -> bool:
    """Whether its distribution holds a free variable, or it is a product of free variables."""
    if any(rv.ndim and parents(model, rv) for rv in free_variables_in(model, [vector])):
        return True
    return any(
        sum(bool(free_variables_in(model, [x])) for x in node.inputs) > 1
        for node in _products(model, vector)
    )


def _products(model: pm.Model, vector: Variable) -> Iterator[Apply]:
    for node in toposort([vector], blockers=model.basic_RVs):
        op = getattr(node.op, "scalar_op", None)
        if isinstance(op, ps.Mul | ps.TrueDiv) or is_matrix_product(node):
            yield node


def _is_effect(model: pm.Model, vector: Variable) -> bool:
    free = free_variables_in(model, [vector])
    is_group_effect = any(getattr(v.tag, "is_group_effect", False) for v in [vector, *free])
    return is_group_effect or any(_BASIS_WEIGHTS in rv.name for rv in free)


def _field(graph: ModelGraph, value: Variable, shape: tuple[int, ...], taken: list[str]) -> Field:
    """A vector with no name of its own takes the dims of one that it is made from."""
    model, name = graph.model, value.name
    if model.named_vars.get(name) is value:
        return graph.field(name, shape)
    names = chain(["coefficients"], (f"coefficients_{k}" for k in count(2)))
    name = next(name for name in names if name not in model.named_vars and name not in taken)
    layout = graph.space.layout
    fields = [layout[rv.name] for rv in free_variables_in(model, [value])]
    alike = (f for f in fields if f.shape == shape and model.named_vars_to_dims.get(f.name))
    return replace(next(alike, Field.of(name, shape)), name=name)
