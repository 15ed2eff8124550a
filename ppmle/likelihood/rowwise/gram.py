"""Sums of ``Jᵀ diag(w) J`` for predictors that have dense and sparse parts."""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse, Vector
from ppmle.likelihood.rowwise.affine import scale_rows
from ppmle.likelihood.rowwise.blocks import cut

type Bends = dict[tuple[int, int], Vector]

# A weighted copy of this many numbers is still in cache when BLAS reads it.
_CACHED_CELLS = 2**16
_FEWEST_ROWS = 1024


@dataclass(frozen=True)
class Design:
    """A predictor in each row: dense pieces times their features, plus a sparse part."""

    dense: list[tuple[Matrix, slice]]
    gathered: Sparse | None
    offset: Array | float
    is_scalar: bool

    def predict(self, features: Vector, sources: Vector, rows: slice) -> Array:
        if self.is_scalar:
            return features[self.dense[0][1].start] + self.offset
        image = self.image(features, sources, rows)
        if isinstance(self.offset, np.ndarray):
            return image + self.offset[rows]
        return image + self.offset if self.offset else image

    def image(self, features: Array, sources: Array, rows: slice) -> Array:
        """The linear part, applied to a vector or to each column of a matrix."""
        parts = [dense[rows] @ features[where] for dense, where in self.dense]
        if self.gathered is not None:
            parts.append(self.gathered_in(rows) @ sources)
        return sum(parts[1:], parts[0])

    def keeping(self, rows: Indices) -> "Design":
        return Design(
            [(dense[rows], where) for dense, where in self.dense],
            None if self.gathered is None else self.gathered[rows],
            self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset,
            self.is_scalar,
        )

    def finite(self) -> "Design":
        """The design with zeros for NaN and infinity, as the logarithm of a zero dose gives."""
        gathered = self.gathered
        if gathered is not None and (entries := _finite(gathered.data)) is not gathered.data:
            gathered = sparse.csr_array(
                (entries, gathered.indices, gathered.indptr), gathered.shape
            )
        dense = [(_finite(piece), where) for piece, where in self.dense]
        return Design(dense, gathered, self.offset, self.is_scalar)

    def gathered_in(self, rows: slice) -> Any:
        if self.gathered is None:
            return None
        start, stop, _ = rows.indices(self.gathered.shape[0])
        return self.gathered if stop - start == self.gathered.shape[0] else self.gathered[rows]


def _finite(values: Array) -> Array:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0.0)


class Gram(NamedTuple):
    """One triangle of the pairs of predictors, with the diagonal pairs counted half.

    Its parts are features by features, sources by features, and sources by sources. A part
    that no predictor has is the number zero.
    """

    dense: Matrix
    mixed: Any = 0
    gathered: Any = 0

    def plus(self, other: "Gram") -> "Gram":
        return Gram(*(a + b for a, b in zip(self, other, strict=True)))

    def hessian(self, mixing: Matrix | Sparse) -> Matrix | Sparse:
        """The whole symmetric matrix in the sources, of which ``mixing`` makes the features."""
        if isinstance(mixing, np.ndarray) and mixing.shape[1] <= 200:
            half = mixing.T @ self.dense @ mixing
            half += self.gathered.toarray() if sparse.issparse(self.gathered) else 0
            half += self.mixed @ mixing if np.ndim(self.mixed) else 0
            return half + half.T
        mixing = sparse.csr_array(mixing)
        half = mixing.T @ sparse.csr_array(self.dense) @ mixing + self.gathered
        if np.ndim(self.mixed):
            half = half + sparse.csr_array(self.mixed) @ mixing
        return sparse.csr_array(half + half.T)


def block_gram(designs: list[Design], bends: Bends, rows: slice, shape: tuple[int, int]) -> Gram:
    """The share of these rows. ``shape`` counts the features and the sources."""
    gathered = [design.gathered_in(rows) for design in designs]
    dense, both = np.zeros((shape[0],) * 2), 0
    mixed: Any = np.zeros(shape[::-1]) if any(g is not None for g in gathered) else 0
    for (j, k), bend in bends.items():
        weight = bend / 2 if j == k else bend
        for left, here in designs[j].dense:
            for right, there in designs[k].dense:
                own = left[rows]
                dense[here, there] += _product(own, weight, own if left is right else right[rows])
        for one, other in {(j, k), (k, j)}:
            if gathered[one] is not None and designs[other].dense:
                scaled = scale_rows(gathered[one], bend).T
                for piece, where in designs[other].dense:
                    mixed[:, where] += scaled @ piece[rows]
        if gathered[j] is not None and gathered[k] is not None:
            both = both + gathered[j].T @ scale_rows(gathered[k], weight)
    return Gram(dense, mixed, both)


def projected_gram(images: list[Matrix], bends: Bends) -> Gram:
    """The same share, with every predictor projected on a basis before anything is squared."""
    half = np.zeros((images[0].shape[1],) * 2)
    for (j, k), bend in bends.items():
        half += _product(images[j], bend / 2 if j == k else bend, images[k])
    return Gram(half)


def _product(left: Matrix, weight: Vector, right: Matrix) -> Matrix:
    """``leftᵀ diag(weight) right``."""
    if left.shape[1] < right.shape[1]:
        return _product(right, weight, left).T
    if right.size <= _CACHED_CELLS or right.shape[1] == 1:
        return left.T @ (right * weight[:, None])
    chunks = cut(len(weight), max(_CACHED_CELLS // right.shape[1], _FEWEST_ROWS))
    if left is right and weight.max() <= 0:
        # BLAS needs half the work for a matrix times its own transpose.
        root = np.sqrt(-weight)[:, None]
        return -reduce(add, ((z := left[rows] * root[rows]).T @ z for rows in chunks))
    return reduce(add, (left[rows].T @ (right[rows] * weight[rows, None]) for rows in chunks))
