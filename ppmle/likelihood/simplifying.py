"""Identities that shorten a row's graph, and with it every derivative of that graph."""

import numpy as np
import pytensor.scalar as ps
import pytensor.scalar.math as psm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppmle.model.graph.reading import number, operands, scalar_op


def simplified(x: Variable) -> Variable:
    """A scalar of the same value. Its operands are taken to be simplified already."""
    if x.dtype != "float64":
        return x
    if parts := operands(x, ps.Switch):
        shorter = _shared_by_branches(*parts)
    elif parts := operands(x, psm.Log1mexp):
        shorter = _complement_undone(parts[0])
    else:
        return x
    return x if shorter is None else shorter


def _shared_by_branches(condition: Variable, a: Variable, b: Variable) -> Variable | None:
    """A choice between f(u) and f(v) is f of a choice, and one between -u and u is a sign."""
    if not a.dtype == b.dtype == "float64":
        return None
    if operands(a, ps.Neg) == [b]:
        return b * pt.switch(condition, np.float64(-1), np.float64(1))
    if operands(b, ps.Neg) == [a]:
        return a * pt.switch(condition, np.float64(1), np.float64(-1))
    if scalar_op(a) is None or scalar_op(a) != scalar_op(b):
        return None
    if not len(a.owner.inputs) == len(b.owner.inputs) == len(a.owner.outputs) == 1:
        return None
    return a.owner.op(simplified(pt.switch(condition, *a.owner.inputs, *b.owner.inputs)))


def _complement_undone(x: Variable) -> Variable | None:
    """log(1 - exp(x)) is its own inverse, as when a survival function comes from a CDF."""
    if inner := operands(x, psm.Log1mexp):
        return pt.switch(inner[0] <= 0, inner[0], np.nan)
    if parts := operands(x, ps.Second):
        return _complement_undone(parts[1])
    if not (parts := operands(x, ps.Switch)):
        return None
    branches = [
        pt.log1mexp(branch) if number(branch) is not None else _complement_undone(branch)
        for branch in parts[1:]
    ]
    return None if any(branch is None for branch in branches) else pt.switch(parts[0], *branches)
