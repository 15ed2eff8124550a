"""Tells a vector with an element for each of many units from the coefficients of a regression."""

from math import prod

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum

from ppmle.arrays import Sparse
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import affine_dependents, is_running_sum
from ppmle.graph.analysis.nodes import is_matrix_product, operands, reads_shape
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.analysis.sparsity import Sparsity, TooDense
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.space import Parameter
from ppmle.model.support import charts

MANY_UNITS = 20  # Fewer are levels of interest, and maximising over them biases little.


def has_many_units(graph: ModelGraph, vector: Parameter) -> bool:
    """Whether it is long, and each element concerns its own few rows, or a stretch of a series."""
    is_continuous = type(vector.chart) in (charts.Interval, charts.ZeroSum, charts.Simplex)
    lengths = vector.field.shape[: -1 if isinstance(vector.chart, charts.Simplex) else None]
    if not is_continuous or max(lengths, default=0) < MANY_UNITS:
        return False
    try:
        return _acts_locally(graph, vector)
    except (TooDense, *IMPOSSIBLE):
        return False


def _acts_locally(graph: ModelGraph, vector: Parameter) -> bool:
    terms = data_terms(graph)
    outputs = as_tensors([term.definition for term in terms])
    affine, predictors = affine_dependents(outputs, [vector.coordinates]), []
    for node in toposort(outputs):
        if affine.isdisjoint(node.inputs) or reads_shape(node):
            continue
        others = [variable for variable in node.inputs if variable not in affine]
        if is_running_sum(node):
            return True
        if is_matrix_product(node) and others:
            if max(shape_of(others[0], graph.at_anchor)) >= MANY_UNITS:
                return _is_factor(graph, others[0])
        elif isinstance(node.op, Sum) and _adds_columns(graph, node):
            return False
        elif affine.isdisjoint(node.outputs):
            predictors += [variable for variable in node.inputs if variable in affine]
    rows = [term.logp for term in terms if term.is_divisible]
    patterns = reach(graph, vector, [*predictors, *rows])
    size = vector.chart.box[0].size
    counts = (np.diff(pattern.indptr) for pattern in patterns if pattern.nnz)
    return not any(2 * np.median(own[own > 0]) > size for own in counts)


def _adds_columns(graph: ModelGraph, node: Apply) -> bool:
    """As ``(X * beta).sum(axis=1)`` does, which is a matrix product in other words."""
    whole, sums = (prod(shape_of(v, graph.at_anchor)) for v in (node.inputs[0], node.out))
    return sums > 1 and whole >= MANY_UNITS * sums and bool(operands(node.inputs[0], ps.Mul))


def _is_factor(graph: ModelGraph, matrix: Variable) -> bool:
    """Whether it is triangular, as a covariance's factor is and a design matrix is not."""
    shape = shape_of(matrix, graph.at_anchor)
    if len(shape) != 2 or shape[0] != shape[1] or not isinstance(matrix, TensorVariable):
        return False
    [values] = evaluate([matrix], graph.at_anchor)
    return not (np.triu(values, 1).any() and np.tril(values, -1).any())


def reach(graph: ModelGraph, vector: Parameter, arrays: list[Variable]) -> list[Sparse]:
    """For each array, the vector's coordinates on which each of its elements depends."""
    symbol = vector.coordinates
    others = [other for other in graph.space.inputs if other is not symbol]
    columns = {symbol: slice(0, vector.chart.box[0].size)}
    return Sparsity(arrays, columns, others, graph.at_anchor).patterns


def partners(graph: ModelGraph, vector: Parameter) -> list[Parameter]:
    """The other variables of the terms that the vector enters."""
    logps = [term.logp for term in graph.terms]
    entered = dependents(logps, [vector.coordinates]).intersection(logps)
    return [p for p in graph.space.parameters_in(entered) if p is not vector]
