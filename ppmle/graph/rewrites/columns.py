"""Rewrites what reads across the few columns of a tall matrix as arithmetic on its columns.

A mixture sums over its components, and an ordinal model picks one category for each row. Written
column by column, both are elementwise in a few predictors, like any regression.
"""

from functools import cache, reduce

import pytensor.tensor as pt
from pytensor.graph import Apply, Constant, Variable
from pytensor.tensor.basic import ARange, Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Max, Sum
from pytensor.tensor.shape import Reshape, Shape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, indices_from_subtensor

from ppmle.graph.analysis.nodes import number, operands, scalar_op
from ppmle.graph.rebuilding import rebuild

# One column for all rows, or a vector of one for each.
type Index = int | Variable

# A wider matrix is left as it is, since each column adds a copy of the graph beneath it.
_MOST_SUMMED = 8


def by_columns(graph: Variable) -> Variable:
    """The same values. What cannot be rewritten is left as it is."""
    return rebuild([graph], _Columns().rewritten)[0]


class _Columns:
    """Remembers each column, so that one that is read twice remains one predictor."""

    def __init__(self) -> None:
        self.column = cache(self._column)
        self._within = cache(lambda index, start, end: pt.clip(index, start, end - 1) - start)

    def rewritten(self, node: Apply) -> Variable | None:
        op, x = node.op, node.inputs[0] if node.inputs else None
        if x is None or not _is_matrix(x):
            return None
        width, is_float64 = x.type.shape[1], x.dtype == "float64"
        match op:
            case DimShuffle(new_order=(0,)):
                return self.column(x, 0)
            case Sum() | Max() if op.axis == (1,) and width <= _MOST_SUMMED and is_float64:
                combine = pt.add if isinstance(op, Sum) else pt.maximum
                return reduce(combine, (self.column(x, k) for k in range(width)))
        return None

    def _column(self, x: Variable, index: Index) -> Variable:
        """``x[i, index[i]]`` for each row i. The index is within the matrix."""
        if x.type.shape[1] == 1 and not (isinstance(index, int) and index == 0):
            return self.column(x, 0)
        if x.owner and (found := self._through(x, index)) is not None:
            return found
        if isinstance(index, int):
            return x[:, index]
        return x[0][index] if x.type.shape[0] == 1 else x[pt.arange(x.shape[0]), index]

    def _through(self, x: Variable, index: Index) -> Variable | None:
        """The column from columns of the operands, so that the matrix itself is never made."""
        op, inputs = x.owner.op, x.owner.inputs
        if scalar_op(x) and all(map(_is_matrix, inputs)):
            return op(*(self.column(part, index) for part in inputs), return_list=True)[x.index]
        match op:
            case DimShuffle() if op.new_order == (0, "x"):
                return inputs[0] if inputs[0].ndim == 1 else None
            case DimShuffle() if op.new_order == ("x", "x") and not inputs[0].ndim:
                return inputs[0][None]
            case Dot() if x.type.shape[1] == 1:
                return x.squeeze(1)
            case Dot() if isinstance(index, int):
                return pt.dot(inputs[0], inputs[1][:, index : index + 1]).squeeze(1)
            case Dot() if x.type.shape[1] <= _MOST_SUMMED:
                chosen = self.column(x, 0)
                for k in range(1, x.type.shape[1]):
                    chosen = pt.switch(pt.eq(index, k), self.column(x, k), chosen)
                return chosen
            case Join() if op.axis == 1 and all(map(_is_matrix, inputs)):
                return self._of_joined(inputs, index)
            case Subtensor() if (start := _first_column(x)) is not None:
                return self.column(inputs[0], index + start if start else index)
            case AdvancedSubtensor() if _picks_one_in_each_row(x):
                width = inputs[0].type.shape[1]
                return self.column(inputs[0], self.column(inputs[2], 0) % width)
        return None

    def _of_joined(self, parts: list[Variable], index: Index, start: int = 0) -> Variable:
        first, *rest = parts
        end = start + first.type.shape[1]
        if isinstance(index, int) and index < end:
            return self.column(first, index - start)
        if isinstance(index, int):
            return self._of_joined(rest, index, end)
        own = self.column(first, self._within(index, start, end))
        return pt.switch(index < end, own, self._of_joined(rest, index, end)) if rest else own


def _is_matrix(x: Variable) -> bool:
    """Whether it is a matrix whose number of columns is known."""
    return isinstance(x.type, pt.TensorType) and x.ndim == 2 and bool(x.type.shape[1])


def _first_column(x: Variable) -> int | None:
    """For ``matrix[:, a:b]``, the column that it starts from."""
    matrix, *bounds = x.owner.inputs
    if not _is_matrix(matrix) or not all(isinstance(bound, Constant) for bound in bounds):
        return None
    match indices_from_subtensor(bounds, x.owner.op.idx_list):
        case (slice(start=None, stop=None, step=None), slice(start=start, step=None)):
            first = 0 if start is None else int(start.data)
            return range(matrix.type.shape[1])[first:].start
    return None


def _picks_one_in_each_row(x: Variable) -> bool:
    """Whether this is ``matrix[arange(len(matrix))[:, None], index]``, with one column."""
    if x.owner.op.idx_list != (0, 1) or x.type.shape[1] != 1:
        return False
    matrix, rows, index = x.owner.inputs
    if not (_is_matrix(matrix) and _is_matrix(rows) and _is_matrix(index)):
        return False
    counting = operands((operands(rows, (Reshape, DimShuffle)) or [rows])[0], ARange)
    if not counting or (number(counting[0]), number(counting[2])) != (0, 1):
        return False
    return index.dtype.startswith(("int", "uint")) and _is_row_count(counting[1], matrix)


def _is_row_count(length: Variable, matrix: Variable) -> bool:
    if (value := number(length)) is not None:
        return value == matrix.type.shape[0]
    shape, *axis = operands(length, Subtensor) or [length]
    measured = operands(shape, Shape)
    is_length = bool(measured) and [number(k) for k in axis] == [0]
    return is_length and measured[0].type.shape[0] == matrix.type.shape[0]
