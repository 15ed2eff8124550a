"""The values that a graph can take, by interval arithmetic."""

from collections.abc import Mapping
from functools import reduce
from math import inf
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.scalar.math as psm
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Variable
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.math import Max, Min, Sum
from pytensor.tensor.special import Softmax

from ppmle.graph.analysis.linearity import linear_form
from ppmle.graph.analysis.nodes import REARRANGING, operands, scalar_op
from ppmle.graph.evaluation.kernels import scalar_kernel

type Range = tuple[float, float]

_UNBOUNDED = (-inf, inf)
# Rewrites ask about many nodes of one graph, so they look no deeper than this.
_DEPTH = 8
_COPYING = (*REARRANGING, TypeCastingOp, CheckAndRaise, Max, Min, ps.Identity)
# Monotone functions: some are defined everywhere, and the others from a least value.
_ON_REALS = (ps.Exp, ps.Expm1, ps.Tanh, ps.ArcTan, psm.Erf, psm.Erfc, psm.Sigmoid, psm.Softplus)
_DEFINED_FROM = dict.fromkeys(_ON_REALS, -inf) | {ps.Sqrt: 0.0, ps.Log: 0.0, ps.Log1p: -1.0}


def value_range(variable: Variable, known: Mapping[Variable, Range] | None = None) -> Range:
    """Bounds that all its elements keep: ``p / (1 - p)`` is positive if ``p`` is in (0, 1).

    Without ``known`` they hold whatever the inputs are, as a rewrite needs. With it, they hold
    wherever those variables keep their ranges and the graph is defined.
    """
    with np.errstate(all="ignore"):
        arithmetic = _IntervalArithmetic(dict(known or {}), is_defined=known is not None)
        if known is not None:
            for node in toposort([variable], blockers=list(known)):
                arithmetic.of(node.outputs[0], _DEPTH)
        return arithmetic.of(variable, _DEPTH)


def overlap(*ranges: Range) -> Range:
    return max(low for low, _ in ranges), min(high for _, high in ranges)


def hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


class _IntervalArithmetic(NamedTuple):
    found: dict[Variable, Range]
    is_defined: bool

    def of(self, variable: Variable, depth: int) -> Range:
        if variable in self.found:
            return self.found[variable]
        if depth <= 0 or not hasattr(variable.type, "broadcastable"):
            return _UNBOUNDED
        low, atoms = linear_form(variable)
        high = low
        for atom, factor in atoms.items():
            own = self._of_atom(atom, depth - 1) if atom is variable else self.of(atom, depth)
            ends = sorted(factor * end for end in own)
            low, high = low + ends[0], high + ends[1]
        self.found[variable] = found = float(np.fmax(low, -inf)), float(np.fmin(high, inf))
        return found

    def _of_atom(self, atom: Variable, depth: int) -> Range:
        if atom.owner is None:
            return _UNBOUNDED
        op, inputs = scalar_op(atom) or atom.owner.op, atom.owner.inputs

        def given(k: int) -> Range:
            return self.of(inputs[k], depth)

        everything = map(given, range(len(inputs)))
        match op:
            case _ if isinstance(op, _COPYING):
                return given(0)
            case ps.Second():
                return given(1)
            case ps.Switch():
                return hull(given(1), given(2))
            case Join() | MakeVector():
                return hull(*everything)
            case Softmax() | ps.LogicalComparison():
                return 0.0, 1.0
            case Sum():
                return 0.0 if given(0)[0] >= 0 else -inf, 0.0 if given(0)[1] <= 0 else inf
            case ps.Maximum() | ps.Minimum():
                pick = max if isinstance(op, ps.Maximum) else min
                return pick(given(0)[0], given(1)[0]), pick(given(0)[1], given(1)[1])
            case ps.Clip():
                return min(given(1)[0], given(2)[0]), max(given(1)[1], given(2)[1])
            case ps.Abs():
                return _absolute(given(0))
            case ps.Sqr():
                return _power(given(0), (2, 2))
            case ps.Pow():
                return _power(*everything)
            case ps.Mul():
                return reduce(_product, everything)
            case ps.Reciprocal():
                return _reciprocal(given(0))
            case ps.TrueDiv():
                quotient = _product(given(0), _reciprocal(given(1)))
                return overlap(quotient, (0.0, 1.0)) if self._is_fraction(atom, depth) else quotient
        least = _DEFINED_FROM.get(type(op))
        if least is None or (given(0)[0] < least and not self.is_defined):
            return _UNBOUNDED
        low, high = given(0)
        ends = scalar_kernel(op, ["float64"])(np.array([max(low, least), high]))
        return ends.min(), ends.max()

    def _is_fraction(self, quotient: Variable, depth: int) -> bool:
        """Whether it is a / (a + b), where the ranges show that neither is negative."""
        part, whole = quotient.owner.inputs
        terms = operands(whole, ps.Add)
        return all(self.of(term, depth)[0] >= 0 for term in terms) and any(
            equal_computations([part], [term]) for term in terms
        )


def _absolute(a: Range) -> Range:
    return max(a[0], -a[1], 0.0), max(-a[0], a[1])


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _reciprocal(a: Range) -> Range:
    low, high = a
    if low < 0 < high or low == high == 0:
        return _UNBOUNDED
    return 1 / high if high else -inf, 1 / low if low else inf


def _power(base: Range, exponent: Range) -> Range:
    if exponent[0] == exponent[1] and exponent[0] % 2 == 0:
        base = _absolute(base)
    if base[0] < 0:
        return _UNBOUNDED
    corners = np.power.outer(np.abs(base, dtype=float), exponent)
    return corners.min(), corners.max()
