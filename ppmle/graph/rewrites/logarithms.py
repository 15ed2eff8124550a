"""Logarithms of probabilities that stay exact in the tails, however the link was spelled."""

from collections.abc import Callable
from functools import reduce
from math import isclose, log, sqrt

import pytensor.scalar as ps
import pytensor.scalar.math as psm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.math import Sum
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import Subtensor

from ppmle.graph.analysis.linearity import linear_form, summands
from ppmle.graph.analysis.nodes import REARRANGING, operands, scalar_op
from ppmle.graph.analysis.ranges import value_range
from ppmle.graph.special import LogNormalCdf, log_normal_cdf, stop_gradient

type Axes = tuple[int, ...] | None

# Below this, log(1 - exp(-exp(x))) equals x to rounding, and exp(x) will soon underflow.
_CLOGLOG_TAIL = -37.0
_LARGEST_EXPONENT = 700.0  # exp overflows a little above this.
# Relative. Constants such as the halves in 0.5 + 0.5 * erf(x) cancel to within a few last digits.
_ROUNDING = 1e-15


def exact_log(x: Variable, shift: float = 0.0, scale: float = 1.0) -> Variable | None:
    """log(shift + scale · x) in a better form, or None if there is none."""
    constant, atoms = linear_form(x)
    constant = shift + scale * constant
    terms = [(scale * factor, atom) for atom, factor in atoms.items()]
    if len(terms) == 1:
        return _log_of_affine(constant, *terms[0])
    if len(terms) == 2 and constant == 0:
        return _log_of_pair(*sorted(terms, key=lambda term: -term[0]))
    return None


def log_sum_exp(x: Variable, axis: Axes, weights: Variable | None = None) -> Variable:
    """log Σ weights · exp(x), with dimensions kept and true derivatives at a zero weight."""
    peak = (x if weights is None else x + pt.log(weights)).max(axis, keepdims=True)
    peak = stop_gradient(pt.switch(pt.isinf(peak), 0.0, peak))
    shifted = x - peak
    if weights is None:
        return peak + pt.log(pt.exp(shifted).sum(axis, keepdims=True))
    capped = pt.switch(stop_gradient(shifted) > _LARGEST_EXPONENT, _LARGEST_EXPONENT, shifted)
    return peak + pt.log((weights * pt.exp(capped)).sum(axis, keepdims=True))


def log_add_exp(*terms: Variable) -> Variable:
    peak = reduce(pt.maximum, terms)
    peak = stop_gradient(pt.switch(pt.isinf(peak), 0.0, peak))
    return peak + pt.log(pt.add(*(pt.exp(term - peak) for term in terms)))


def _log(x: Variable, shift: float = 0.0, scale: float = 1.0) -> Variable:
    if (better := exact_log(x, shift, scale)) is not None:
        return better
    return pt.log(x if (shift, scale) == (0, 1) else shift + scale * x)


def _plus_log(x: Variable, factor: float) -> Variable:
    return x if factor == 1 else x + log(factor)


def _negated(x: Variable) -> Variable:
    inner = operands(x, ps.Neg)
    return inner[0] if inner else -x


def _log_of_affine(constant: float, factor: float, atom: Variable) -> Variable | None:
    op = scalar_op(atom)
    if isinstance(op, ps.Exp | ps.Expm1):
        shift = constant - factor if isinstance(op, ps.Expm1) else constant
        return _log_of_exponential(shift, factor, atom.owner.inputs[0])
    if link := _as_cdf(constant, factor, atom):
        scale, log_cdf, argument = link
        return _plus_log(log_cdf(argument), scale)
    if (moved := _log_inside(constant, factor, atom)) is not None:
        return moved
    if constant == 0 and factor > 0 and (split := _log_of_product(atom)) is not None:
        return _plus_log(split, factor)
    return pt.log1p(factor * atom) if constant == 1 else None


def _log_of_exponential(constant: float, factor: float, t: Variable) -> Variable | None:
    """log(constant + factor · exp(t))."""
    if constant == 0:
        return _plus_log(t, factor) if factor > 0 else None
    t = _plus_log(t, abs(factor / constant))
    if constant < 0:
        return _plus_log(t + pt.log1mexp(-t), -constant) if factor > 0 else None
    if factor > 0:
        return _plus_log(pt.softplus(t), constant)
    if z := operands(t, LogNormalCdf):
        return _plus_log(log_normal_cdf(_negated(z[0])), constant)
    if (negated := operands(t, ps.Neg)) and (z := operands(negated[0], psm.Softplus)):
        return _plus_log(_log_sigmoid(z[0]), constant)
    result = pt.log1mexp(t)
    if value_range(t)[1] <= 0 and (log_rate := exact_log(t, scale=-1.0)) is not None:
        result = pt.switch(stop_gradient(log_rate) < _CLOGLOG_TAIL, log_rate, result)
    return _plus_log(result, constant)


def _log_sigmoid(x: Variable) -> Variable:
    return -pt.softplus(_negated(x))


