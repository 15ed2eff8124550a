"""Products with a sparse matrix of data, as the plain indexing that the rest of ppmle knows."""

import sys

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from ppmle.graph.analysis.nodes import is_sparse_product


def as_indexed_sum(node: Apply) -> Variable | None:
    """The node's value without sparse Ops on the dense side, if it is such a product."""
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
