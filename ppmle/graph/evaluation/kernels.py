"""A vectorised NumPy function for each PyTensor Op. Every float is computed in float64."""

from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.scalar.math as psm
from pytensor.compile.ops import TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.graph import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, AllocEmpty, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import All, Dot, Sum
from pytensor.tensor.shape import Reshape
from pytensor.tensor.type import DenseTensorType
from pytensor.tensor.utils import import_func_from_string

from ppmle.arrays import Array
from ppmle.graph.special import LogComplement, VectorisedOp, by_table, log_gamma_derivative

type Kernel = Callable[..., Any]

_LARGE = 4096  # Below this many elements, a call costs more than its arithmetic.


def identity(x: Any, *unused: Any) -> Any:
    return x


def as_float(x: Any) -> Array:
    return np.asarray(x, dtype=np.float64)


@cache
def cast_to(dtype: str) -> Kernel:
    """One kernel for each dtype, so that a repeated cast is seen to be the same."""
    return partial(np.asarray, dtype=dtype)


def add(*terms: Array) -> Array:
    return reduce(np.add, terms)


def multiply(*factors: Array) -> Array:
    return reduce(np.multiply, factors)


def second(shape_of: Array, x: Array) -> Array:
    shape = np.broadcast(shape_of, x).shape
    return x if np.shape(x) == shape else np.broadcast_to(x, shape)


def choose(condition: Array, a: Array, b: Array) -> Array:
    """``np.where``, without its mispredicted branch for each element of a large array."""
    if getattr(condition, "size", 1) < _LARGE:
        return np.where(condition, a, b)
    a, b = np.asarray(a), np.asarray(b)
    if not a.dtype == b.dtype == np.float64:
        return np.where(condition, a, b)
    condition = condition.astype(bool, copy=False)
    if (count := np.count_nonzero(condition)) in (0, condition.size):
        shape = np.broadcast(condition, a, b).shape
        chosen = a if count else b
        return chosen if chosen.shape == shape else np.full(shape, chosen)
    first, other = a.view(np.int64), b.view(np.int64)
    return ((first ^ other) * condition ^ other).view(np.float64)


def exponential_tail(x: Array) -> Array:
    """exp(-|x|), from which both the softplus and the sigmoid follow."""
    if np.size(x) < _LARGE:
        return np.exp(-np.abs(x))
    tail = np.abs(x)
    return np.exp(np.negative(tail, out=tail), out=tail)


def softplus_from_tail(x: Array, tail: Array) -> Array:
    if np.size(tail) < _LARGE:
        return np.maximum(x, 0) + np.log1p(tail)
    # NumPy's log is twice as quick as its log1p. What 1 + tail rounds away is added back.
    rounded = tail + 1
    total = np.log(rounded)
    rounded -= 1
    total += np.subtract(tail, rounded, out=rounded)
    total += np.maximum(x, 0, out=rounded)
    return total


def sigmoid_from_tail(x: Array, tail: Array) -> Array:
    return np.maximum(tail, x >= 0) / (1 + tail)


def _log1mexp(x: Array) -> Array:
    return choose(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _multiply_absorbing(*factors: Array) -> Array:
    return np.where(reduce(np.logical_or, [f == 0 for f in factors]), 0.0, multiply(*factors))


def _matmul_absorbing(left: Array, right: Array) -> Array:
    finite = [np.isfinite(x) for x in (left, right)]
    if finite[0].all() and finite[1].all():
        return left @ right
    spoiled = as_float(~finite[0]) @ (right != 0) + as_float(left != 0) @ ~finite[1]
    clean = np.where(finite[0], left, 0.0) @ np.where(finite[1], right, 0.0)
    return np.where(spoiled > 0, left @ right, clean)


BINARY: dict[Kernel, Kernel] = {add: np.add, multiply: np.multiply}

# In a derivative, zero times anything is zero: a branch not taken has a zero cotangent, and
# must not spoil the result with its NaN.
ABSORBING: dict[Kernel, Kernel] = {
    multiply: _multiply_absorbing,
    np.divide: lambda top, bottom: np.where(top == 0, 0.0, top / bottom),
    np.matmul: _matmul_absorbing,
}

# The scalar Ops for which PyTensor names no NumPy function, or a slower or binary one.
_SCALAR: dict[type, Kernel] = {
    ps.Add: add,
    ps.Mul: multiply,
    ps.Second: second,
    ps.Identity: identity,
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Switch: choose,
    ps.RoundHalfAwayFromZero: lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    psm.Softplus: lambda x: softplus_from_tail(x, exponential_tail(x)),
    psm.Sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    psm.Log1mexp: _log1mexp,
    LogComplement: _log1mexp,
    psm.GammaLn: partial(by_table, partial(log_gamma_derivative, 0)),
    psm.TriGamma: partial(log_gamma_derivative, 2),
}


def scalar_kernel(op: ps.ScalarOp, dtypes: list[str]) -> Kernel:
    """The whole-array form of a scalar Op whose outputs have these dtypes."""
    if isinstance(op, ps.Cast):
        return identity if dtypes[0].startswith("float") else cast_to(dtypes[0])
    if type(op) in _SCALAR:
        return _SCALAR[type(op)]
    if isinstance(op, VectorisedOp):
        return op.impl
    if spec := getattr(op, "nfunc_spec", None):
        return import_func_from_string(spec[0])
    return np.vectorize(op.impl, otypes=dtypes)


def tensor_kernel(node: Apply) -> Kernel:
    """The NumPy form of any Op that has no inner graph and is not elementwise."""
    op = node.op
    match op:
        case DimShuffle():
            return _dimshuffle(op)
        case Dot():
            return np.matmul
        case Reshape():
            return lambda x, shape: np.asarray(x).reshape(shape)
        case Sum():
            # PyMC's CAR density sums a scalar over an axis that it does not have.
            return lambda x: np.add.reduce(x, axis=op.axis) if np.ndim(x) else x
        case All():
            return lambda x: np.all(x, axis=op.axis)
        case Alloc():
            return lambda x, *shape: np.broadcast_to(x, tuple(map(int, shape)))
        case AllocEmpty():
            dtype = float if op.dtype.startswith("float") else op.dtype
            return lambda *shape: np.zeros(tuple(map(int, shape)), dtype)
        case IfElse():
            return partial(_if_else, op.n_outs)
        case ScalarFromTensor():
            return lambda x: np.asarray(x)[()]
        case TensorFromScalar() | TypeCastingOp():
            return identity
        case CheckAndRaise():
            return partial(_check, op)
    return _perform(node)


def _dimshuffle(op: DimShuffle) -> Kernel:
    order = (*op.shuffle, *op.drop)
    index = (*(None if axis == "x" else slice(None) for axis in op.new_order), *[0] * len(op.drop))
    return lambda x: np.asarray(x).transpose(order)[index]


def _if_else(count: int, condition: Array, *branches: Array) -> Any:
    chosen = branches[:count] if condition else branches[count:]
    return chosen[0] if count == 1 else chosen


def _check(op: CheckAndRaise, x: Array, *conditions: Array) -> Array:
    if not all(np.all(condition) for condition in conditions):
        raise op.exc_type(op.msg)
    return x


def _perform(node: Apply) -> Kernel:
    tensors = [isinstance(variable.type, DenseTensorType) for variable in node.inputs]

    def perform(*inputs: Any) -> Any:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        arrays = [np.asarray(x) if tensor else x for x, tensor in zip(inputs, tensors, strict=True)]
        node.op.perform(node, arrays, cells)
        return cells[0][0] if len(cells) == 1 else [cell[0] for cell in cells]

    return perform
