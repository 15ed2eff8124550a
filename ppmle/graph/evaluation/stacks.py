"""Kernels for an Op on a stack of small arrays, where a Python loop would take all the time."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pytensor.graph import Apply
from pytensor.tensor.basic import AllocDiag, ExtractDiag, Join
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from scipy.linalg import lapack

from ppmle.arrays import Array
from ppmle.graph.evaluation.kernels import Kernel


def stack_kernel(node: Apply, looped: Callable[[Apply], Kernel]) -> Kernel:
    """That of a ``Blockwise`` node. ``looped`` makes one that takes the arrays one by one."""
    match core := node.op.core_op:
        case Dot():
            return np.matmul
        case Join():
            return partial(_join, core.axis - len(node.op.outputs_sig[0]))
        case ExtractDiag():
            axes = (axis - len(node.op.inputs_sig[0]) for axis in (core.axis1, core.axis2))
            return partial(_diagonal, core.offset, *axes)
        case AllocDiag() if (core.axis1, core.axis2, core.offset) == (0, 1, 0):
            return _diagonal_matrices if len(node.op.inputs_sig[0]) == 1 else looped(node)
        case SolveTriangular():
            return partial(_solve_triangular, core, looped(node))
    return looped(node)


def _diagonal(offset: int, first: int, second: int, x: Array) -> Array:
    return np.diagonal(x, offset, first, second)


def _diagonal_matrices(x: Array) -> Array:
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], 0)


def _join(axis: int, *arrays: Array) -> Array:
    """``axis`` counts from the end. The other axes broadcast."""
    moved = [np.moveaxis(array, axis, -1) for array in arrays]
    shape = np.broadcast_shapes(*(array.shape[:-1] for array in moved))
    joined = np.concatenate([np.broadcast_to(a, (*shape, a.shape[-1])) for a in moved], axis=-1)
    return np.moveaxis(joined, -1, axis)


def _solve_triangular(op: SolveTriangular, looped: Kernel, a: Array, b: Array) -> Array:
    """By substitution, a row at a time for all the systems, if they outnumber their rows."""
    a, right = np.asarray(a), np.asarray(b)[..., None] if op.b_ndim == 1 else np.asarray(b)
    batch, size = np.broadcast_shapes(a.shape[:-2], right.shape[:-2]), a.shape[-1]
    if a.size == size**2 and right.size and np.isfinite(a).all() and a.diagonal(0, -2, -1).all():
        # One matrix serves them all, so their columns go side by side.
        columns = np.moveaxis(np.broadcast_to(right, batch + right.shape[-2:]), -2, 0)
        options = {"lower": op.lower, "unitdiag": op.unit_diagonal}
        x = lapack.dtrtrs(a.reshape(size, size), columns.reshape(size, -1), **options)[0]
        x = np.moveaxis(x.reshape(columns.shape), 0, -2)
        return x[..., 0] if op.b_ndim == 1 else x
    if np.prod(batch) <= size:
        return looped(a, b)
    x = np.empty(batch + right.shape[-2:])
    for k in range(size) if op.lower else reversed(range(size)):
        known = slice(k) if op.lower else slice(k + 1, None)
        rest = right[..., k, :] - np.einsum("...i,...ij->...j", a[..., k, known], x[..., known, :])
        x[..., k, :] = rest if op.unit_diagonal else rest / a[..., k, k, None]
    # As PyTensor does, a singular system gives NaN.
    is_singular = ~a.diagonal(0, -2, -1).all(axis=-1) & (not op.unit_diagonal)
    x = np.where(is_singular[..., None, None], np.nan, x)
    return x[..., 0] if op.b_ndim == 1 else x
