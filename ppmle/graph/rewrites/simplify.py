"""Identities that make a graph plainer or shorter, and with it every derivative of that graph."""

import sys

import numpy as np
import pytensor.scalar as ps
import pytensor.scalar.math as psm
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Shape

from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.analysis.nodes import is_padding, is_sparse_product, number, operands, scalar_op
from ppmle.graph.rebuilding import rebuild


def with_products(graph: Variable, sources: list[Variable]) -> Variable:
    """``(X * b).sum(axis=1)`` as ``X @ b``, which needs no array of the size of the data."""

    def product(node: Apply) -> Variable | None:
        if not isinstance(node.op, Sum) or node.op.axis != (1,) or node.inputs[0].ndim != 2:
            return None
        factors = sorted(operands(node.inputs[0], ps.Mul), key=is_padding)
        if len(factors) != 2 or not is_padding(factors[1]) or factors[1].dtype != "float64":
            return None
        matrix, row = factors
        if depends_on([matrix], sources) or 1 in (*matrix.type.shape, row.type.shape[1]):
            return None
        return pt.dot(matrix, row.T).squeeze(1)

    return rebuild([graph], product)[0]


def as_indexed_sum(node: Apply) -> Variable | None:
    """A product with a sparse matrix as the plain indexing that the rest of ppmle knows."""
    if not is_sparse_product(node):
        return None
    sparse = sys.modules["pytensor.sparse"]
    left, right = (isinstance(x.type, sparse.SparseTensorType) for x in node.inputs)
    if left == right:
        return None
    matrix, dense = node.inputs if left else (node.inputs[1], node.inputs[0].T)
    entries, inner, starts, shape = sparse.csm_properties(matrix)
    outer = pt.repeat(pt.arange(starts.size - 1), pt.diff(starts))
    rows, columns = (outer, inner) if (matrix.format == "csr") == left else (inner, outer)
    terms = pt.shape_padright(entries, dense.ndim - 1) * dense[columns]
    product = pt.zeros((shape[0 if left else 1], *tuple(dense.shape)[1:]))[rows].inc(terms)
    return pt.specify_shape(product if left else product.T, node.outputs[0].type.shape)


def simplified(x: Variable) -> Variable:
    """A scalar of the same value. Its operands are taken to be simplified already."""
    shorter = None
    if x.dtype == "float64" and (parts := operands(x, ps.Switch)):
        shorter = _shared_by_branches(*parts)
    elif x.dtype == "float64" and (parts := operands(x, psm.Log1mexp)):
        shorter = _complement_undone(parts[0])
    return x if shorter is None else shorter


def _shared_by_branches(condition: Variable, a: Variable, b: Variable) -> Variable | None:
    """A choice between f(u) and f(v) is f of a choice, and one between -u and u is a sign."""
    if not a.dtype == b.dtype == "float64":
        return None
    if operands(a, ps.Neg) == [b]:
        return b * pt.switch(condition, np.float64(-1), np.float64(1))
    if operands(b, ps.Neg) == [a]:
        return a * pt.switch(condition, np.float64(1), np.float64(-1))
    if scalar_op(a) is None or scalar_op(a) != scalar_op(b):
        return None
    if not len(a.owner.inputs) == len(b.owner.inputs) == len(a.owner.outputs) == 1:
        return None
    return a.owner.op(simplified(pt.switch(condition, *a.owner.inputs, *b.owner.inputs)))


def _complement_undone(x: Variable) -> Variable | None:
    """log(1 - exp(x)) is its own inverse, as when a survival function comes from a CDF."""
    if inner := operands(x, psm.Log1mexp):
        return pt.switch(inner[0] <= 0, inner[0], np.nan)
    if parts := operands(x, ps.Second):
        return _complement_undone(parts[1])
    if not (parts := operands(x, ps.Switch)):
        return None
    branches = [
        pt.log1mexp(branch) if number(branch) is not None else _complement_undone(branch)
        for branch in parts[1:]
    ]
    return None if any(branch is None for branch in branches) else pt.switch(parts[0], *branches)


def with_static_shape(node: Apply) -> Variable | None:
    """A shape as read from the type. To vectorise one, PyTensor rewrites all that lies beneath."""
    if not isinstance(node.op, Shape) or None in (shape := node.inputs[0].type.shape):
        return None
    return pt.constant(np.array(shape, dtype="int64"))
