"""The incomplete gamma and beta functions and Student's tail, with all derivatives in their shapes.

PyTensor has only the first, as a loop that takes thousands of steps at a large shape. Here they are
central differences of sixth order, of the smaller tail and on the scale on which it changes, which
leaves the first good to about 12 digits and the second to about 9.
"""

from collections.abc import Callable
from functools import cache
from itertools import product
from math import factorial, prod
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.scalar.math as psm
from pytensor.gradient import grad
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from ppmle.arrays import Array
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.special import LogRising, VectorisedOp

_OFFSETS = np.arange(-3.0, 4.0)
_STEP = 0.02  # As a share of the change in a shape that moves the density by a factor of e.


class _Family(NamedTuple):
    """Its two tails, its support, and how fast its log density changes with each shape."""

    lower: Callable[..., Array]
    upper: Callable[..., Array]
    ends: tuple[float, float]
    rates: Array


class TailDerivative(VectorisedOp):
    """The lower tail, differentiated ``orders`` times in a gamma's shape, or in a beta's two."""

    __props__ = ("orders",)

    def __init__(self, orders: tuple[int, ...]) -> None:
        super().__init__()
        self.orders, self.nin = orders, len(orders) + 1

    def impl(self, *arguments: Array) -> Array:
        """Rows often share a bound, and each distinct one costs several values of a tail."""
        arrays = np.broadcast_arrays(*arguments)
        table = np.array(arrays, dtype=float).reshape(len(arrays), -1)
        distinct, positions = np.unique(table, axis=1, return_inverse=True)
        return self._differenced(*distinct)[positions].reshape(arrays[0].shape)

    def _family(self, shapes: list[Array], x: Array) -> _Family:
        spread = np.sqrt(special.zeta(2, shapes))
        if len(shapes) == 1:
            slopes = np.log(x) - special.psi(shapes)
            return _Family(special.gammainc, special.gammaincc, (0, np.inf), abs(slopes) + spread)
        slopes = np.array([np.log(x), np.log1p(-x)]) - special.psi(shapes)
        slopes += special.psi(sum(shapes))
        return _Family(special.betainc, special.betaincc, (0, 1), abs(slopes) + spread)

    def _differenced(self, *arguments: Array) -> Array:
        *shapes, x = arguments
        lower, upper, ends, rates = self._family(shapes, x)
        steps = _STEP / rates
        is_upper, found = lower(*shapes, x) > 0.5, np.empty(x.shape)
        for tail, rows, sign in ((lower, ~is_upper, 1), (upper, is_upper, -1)):
            offsets, weights = _stencil(self.orders)
            moved = np.array(shapes)[:, None, rows] + offsets[..., None] * steps[:, None, rows]
            found[rows] = sign * weights @ tail(*moved, x[rows])
        found /= prod(step**order for step, order in zip(steps, self.orders, strict=True))
        return np.where(np.isin(x, ends), 0.0, found)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return _pullback(self.orders, inputs, cotangents[0])


class StudentTail(TailDerivative):
    """The same for Student's t, in its degrees of freedom.

    As a beta's with equal shapes, it is slow at many degrees of freedom, and cancels far out.
    """

    def impl(self, *arguments: Array) -> Array:
        return super().impl(*arguments) if any(self.orders) else special.stdtr(*arguments)

    def _family(self, shapes: list[Array], x: Array) -> _Family:
        ratio = x**2 / np.array(shapes)
        rates = (np.log1p(ratio) - ratio / (1 + ratio)) / 2 + 2 / np.array(shapes)
        return _Family(special.stdtr, lambda nu, t: special.stdtr(nu, -t), (-np.inf, np.inf), rates)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return _pullback(self.orders, inputs, cotangents[0], StudentTail)


@cache
def _stencil(orders: tuple[int, ...]) -> tuple[Array, Array]:
    """The steps in each shape, a column for each point, and the points' weights."""
    inverse = np.linalg.inv(np.vander(_OFFSETS, increasing=True))
    if orders == (1, 1):
        # Second differences along the two diagonals take a quarter of the points of a grid.
        offsets, halves = _OFFSETS[_OFFSETS != 0], inverse[2, _OFFSETS != 0] / 2
        return np.hstack([[offsets, offsets], [offsets, -offsets]]), np.append(halves, -halves)
    rules = [
        list(zip(_OFFSETS, inverse[n] * factorial(n), strict=True)) if n else [(0.0, 1.0)]
        for n in orders
    ]
    points = np.array(list(product(*rules)))
    return points[..., 0].T, points[..., 1].prod(axis=1)


def _pullback(
    orders: tuple[int, ...], inputs: Any, cotangent: Any, kind: type = TailDerivative
) -> list[Any]:
    """The derivative in x is the density's in the shapes, which has a closed form."""
    symbols = [ps.float64() for _ in inputs]
    if kind is StudentTail:
        nu, x = symbols
        constant = LogRising(0)(nu / 2, ps.constant(0.5, dtype="float64")) - ps.log(nu * np.pi) / 2
        in_x = ps.exp(constant - (nu + 1) / 2 * ps.log1p(ps.sqr(x) / nu))
    elif len(orders) == 1:
        k, x = symbols
        in_x = ps.exp((k - 1) * ps.log(x) - x - psm.gammaln(k))
    else:
        a, b, x = symbols
        in_x = ps.exp((a - 1) * ps.log(x) + (b - 1) * ps.log1p(-x) - psm.betaln(a, b))
    for symbol, order in zip(symbols, orders, strict=False):
        for _ in range(order):
            in_x = grad(in_x, symbol)
    reals = [ps.cast(variable, "float64") for variable in inputs]
    [in_x] = rebuild([in_x], replace=dict(zip(symbols, reals, strict=True)))
    higher = (tuple(n + (j == k) for j, n in enumerate(orders)) for k in range(len(orders)))
    return [cotangent * d for d in (*(kind(each)(*reals) for each in higher), in_x)]


class LowerGamma(psm.GammaInc):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return _pullback((0,), inputs, cotangents[0])


class UpperGamma(psm.GammaIncC):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return _pullback((0,), inputs, -cotangents[0])


class LowerBeta(psm.BetaInc):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return _pullback((0, 0), inputs, cotangents[0])


# What stands in for each of PyTensor's Ops.
DIFFERENTIABLE = {kind.__base__: Elemwise(kind()) for kind in (LowerGamma, UpperGamma, LowerBeta)}
student_cdf = Elemwise(StudentTail((0,)))
