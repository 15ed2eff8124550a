"""Collapses a graph's linear operations into arrays that are affine in ``z``, copying no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import add
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Variable
from pytensor.tensor.basic import Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.subtensor import AdvancedIncSubtensor
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse, positions
from ppmle.graph.analysis.linearity import is_affine, selected_inputs
from ppmle.graph.analysis.nodes import scalar_op
from ppmle.graph.evaluation.kernels import tensor_kernel
from ppmle.graph.evaluation.program import Values


@dataclass(frozen=True)
class Affine:
    """Flattened, the array is ``Σ columns @ mapping @ z + indexed @ z + offset``.

    ``X @ beta`` and ``slope * x`` go in ``dense``, as the data's columns and a small sparse mapping
    to their coefficients. ``effect[group]`` goes in ``indexed``. ``width`` is the length of ``z``.
    """

    shape: tuple[int, ...]
    width: int
    dense: tuple[tuple[Matrix, Sparse], ...] = ()
    indexed: Sparse | None = None
    offset: Array | float = 0.0

    @classmethod
    def segment(cls, shape: tuple[int, ...], start: int, width: int) -> "Affine":
        """The elements of ``z`` from ``start`` on."""
        size = prod(shape)
        parts = (np.ones(size), np.arange(start, start + size), np.arange(size + 1))
        return cls(shape, width, indexed=sparse.csr_array(parts, shape=(size, width)))

    @classmethod
    def constant(cls, value: Array, width: int) -> "Affine":
        return cls(np.shape(value), width, offset=_flat(value, np.shape(value)))

    @classmethod
    def stack(cls, parts: Sequence["Affine"]) -> "Affine":
        matrix = sparse.vstack([part.matrix() for part in parts], format="csr")
        offset = np.concatenate([np.broadcast_to(part.offset, part.size) for part in parts])
        return cls((offset.size,), matrix.shape[1], indexed=matrix, offset=offset)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def matrix(self) -> Sparse:
        """The whole Jacobian as one sparse matrix."""
        parts = [sparse.csr_array(columns) @ mapping for columns, mapping in self.dense]
        if self.indexed is not None:
            parts.append(self.indexed)
        return sum(parts[1:], parts[0]) if parts else sparse.csr_array((self.size, self.width))

    def broadcast(self, shape: tuple[int, ...]) -> "Affine":
        if prod(shape) == self.size:
            return replace(self, shape=shape)
        if self.size != 1:
            return self.take(np.broadcast_to(positions(self.shape), shape))
        ones = np.broadcast_to(1.0, (prod(shape), 1))
        is_constant = not self.dense and self.indexed is None
        dense = () if is_constant else ((ones, self.matrix()),)
        return Affine(shape, self.width, dense, offset=float(np.sum(self.offset)))

    def take(self, index: Indices) -> "Affine":
        """The elements at these flat positions, in the index's shape."""
        if self.size == 1:
            return self.broadcast(index.shape)
        rows = index.ravel()
        dense = tuple((columns[rows], mapping) for columns, mapping in self.dense)
        indexed = None if self.indexed is None else self.indexed[rows]
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        return Affine(index.shape, self.width, dense, indexed, offset)

    def __add__(self, other: "Affine") -> "Affine":
        shape = np.broadcast_shapes(self.shape, other.shape)
        a, b = self.broadcast(shape), other.broadcast(shape)
        parts = [x.indexed for x in (a, b) if x.indexed is not None]
        indexed = sum(parts[1:], parts[0]) if parts else None
        return Affine(shape, self.width, a.dense + b.dense, indexed, a.offset + b.offset)

    def scaled(self, factor: Array | float) -> "Affine":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        full, by = self.broadcast(shape), _flat(factor, shape)
        if isinstance(by, np.ndarray):
            dense = tuple((_scaled_rows(columns, by), mapping) for columns, mapping in full.dense)
        else:
            dense = tuple((columns, mapping * by) for columns, mapping in full.dense)
        indexed = None if full.indexed is None else scale_rows(full.indexed, by)
        has_offset = isinstance(full.offset, np.ndarray) or full.offset != 0
        return Affine(shape, self.width, dense, indexed, full.offset * by if has_offset else 0.0)

    def mapped(self, matrix: Matrix | Sparse, shape: tuple[int, ...]) -> "Affine":
        """A matrix times the flattened array."""
        offset = matrix @ np.broadcast_to(self.offset, self.size) if np.any(self.offset) else 0.0
        if isinstance(matrix, np.ndarray):
            return Affine(shape, self.width, ((matrix, self.matrix()),), offset=offset)
        dense = tuple((matrix @ columns, mapping) for columns, mapping in self.dense)
        indexed = None if self.indexed is None else sparse.csr_array(matrix @ self.indexed)
        return Affine(shape, self.width, dense, indexed, offset)


