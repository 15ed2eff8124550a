"""The range of a Deterministic, by interval arithmetic from the supports of the parameters."""

from functools import reduce
from math import inf

import numpy as np
import pytensor.scalar as ps
import pytensor.scalar.math as psm
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable, equal_computations
from pytensor.graph.traversal import toposort
from pytensor.tensor.math import Sum
from scipy.special import expit

from ppmle.model.graph.reading import REARRANGING, scalar_op, value_range
from ppmle.model.reader import ModelGraph

type Range = tuple[float, float]

_ANY = (-inf, inf)
# Rising functions, each with the least value at which it is defined.
_RISING = {
    ps.Identity: (np.positive, -inf),
    ps.Exp: (np.exp, -inf),
    ps.Sqrt: (np.sqrt, 0.0),
    ps.Log: (np.log, 0.0),
    ps.Log1p: (np.log1p, -1.0),
    psm.Sigmoid: (expit, -inf),
}


def deterministic_range(graph: ModelGraph, name: str) -> Range:
    """Bounds that all its elements keep: ``p / (1 - p)`` is positive because ``p`` is in (0, 1)."""
    space, variable = graph.space, graph.deterministics[name]
    owner = name.removesuffix("_corr")
    if owner in space.slices and "lkjcholesky" in graph.prior_name(owner).lower():
        return -1.0, 1.0
    lower, upper = space.limits
    known: dict[Variable, Range] = {
        graph.model[parameter]: (lower[where].min(initial=inf), upper[where].max(initial=-inf))
        for parameter, where in space.layout.slices.items()
    }
    with np.errstate(all="ignore"):
        for node in list(toposort([variable], blockers=list(known))):
            known |= {x: _of_leaf(x) for x in node.inputs if x not in known}
            result = node.outputs[0]
            if len(node.outputs) == 1 and result not in known:
                known[result] = _overlap(_of_result(result, known), value_range(result))
    return _overlap(known.get(variable, _ANY), graph.range_of(name))


def _overlap(a: Range, b: Range) -> Range:
    return float(np.fmax(a[0], b[0])), float(np.fmin(a[1], b[1]))


def _of_leaf(variable: Variable) -> Range:
    """Only constants count: a ``pm.Data`` can be given any value."""
    data = variable.data if isinstance(variable, Constant) else None
    if isinstance(data, np.ndarray) and data.size and data.dtype.kind in "biuf":
        return float(data.min()), float(data.max())
    return _ANY


def _of_result(variable: Variable, known: dict[Variable, Range]) -> Range:
    inputs = [known[x] for x in variable.owner.inputs]
    if isinstance(variable.owner.op, (ViewOp, *REARRANGING)):
        return inputs[0]
    if isinstance(variable.owner.op, Sum):
        return (0.0, inf) if inputs[0][0] >= 0 else _ANY
    match op := scalar_op(variable):
        case ps.Add():
            return sum(low for low, _ in inputs), sum(high for _, high in inputs)
        case ps.Sub():
            return inputs[0][0] - inputs[1][1], inputs[0][1] - inputs[1][0]
        case ps.Cast() if variable.dtype.startswith("float"):
            return inputs[0]
        case ps.Neg():
            return -inputs[0][1], -inputs[0][0]
        case ps.Mul():
            return reduce(_product, inputs)
        case ps.Reciprocal():
            return _reciprocal(inputs[0])
        case ps.TrueDiv():
            quotient = _product(inputs[0], _reciprocal(inputs[1]))
            return (0.0, 1.0) if _is_share(variable, known) else quotient
        case ps.Pow():
            return _power(*inputs)
    if type(op) not in _RISING:
        return _ANY
    function, least = _RISING[type(op)]
    return function(max(inputs[0][0], least)), function(inputs[0][1])


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0.0 for x in a for y in b]
    return min(corners), max(corners)


def _reciprocal(a: Range) -> Range:
    low, high = a
    if low < 0 < high:
        return _ANY
    return 1 / high if high else -inf, 1 / low if low else inf


def _power(base: Range, exponent: Range) -> Range:
    if base[0] >= 0:
        corners = np.power.outer(base, exponent)
        return corners.min(), corners.max()
    is_even = exponent[0] == exponent[1] and exponent[0] % 2 == 0
    return (0.0, inf) if is_even else _ANY


def _is_share(quotient: Variable, known: dict[Variable, Range]) -> bool:
    """Whether it is a / (a + b), where the ranges show that neither is negative."""
    part, whole = quotient.owner.inputs
    terms = whole.owner.inputs if isinstance(scalar_op(whole), ps.Add) else []
    return all(known[term][0] >= 0 for term in terms) and any(
        equal_computations([part], [term]) for term in terms
    )