def _as_cdf(constant: float, factor: float, atom: Variable) -> tuple | None:
    """constant + factor · atom as (scale, log F, z), where it equals scale · F(z)."""
    shapes: dict[type, tuple[float, float, Callable, float]] = {
        psm.Sigmoid: (0, 1, _log_sigmoid, 1.0),
        ps.Tanh: (-1, 1, _log_sigmoid, 2.0),
        psm.Erf: (-1, 1, log_normal_cdf, sqrt(2)),
        psm.Erfc: (2, 0, log_normal_cdf, sqrt(2)),
    }
    if (shape := shapes.get(type(scalar_op(atom)))) is None:
        return None
    left, right, log_cdf, rate = shape
    left, right = constant + factor * left, constant + factor * right
    if not isclose(min(left, right), 0, abs_tol=_ROUNDING * abs(factor)):
        return None
    t = atom.owner.inputs[0]
    t = t if right > left else _negated(t)
    return max(left, right), log_cdf, t if rate == 1 else rate * t


def _log_inside(constant: float, factor: float, atom: Variable) -> Variable | None:
    """Take the logarithm before indexing, joining or choosing, where that helps."""
    if not (inputs := operands(atom, (*REARRANGING, Join, MakeVector, ps.Switch))):
        return None
    logs = {k: exact_log(inputs[k], constant, factor) for k in summands(atom.owner)}
    if all(x is None or operands(x, ps.Log1p) for x in logs.values()):
        return None
    for k, better in logs.items():
        inputs[k] = _log(inputs[k], constant, factor) if better is None else better
    return atom.owner.op(*inputs)


def _log_of_product(atom: Variable) -> Variable | None:
    def splits(x: Variable) -> bool:
        return value_range(x)[0] >= 0 and exact_log(x) is not None

    if factors := operands(atom, ps.Mul):
        logs = [_log(x) for x in factors if splits(x)]
        rest = [x for x in factors if not splits(x)]
        return pt.add(*logs, *([pt.log(pt.mul(*rest))] if rest else [])) if logs else None
    pair = operands(atom, ps.TrueDiv)
    if pair and len(terms := operands(pair[1], ps.Add)) == 2 and pair[0] in terms:
        return -pt.log1p(terms[terms[0] is pair[0]] / pair[0])  # a / (a + b), as a grows
    if any(map(splits, pair)):
        return _log(pair[0]) - _log(pair[1])
    if (pair := operands(atom, ps.Pow)) and splits(pair[0]):
        return pair[1] * _log(pair[0])
    if inputs := operands(atom, Softmax):
        return inputs[0] - log_sum_exp(inputs[0], atom.owner.op.axis)
    if (inputs := operands(atom, Sum)) and (exponent := operands(inputs[0], ps.Exp)):
        axis = atom.owner.op.axis
        return log_sum_exp(exponent[0], axis).squeeze(axis)
    return None


def _log_of_pair(first: tuple[float, Variable], second: tuple[float, Variable]) -> Variable | None:
    (a, x), (b, y) = first, second
    if b > 0:
        positive = all(operands(v, ps.Exp) for v in (x, y))
        return log_add_exp(_log(x, scale=a), _log(y, scale=b)) if positive else None
    if a != -b:
        return None
    if (cells := _log_of_ordinal_cells(x, y)) is not None:
        return _plus_log(cells, a)
    offset = 1.0 if operands(x, (psm.Erf, ps.Tanh)) else 0.0
    upper, lower = _as_cdf(offset, 1.0, x), _as_cdf(offset, 1.0, y)
    if upper and lower and type(scalar_op(x)) is type(scalar_op(y)):
        return _plus_log(_log_between(upper[1], lower[2], upper[2]), a * upper[0])
    return None


def _log_between(log_cdf: Callable, low: Variable, high: Variable) -> Variable:
    """log(F(high) - F(low)) for a symmetric F, worked out in the nearer tail."""
    mirrored = stop_gradient(low + high) > 0
    top = log_cdf(pt.switch(mirrored, -low, high))
    return top + pt.log1mexp(log_cdf(pt.switch(mirrored, -high, low)) - top)


def _log_of_ordinal_cells(later: Variable, earlier: Variable) -> Variable | None:
    """log(P[..., 1:] - P[..., :-1]), where P joins 0, a distribution function, and 1."""
    cuts = [operands(x, Subtensor) for x in (later, earlier)]
    if not all(cuts) or cuts[0][0] is not cuts[1][0]:
        return None
    joined = cuts[0][0]
    parts = operands(joined, Join)
    if len(parts) != 3 or joined.owner.op.axis not in (-1, joined.ndim - 1):
        return None
    expected = (joined[..., 1:], joined[..., :-1])
    for x, y in zip((later, earlier), expected, strict=True):
        bounds = [[getattr(v, "data", None) for v in z.owner.inputs[1:]] for z in (x, y)]
        if x.owner.op != y.owner.op or bounds[0] != bounds[1]:
            return None
    constant, atoms = linear_form(parts[1])
    if (_filling(parts[0]), _filling(parts[2])) != (0, 1) or len(atoms) != 1:
        return None
    [(atom, factor)] = atoms.items()
    link = _as_cdf(constant, factor, atom)
    if not link or link[0] != 1:
        return None
    _, log_cdf, z = link
    inner = _log_between(log_cdf, z[..., :-1], z[..., 1:])
    return pt.concatenate([log_cdf(z[..., :1]), inner, log_cdf(-z[..., -1:])], axis=-1)


def _filling(x: Variable) -> float | None:
    """The one value in an array made by ``zeros_like`` or its kin."""
    if x.type.shape[-1] != 1:
        return None
    low, high = value_range((operands(x, ps.Second) or [x])[-1])
    return low if low == high else None
