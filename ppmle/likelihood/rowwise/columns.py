"""The dense columns of a design, and their products over a block of rows."""

from collections.abc import Sequence

import numpy as np

from ppmle.arrays import Array, Indices, Matrix, Vector


class Columns:
    """Vectors that act as the columns of a matrix, without being copied into one."""

    def __init__(self, vectors: Sequence[Vector]) -> None:
        self.vectors = vectors

    def __getitem__(self, rows: slice | Indices) -> "Columns":
        return Columns([vector[rows] for vector in self.vectors])

    def __matmul__(self, coefficients: Array) -> Array:
        if coefficients.ndim > 1:
            return as_matrix(self) @ coefficients
        total, term = np.zeros((2, self.vectors[0].size))
        for vector, coefficient in zip(self.vectors, coefficients, strict=True):
            total += np.multiply(vector, coefficient, out=term)
        return total


type Dense = Matrix | Columns


def as_matrix(columns: Dense) -> Matrix:
    return np.array(columns.vectors).T if isinstance(columns, Columns) else columns


def rows_of(columns: Dense, rows: Indices) -> Matrix:
    """``take`` is the quicker, but would first copy a matrix that is not stored by rows."""
    if isinstance(columns, np.ndarray) and columns.flags.c_contiguous:
        return columns.take(rows, axis=0)
    return as_matrix(columns[rows])


def weighted_sums(weights: Vector, columns: Dense) -> Vector:
    """``weights @ columns``. With so small a result, ``@`` would keep other threads waiting."""
    if isinstance(columns, Columns):
        return np.array([np.dot(weights, vector) for vector in columns.vectors])
    if columns.flags.forc:
        return np.dot(weights, columns)
    # np.dot would copy a block of a matrix that is stored by columns.
    by_columns = columns.strides[0] == columns.itemsize
    return weighted_sums(weights, Columns(list(columns.T))) if by_columns else weights @ columns