def scale_rows(matrix: Sparse, by: Array | float) -> Sparse:
    factors = np.repeat(by, np.diff(matrix.indptr)) if np.ndim(by) else by
    return sparse.csr_array((matrix.data * factors, matrix.indices, matrix.indptr), matrix.shape)


def _scaled_rows(columns: Matrix, by: Array) -> Matrix:
    """A broadcast column of ones, times the data's own column, is that column."""
    is_broadcast = columns.shape[1] == 1 and columns.size and not columns.strides[0]
    return by[:, None] if is_broadcast and columns[0, 0] == 1 else columns * by[:, None]


def _flat(value: Array | float, shape: tuple[int, ...]) -> Array | float:
    if np.size(value) == 1:
        return float(np.asarray(value).item())
    return np.broadcast_to(np.asarray(value, dtype=float), shape).ravel()


def is_collapsible(node: Apply, active: set[Variable], varying: set[Variable]) -> bool:
    """Whether it is affine in its active inputs, with data as coefficients, and has a rule here."""
    if any(variable in varying and variable not in active for variable in node.inputs):
        return False
    if isinstance(node.op, Elemwise):
        borrows_shape = isinstance(node.op.scalar_op, ps.Second) and node.inputs[0] in active
        return not borrows_shape and is_affine(node, active)
    selects = selected_inputs(node) and not isinstance(node.op, Split | Blockwise)
    has_rule = bool(selects) or isinstance(node.op, Dot | Sum | CumOp) or _adds_to_rows(node)
    return has_rule and is_affine(node, active)


def collapse(node: Apply, arguments: Values, width: int) -> Affine:
    """The output of a linear node, given an ``Affine`` or an array for each input."""
    inputs = [arguments[variable] for variable in node.inputs]
    if op := scalar_op(node.outputs[0]):
        return _elementwise(op, inputs, width)
    match node.op:
        case Dot():
            return _product(*inputs)
        case Sum():
            return _sum(inputs[0], node.op.axis)
        case CumOp():
            return _running_sum(inputs[0], node.op.axis)
        case AdvancedIncSubtensor() if _adds_to_rows(node):
            base, added = _affine(inputs[0], width), _affine(inputs[1], width)
            return base + _added_into(added, positions(base.shape)[inputs[2]], base.shape)
        case DimShuffle() if list(node.op.shuffle) == sorted(node.op.shuffle):
            shape = tuple(1 if k == "x" else inputs[0].shape[k] for k in node.op.new_order)
            return inputs[0].broadcast(shape)
    return _selection(node, inputs, width)


def _selection(node: Apply, inputs: list[Any], width: int) -> Affine:
    """Run the Op on the positions of the elements, and see where each ends up."""
    parts = [_affine(inputs[k], width) for k in selected_inputs(node)]
    start = 0
    for k, part in enumerate(parts):
        inputs[k] = start + positions(part.shape).astype(float)
        start += part.size
    index = np.asarray(tensor_kernel(node)(*inputs)).astype(np.intp)
    return (parts[0] if len(parts) == 1 else Affine.stack(parts)).take(index)


