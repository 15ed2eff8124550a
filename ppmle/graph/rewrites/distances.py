"""Rewrites the squared distances of PyMC's stationary kernels as sums of squared differences.

PyMC expands the square, which loses digits far from the origin, and then clips the result at zero,
which looks like a threshold.
"""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape

from ppmle.graph.analysis.nodes import number, operands

_MOST_INPUTS = 24  # Each input of the kernel adds a matrix of differences, so more are left alone.


def as_squared_differences(clipped: Variable) -> Variable | None:
    """For ``clip(-2 a bᵀ + (|a|² + |b|²), 0, inf)``, with a point in each row of a and b."""
    expanded, *ends = clipped.owner.inputs
    if list(map(number, ends)) != [0, np.inf] or (points := _points(expanded)) is None:
        return None
    left, right = points
    if not 0 < (count := left.type.shape[1] or right.type.shape[1] or 0) <= _MOST_INPUTS:
        return None
    factors = operands(left, ps.Mul), operands(right, ps.Mul)
    if not (all(len(pair) == 2 for pair in factors) and _is_shared_row(*(f[1] for f in factors))):
        return _added(_squares(left, right, count))
    # With the length scales outside, the differences are data, and are computed once.
    (left, scales), (right, _) = factors
    squares = _squares(left, right, count)
    if scales.type.broadcastable[1]:
        return _added(squares) * pt.sqr(scales)
    return _added([square * pt.sqr(scales[0, k]) for k, square in enumerate(squares)])


def _points(expanded: Variable) -> tuple[Variable, Variable] | None:
    if len(terms := operands(expanded, ps.Add)) != 2:
        return None
    twice, norms = operands(terms[0], ps.Mul), operands(terms[1], ps.Add)
    if len(twice) != 2 or len(norms) != 2 or number(twice[0]) != -2:
        return None
    sides = operands(twice[1], Dot)
    if not sides or not operands(sides[1], DimShuffle) or not sides[1].owner.op.is_transpose:
        return None
    left, right = sides[0], sides[1].owner.inputs[0]
    return (left, right) if _is_norm(norms[0], left, 0) and _is_norm(norms[1], right, 1) else None


def _is_norm(norm: Variable, points: Variable, axis: int) -> bool:
    """Whether it holds each point's squared length, along this axis of a matrix."""
    if not (reshaped := operands(norm, Reshape)) or not norm.type.broadcastable[1 - axis]:
        return False
    summed = operands(reshaped[0], Sum)
    is_by_row = summed and reshaped[0].owner.op.axis == (1,)
    return bool(is_by_row) and operands(summed[0], ps.Sqr) == [points]


def _is_shared_row(first: Variable, second: Variable) -> bool:
    return first is second and first.type.broadcastable[0]


def _squares(left: Variable, right: Variable, count: int) -> list[Variable]:
    left, right = left.astype("float64"), right.astype("float64")
    columns = (
        [x[:, 0 if x.type.broadcastable[1] else k] for x in (left, right)] for k in range(count)
    )
    return [pt.sqr(a[:, None] - b[None, :]) for a, b in columns]


def _added(terms: list[Variable]) -> Variable:
    return terms[0] if len(terms) == 1 else pt.add(*terms)
