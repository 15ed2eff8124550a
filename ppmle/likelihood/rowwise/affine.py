"""Arrays that are affine in a vector of sources, with the data's own matrices never copied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse


@dataclass(frozen=True)
class Affine:
    """Flattened, the array is ``Σ dense @ mixing @ s + gathered @ s + offset``.

    ``X @ beta`` and ``slope * x`` are dense pieces with a small sparse ``mixing``;
    ``effect[group]`` goes in ``gathered``.
    """

    shape: tuple[int, ...]
    width: int
    pieces: tuple[tuple[Matrix, Sparse], ...] = ()
    gathered: Sparse | None = None
    offset: Array | float = 0.0

    @classmethod
    def source(cls, shape: tuple[int, ...], start: int, width: int) -> "Affine":
        size = prod(shape)
        parts = (np.ones(size), np.arange(start, start + size), np.arange(size + 1))
        return cls(shape, width, gathered=sparse.csr_array(parts, shape=(size, width)))

    @classmethod
    def constant(cls, value: Array, width: int) -> "Affine":
        return cls(np.shape(value), width, offset=_flat(value, np.shape(value)))

    @classmethod
    def stack(cls, parts: Sequence["Affine"]) -> "Affine":
        matrix = sparse.vstack([part.matrix() for part in parts], format="csr")
        offset = np.concatenate([np.broadcast_to(part.offset, part.size) for part in parts])
        return cls((offset.size,), matrix.shape[1], gathered=matrix, offset=offset)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def matrix(self) -> Sparse:
        """The whole Jacobian as one sparse matrix."""
        parts = [sparse.csr_array(dense) @ mixing for dense, mixing in self.pieces]
        if self.gathered is not None:
            parts.append(self.gathered)
        return sum(parts[1:], parts[0]) if parts else sparse.csr_array((self.size, self.width))

    def reshaped(self, shape: tuple[int, ...]) -> "Affine":
        return replace(self, shape=shape)

    def broadcast(self, shape: tuple[int, ...]) -> "Affine":
        if prod(shape) == self.size:
            return self.reshaped(shape)
        if self.size != 1:
            return self.take(np.broadcast_to(np.arange(self.size).reshape(self.shape), shape))
        ones = np.broadcast_to(1.0, (prod(shape), 1))
        is_constant = not self.pieces and self.gathered is None
        pieces = () if is_constant else ((ones, self.matrix()),)
        return Affine(shape, self.width, pieces, offset=float(np.sum(self.offset)))

    def take(self, index: Indices) -> "Affine":
        """The elements at these flat positions, in the index's shape."""
        if self.size == 1:
            return self.broadcast(index.shape)
        rows = index.ravel()
        pieces = tuple((dense[rows], mixing) for dense, mixing in self.pieces)
        gathered = None if self.gathered is None else self.gathered[rows]
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        return Affine(index.shape, self.width, pieces, gathered, offset)

    def __add__(self, other: "Affine") -> "Affine":
        shape = np.broadcast_shapes(self.shape, other.shape)
        a, b = self.broadcast(shape), other.broadcast(shape)
        parts = [x.gathered for x in (a, b) if x.gathered is not None]
        gathered = sum(parts[1:], parts[0]) if parts else None
        return Affine(shape, self.width, a.pieces + b.pieces, gathered, a.offset + b.offset)

    def scaled(self, factor: Array | float) -> "Affine":
        shape = np.broadcast_shapes(self.shape, np.shape(factor))
        full, by = self.broadcast(shape), _flat(factor, shape)
        if isinstance(by, np.ndarray):
            pieces = tuple((_scaled_rows(dense, by), mixing) for dense, mixing in full.pieces)
        else:
            pieces = tuple((dense, mixing * by) for dense, mixing in full.pieces)
        gathered = None if full.gathered is None else scale_rows(full.gathered, by)
        has_offset = isinstance(full.offset, np.ndarray) or full.offset != 0
        return Affine(shape, self.width, pieces, gathered, full.offset * by if has_offset else 0.0)

    def mapped(self, matrix: Matrix | Sparse, shape: tuple[int, ...]) -> "Affine":
        """A matrix times the flattened array."""
        offset = matrix @ np.broadcast_to(self.offset, self.size) if np.any(self.offset) else 0.0
        if isinstance(matrix, np.ndarray):
            return Affine(shape, self.width, ((matrix, self.matrix()),), offset=offset)
        pieces = tuple((matrix @ dense, mixing) for dense, mixing in self.pieces)
        gathered = None if self.gathered is None else sparse.csr_array(matrix @ self.gathered)
        return Affine(shape, self.width, pieces, gathered, offset)


def scale_rows(matrix: Sparse, by: Array | float) -> Sparse:
    factors = np.repeat(by, np.diff(matrix.indptr)) if np.ndim(by) else by
    return sparse.csr_array((matrix.data * factors, matrix.indices, matrix.indptr), matrix.shape)


def _scaled_rows(dense: Matrix, by: Array) -> Matrix:
    """A broadcast column of ones, times the data's own column, is that column."""
    is_ones = dense.shape[1] == 1 and dense.size and not dense.strides[0] and dense[0, 0] == 1
    return by[:, None] if is_ones else dense * by[:, None]


def _flat(value: Array | float, shape: tuple[int, ...]) -> Array | float:
    if np.size(value) == 1:
        return float(np.asarray(value).item())
    return np.broadcast_to(np.asarray(value, dtype=float), shape).ravel()