def _elementwise(op: ps.ScalarOp, inputs: list[Any], width: int) -> Affine:
    match op:
        case ps.Add():
            return reduce(add, (_affine(x, width) for x in inputs))
        case ps.Sub():
            return _affine(inputs[0], width) + _affine(inputs[1], width).scaled(-1.0)
        case ps.Neg():
            return inputs[0].scaled(-1.0)
        case ps.Mul():
            [moving] = (x for x in inputs if isinstance(x, Affine))
            return reduce(Affine.scaled, (x for x in inputs if x is not moving), moving)
        case ps.TrueDiv():
            return inputs[0].scaled(1 / np.asarray(inputs[1], dtype=float))
        case ps.Second():
            return inputs[1].broadcast(np.broadcast_shapes(np.shape(inputs[0]), inputs[1].shape))
        case ps.Switch():
            branches = [_affine(x, width) for x in inputs[1:]]
            first, second = (positions(branch.shape) for branch in branches)
            return Affine.stack(branches).take(np.where(inputs[0], first, first.size + second))
    return inputs[0]


def _product(left: Any, right: Any) -> Affine:
    shape = (left.shape[0], right.shape[1])
    if isinstance(right, Affine):
        matrix = np.asarray(left, dtype=float)
        if shape[1] == 1:
            return right.mapped(matrix, shape)
        return right.mapped(sparse.kron(matrix, sparse.eye_array(shape[1]), format="csr"), shape)
    matrix = np.asarray(right, dtype=float).T
    if shape[0] == 1:
        return left.mapped(matrix, shape)
    return left.mapped(sparse.kron(sparse.eye_array(shape[0]), matrix, format="csr"), shape)


def _sum(x: Affine, axes: tuple[int, ...] | None) -> Affine:
    summed = range(len(x.shape)) if axes is None else axes
    kept = tuple(1 if axis in summed else n for axis, n in enumerate(x.shape))
    shape = tuple(n for axis, n in enumerate(x.shape) if axis not in summed)
    return _added_into(x, np.broadcast_to(positions(kept), x.shape), shape)


def _added_into(x: Affine, cells: Indices, shape: tuple[int, ...]) -> Affine:
    """An array of this shape, in which each element of ``x`` is added at its flat position."""
    entries = np.ones(cells.size), (cells.ravel(), np.arange(cells.size))
    adder = sparse.csr_array(entries, (prod(shape), cells.size))
    return x.broadcast(cells.shape).mapped(adder, shape)


def _adds_to_rows(node: Apply) -> bool:
    """Whether the node is ``x[rows].inc(y)`` with a vector of row numbers."""
    op, rows = node.op, node.inputs[-1]
    if not isinstance(op, AdvancedIncSubtensor):
        return False
    is_plain = not (op.set_instead_of_inc or op.ignore_duplicates) and op.idx_list == (0,)
    return is_plain and rows.ndim == 1 and rows.dtype != "bool"


def _running_sum(x: Affine, axis: int) -> Affine:
    def summed(columns: Array) -> Array:
        return np.cumsum(columns.reshape(*x.shape, -1), axis=axis).reshape(columns.shape)

    dense, indexed = [(summed(columns), mapping) for columns, mapping in x.dense], x.indexed
    if indexed is not None and (used := np.unique(indexed.indices)).size <= x.shape[axis] / 2:
        # Each of these few coordinates soon reaches most of the rows.
        mapping = sparse.eye_array(x.width, format="csr")[used]
        dense, indexed = [*dense, (summed(indexed[:, used].toarray()), mapping)], None
    if indexed is not None:
        before, after = prod(x.shape[:axis]), prod(x.shape[axis + 1 :])
        triangle = sparse.kron(sparse.eye_array(before), np.tri(x.shape[axis]))
        indexed = sparse.kron(triangle, sparse.eye_array(after), format="csr") @ indexed
    offset = summed(np.broadcast_to(x.offset, x.size)) if np.any(x.offset) else 0.0
    return Affine(x.shape, x.width, tuple(dense), indexed, offset)


def _affine(x: Affine | Array, width: int) -> Affine:
    return x if isinstance(x, Affine) else Affine.constant(x, width)
