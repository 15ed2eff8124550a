"""Ops that PyTensor lacks: elementwise functions with all their derivatives, and a black box."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Op, Variable
from pytensor.scalar.math import Log1mexp, polygamma, psi
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from ppmle.arrays import Array

_TABLE_FROM = 512  # From this many elements, a table of counts is quicker than computing each.
_STIRLING_FROM = 100.0  # From here, three terms of Stirling's series are exact to rounding.
# log Γ(x) = (x - ½) log x - x + ½ log 2π + Σ c / x^k, as pairs (c, k).
_STIRLING_TERMS = ((1 / 12, 1), (-1 / 360, 3), (1 / 1260, 5))


class VectorisedOp(ps.ScalarOp):
    """A scalar Op whose ``impl`` takes whole arrays."""

    nin = 1

    def resolve_dtypes(self, input_dtypes: tuple[str, ...]) -> Any:
        return ("float64",) * self.nin, ("float64",)

    def c_code(self, *args: Any) -> str:
        raise NotImplementedError


class StopGradient(VectorisedOp):
    """The identity, treated as a constant when differentiating."""

    def impl(self, x: Array) -> Array:
        return x

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [inputs[0].zeros_like()]


class LogNormalCdf(VectorisedOp):
    """log Φ(z), exact in both tails."""

    def impl(self, z: Array) -> Array:
        return special.log_ndtr(z)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [cotangents[0] * InverseMills()(inputs[0])]


class InverseMills(VectorisedOp):
    """φ(z) / Φ(z)."""

    def impl(self, z: Array) -> Array:
        return np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [-cotangents[0] * outputs[0] * (inputs[0] + outputs[0])]


class LogComplement(Log1mexp):
    """log(1 - exp(x)), whose higher derivatives in PyTensor's form overflow as x falls."""

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [-cotangents[0] * Odds()(inputs[0])]


class Odds(VectorisedOp):
    """p / (1 - p), as a function of log p."""

    def impl(self, x: Array) -> Array:
        return 1 / np.abs(np.expm1(-x))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        return [cotangents[0] * outputs[0] * (1 + outputs[0])]


class LogRising(VectorisedOp):
    """log Γ(a + b) - log Γ(a), differentiated ``order`` times in a.

    The plain difference loses every digit as a grows, just where a negative binomial turns
    into a Poisson and a Student t into a normal.
    """

    nin = 2
    __props__ = ("order",)

    def __init__(self, order: int = 0) -> None:
        super().__init__()
        self.order = order

    def impl(self, a: Array, b: Array) -> Array:
        if np.size(a) == 1 and np.ndim(a) <= np.ndim(b):
            return by_table(partial(self._difference, np.ravel(a)[0]), b)
        return self._difference(a, b)

    def _difference(self, a: Array, b: Array) -> Array:
        large = (a > _STIRLING_FROM) & (a + b > _STIRLING_FROM)
        if large.all():
            return _stirling_difference(self.order, a, b)
        plain = log_gamma_derivative(self.order, a + b) - log_gamma_derivative(self.order, a)
        if not large.any():
            return plain
        return np.where(large, _stirling_difference(self.order, a, b), plain)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        a, b = inputs
        in_b = polygamma(self.order, a + b) if self.order else psi(a + b)
        return [cotangents[0] * LogRising(self.order + 1)(a, b), cotangents[0] * in_b]


def by_table(function: Callable[[Array], Array], x: Array) -> Array:
    """A costly function of many small counts, computed once for each count."""
    may_repay = np.size(x) >= _TABLE_FROM and x.flat[0] % 1 == 0
    if not (may_repay and 0 <= x.min() <= (top := x.max()) < x.size / 4):
        return function(x)
    counts = x.astype(np.intp)
    return function(np.arange(top + 1)).take(counts) if (counts == x).all() else function(x)


def log_gamma_derivative(order: int, x: Array) -> Array:
    """log Γ, digamma, trigamma and so on."""
    if order < 2:
        return special.psi(x) if order else special.gammaln(x)
    return (-1) ** order * special.factorial(order - 1) * special.zeta(order, x)


def _stirling_difference(order: int, a: Array, b: Array) -> Array:
    growth = np.log1p(b / a)

    def power_difference(power: int, times: int) -> Array:
        """(a + b)^-power - a^-power, differentiated ``times`` times."""
        factor = (-1) ** times * special.poch(power, times)
        return factor * a ** -float(power + times) * np.expm1(-(power + times) * growth)

    if order == 0:
        leading = (a - 0.5) * growth + b * (np.log(a + b) - 1)
    else:
        logarithm = growth if order == 1 else power_difference(1, order - 2)
        leading = logarithm - 0.5 * power_difference(1, order - 1)
    return leading + sum(c * power_difference(k, order) for c, k in _STIRLING_TERMS)


stop_gradient = Elemwise(StopGradient())
log_complement = Elemwise(LogComplement())
log_normal_cdf = Elemwise(LogNormalCdf())
log_rising = Elemwise(LogRising())


class BlackBox(Op):
    """``function(values, *parameters)`` in plain Python: one number for each value, or a total."""

    def __init__(self, function: Callable[..., Any], *, is_total: bool = False) -> None:
        self.function, self.is_total = function, is_total

    def make_node(self, values: Any, *parameters: Any) -> Apply:
        inputs = [pt.as_tensor(x).astype("float64") for x in (values, *parameters)]
        return Apply(self, inputs, [pt.dscalar() if self.is_total else inputs[0].type()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        values, *parameters = inputs
        # A copy, because the function may write to its argument.
        result = self.function(np.array(values), *(np.ravel(p)[0] for p in parameters))
        outputs[0][0] = np.asarray(result, dtype=float)

    def infer_shape(self, *arguments: Any) -> list[tuple[Variable, ...]]:
        shapes = arguments[-1]
        return [() if self.is_total else shapes[0]]
