"""Arrays that are affine in a vector ``z``, with the data's own matrices never copied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse, positions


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
