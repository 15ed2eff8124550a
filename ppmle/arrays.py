"""Names for the kinds of array that the package passes around, and a few that recur."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

type Array = NDArray[Any]
type Vector = NDArray[np.float64]
type Matrix = NDArray[np.float64]
type Sparse = csr_array
type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]
type Subscript = Indices | Mask | int | np.integer
type Seed = int | np.random.Generator | None

EPSILON = float(np.finfo(float).eps)


def irregular(size: int) -> Vector:
    """Fixed numbers in (-1, 1) with no symmetry, for a direction that is special to no model.

    Saved fits hold fingerprints made from them, so they must never change.
    """
    return np.cos(1 + 2.4 * np.arange(size))


def replaced[A: Array](x: A, which: Subscript, values: ArrayLike) -> A:
    """A copy of the point, with these coordinates at these values."""
    changed = x.copy()
    changed[which] = values
    return changed


def masked_names(slices: Mapping[str, slice], mask: Mask) -> list[str]:
    """The variables that have any of their elements in the mask."""
    return [name for name, where in slices.items() if mask[where].any()]


def axes(size: int, which: Indices) -> Matrix:
    """The directions of these coordinates, one to a column."""
    directions = np.zeros((size, len(which)))
    directions[which, np.arange(len(which))] = 1.0
    return directions


def axes_of(mask: Mask) -> Matrix:
    """The same, of the coordinates in a mask."""
    return axes(mask.size, np.flatnonzero(mask))


def unit_rows(matrix: Matrix) -> Matrix:
    """Each row with length 1, unless it is zero."""
    # Two steps, since the squares of extreme scores underflow or overflow.
    largest = np.abs(matrix).max(axis=1, keepdims=True, initial=0)
    matrix = matrix / np.where(largest > 0, largest, 1.0)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1)


def positions(shape: tuple[int, ...]) -> Indices:
    """Where each element of an array of this shape lies once it is flattened."""
    return np.arange(prod(shape)).reshape(shape)


def sums_by_label(labels: Indices, values: Array, count: int) -> Array:
    """``np.bincount`` along the last axis."""
    lines = prod(values.shape[:-1])
    spread = labels if lines == 1 else (labels + count * np.arange(lines)[:, None]).ravel()
    return np.bincount(spread, values.ravel(), lines * count).reshape(*values.shape[:-1], count)


def times_weights(values: Array, weights: Array | float | None) -> Array:
    """A row of weight zero is absent, even if it is impossible. None counts each row once."""
    if weights is None:
        return values
    product = values * weights
    is_finite = np.isfinite(np.add.reduce(product, axis=None))
    return product if is_finite else np.where(weights == 0, 0.0, product)
