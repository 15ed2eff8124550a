"""Rewrites some entries of a matrix as arithmetic on a vector of them.

A kernel's matrix is then elementwise in a few parameters, like the rows of a regression, and the
half that symmetry repeats is never computed.
"""

from functools import cache

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from ppmle.arrays import Indices
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import number, operands, reads_shape, scalar_op
from ppmle.graph.evaluation.program import Values, evaluate
from ppmle.graph.rebuilding import rebuild

# For each axis, one position for all the entries or a vector with one for each.
type Index = tuple[int | Variable, ...]

_MOST_SUMMED = 24  # A longer sum is left as it is, since each term copies the graph beneath it.


def with_shapes_known(graphs: list[Variable], values: Values) -> list[Variable]:
    """The graphs for data of these shapes, in which nothing is computed for its shape alone."""
    lenders = [node.inputs[0] for node in toposort(graphs) if _borrows_shape(node)]
    shapes = dict(zip(lenders, map(np.shape, evaluate(lenders, values)), strict=True))
    replace: dict[Variable, Variable] = {}
    for node in filter(_borrows_shape, toposort(graphs)):
        [output], (lender, *rest) = node.outputs, node.inputs
        sizes = zip(shapes[lender], lender.type.broadcastable, strict=True)
        if all(n != 1 or is_padded for n, is_padded in sizes) or not rest:
            zeros = pt.alloc(np.zeros((), lender.dtype), *shapes[lender])
            [replace[output]] = rebuild([node.op(zeros, *rest)], replace=replace)
    return rebuild(graphs, replace=replace)


def _borrows_shape(node: Apply) -> bool:
    return reads_shape(node) or bool(operands(node.outputs[0], ps.Second))


class Entries:
    """``vector`` is ``matrix[rows, columns]``, as a function of the ``sources``."""

    def __init__(
        self, matrix: Variable, rows: Indices, columns: Indices, sources: list[Variable]
    ) -> None:
        self._varying = dependents([matrix], sources)
        self._at = cache(self._entries)
        # Whether no matrix that varies has to be computed whole.
        self.is_elementwise = True
        index = pt.constant(rows), pt.constant(columns)
        self.vector = pt.second(index[0], self._at(matrix, index)).astype("float64")

    def _entries(self, x: Variable, index: Index) -> Variable:
        index = tuple(0 if one else at for one, at in zip(x.type.broadcastable, index, strict=True))
        if x.owner and (found := self._through(x, index)) is not None:
            return found
        if x in self._varying and sum(not isinstance(at, int) for at in index) > 1:
            self.is_elementwise = False
        return x[index] if index else x

    def _through(self, x: Variable, index: Index) -> Variable | None:
        op, inputs = x.owner.op, x.owner.inputs
        if operands(x, ps.Second):
            return self._at(inputs[1], index)
        if scalar_op(x):
            return op.make_node(*(self._at(v, index) for v in inputs)).outputs[x.index]
        match op:
            case DimShuffle():
                at = dict(zip(op.new_order, index, strict=True))
                return self._at(inputs[0], tuple(at.get(k, 0) for k in range(inputs[0].ndim)))
            case Alloc():
                return self._at(inputs[0], index[x.ndim - inputs[0].ndim :])
            case Sum() if op.axis == (x.ndim,) and inputs[0].dtype == x.dtype:
                if 0 < (length := inputs[0].type.shape[-1] or 0) <= _MOST_SUMMED:
                    return sum(self._at(inputs[0], (*index, k)) for k in range(length))
            case AdvancedIncSubtensor() if _is_diagonal(x):
                return pt.switch(pt.eq(*index), self._at(inputs[1], index[:1]), 0.0)
        return None


def _is_diagonal(x: Variable) -> bool:
    """Whether it is a matrix of zeros, with a vector set on its whole diagonal."""
    base, diagonal, *index = x.owner.inputs
    zeros = operands(base, Alloc)
    if not (x.ndim == len(index) == 2 and diagonal.ndim == 1 and zeros and number(zeros[0]) == 0):
        return False
    if not all(isinstance(root, Constant) for root in graph_inputs([*index, *zeros[1:]])):
        return False
    rows, columns, *shape = evaluate([*index, *zeros[1:]], {})
    return all(
        np.array_equal(at, np.arange(n)) for at, n in zip((rows, columns), shape, strict=True)
    )
