"""Sums of ``Jᵀ diag(w) J`` for predictors that have dense and sparse parts."""

from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse, Vector
from ppmle.likelihood.rowwise.affine import scale_rows
from ppmle.likelihood.rowwise.columns import Columns, Dense, as_matrix, rows_of
from ppmle.threads import cut

# Each row's second derivative in each pair of predictors.
type RowHessians = dict[tuple[int, int], Vector]

# A weighted copy of this many numbers is still in cache when BLAS reads it.
_CACHED_CELLS = 2**16
_FEWEST_ROWS = 1024


@dataclass(frozen=True)
class DesignMatrix:
    """A predictor in each row: dense columns times their coefficients, plus ``indexed @ z``."""

    dense: list[tuple[Dense, slice]]
    indexed: Sparse | None
    offset: Array | float
    is_scalar: bool

    def predict(self, coefficients: Vector, z: Vector, rows: slice) -> Array:
        if self.is_scalar:
            return coefficients[self.dense[0][1].start] + self.offset
        linear = self.times(coefficients, z, rows)
        if isinstance(self.offset, np.ndarray):
            return linear + self.offset[rows]
        return linear + self.offset if self.offset else linear

    def times(self, coefficients: Array, z: Array, rows: slice) -> Array:
        """The linear part, applied to a vector or to each column of a matrix."""
        parts = [columns[rows] @ coefficients[where] for columns, where in self.dense]
        if (indexed := self.indexed_in(rows)) is not None:
            parts.append(indexed @ z)
        return sum(parts[1:], parts[0])

    def keeping(self, rows: Indices) -> "DesignMatrix":
        dense: list[tuple[Dense, slice]] = [(rows_of(c, rows), where) for c, where in self.dense]
        indexed = None if self.indexed is None else self.indexed[rows]
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        return DesignMatrix(dense, indexed, offset, self.is_scalar)

    @cached_property
    def finite(self) -> "DesignMatrix":
        """The design with zeros for NaN and infinity, as the logarithm of a zero dose gives."""
        indexed = self.indexed
        if indexed is not None and (entries := _finite(indexed.data)) is not indexed.data:
            indexed = sparse.csr_array((entries, indexed.indices, indexed.indptr), indexed.shape)
        dense = [(_finite_columns(columns), where) for columns, where in self.dense]
        return DesignMatrix(dense, indexed, self.offset, self.is_scalar)

    def indexed_in(self, rows: slice) -> Sparse | None:
        if self.indexed is None:
            return None
        start, stop, _ = rows.indices(self.indexed.shape[0])
        return self.indexed if stop - start == self.indexed.shape[0] else self.indexed[rows]


def _finite_columns(columns: Dense) -> Dense:
    if isinstance(columns, Columns):
        return Columns([_finite(vector) for vector in columns.vectors])
    return _finite(columns)


def _finite(values: Array) -> Array:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0.0)


class Gram(NamedTuple):
    """One triangle of the pairs of predictors, with the diagonal pairs counted half.

    Its parts are coefficients by coefficients, z by coefficients, and z by z. A part
    that no predictor has is the number zero.
    """

    dense: Matrix
    mixed: Matrix | int = 0
    indexed: Sparse | int = 0

    def hessian(self, mapping: Matrix | Sparse) -> Matrix | Sparse:
        """The symmetric matrix in ``z``, which ``mapping`` takes to the coefficients."""
        if isinstance(mapping, np.ndarray) and mapping.shape[1] <= 200:
            half = mapping.T @ self.dense @ mapping
            half += 0 if isinstance(self.indexed, int) else self.indexed.toarray()
            half += 0 if isinstance(self.mixed, int) else self.mixed @ mapping
            return half + half.T
        mapping = sparse.csr_array(mapping)
        half = mapping.T @ sparse.csr_array(self.dense) @ mapping + self.indexed
        if not isinstance(self.mixed, int):
            half = half + sparse.csr_array(self.mixed) @ mapping
        return sparse.csr_array(half + half.T)


def block_gram(
    designs: list[DesignMatrix],
    hessians: RowHessians,
    rows: slice,
    shape: tuple[int, int],
    basis: Sparse | None = None,
) -> Gram:
    """The share of these rows. ``shape`` has the lengths of the coefficients and of ``z``.

    With a basis, its coordinates take the place of ``z``.
    """
    indexed = [design.indexed_in(rows) for design in designs]
    if basis is not None:
        indexed = [None if own is None else own @ basis for own in indexed]
    blocks = [[(as_matrix(c[rows]), where) for c, where in design.dense] for design in designs]
    dense, both = np.zeros((shape[0],) * 2), 0
    has_indexed = any(own is not None for own in indexed)
    mixed = np.zeros(shape[::-1] if has_indexed else 0)
    for (j, k), entry in hessians.items():
        weight = entry / 2 if j == k else entry
        for left, here in blocks[j]:
            for right, there in blocks[k]:
                dense[here, there] += _product(left, weight, right)
        for one, other in {(j, k), (k, j)}:
            if indexed[one] is not None and designs[other].dense:
                scaled = scale_rows(indexed[one], entry).T
                for columns, where in blocks[other]:
                    mixed[:, where] += scaled @ columns
        if (first := indexed[j]) is not None and (second := indexed[k]) is not None:
            both = both + first.T @ scale_rows(second, weight)
    return Gram(dense, mixed, both) if has_indexed else Gram(dense)


def projected_gram(tangents: list[Matrix], hessians: RowHessians) -> Gram:
    """The same share, with every predictor projected on a basis before anything is squared."""
    half = np.zeros((tangents[0].shape[1],) * 2)
    for (j, k), entry in hessians.items():
        half += _product(tangents[j], entry / 2 if j == k else entry, tangents[k])
    return Gram(half)


def _product(left: Matrix, weight: Vector, right: Matrix) -> Matrix:
    """``leftᵀ diag(weight) right``, by ``np.dot``, which lets other threads run meanwhile."""
    if left.shape[1] < right.shape[1]:
        return _product(right, weight, left).T
    if right.size <= _CACHED_CELLS or right.shape[1] == 1:
        return np.dot(left.T, right * weight[:, None])
    chunks = cut(len(weight), max(_CACHED_CELLS // right.shape[1], _FEWEST_ROWS))
    if left is right and weight.max() <= 0:
        # BLAS needs half the work for a matrix times its own transpose.
        scale = np.sqrt(-weight)[:, None]
        return -reduce(add, (np.dot((half := left[rows] * scale[rows]).T, half) for rows in chunks))
    return reduce(add, (np.dot(left[rows].T, right[rows] * weight[rows, None]) for rows in chunks))
