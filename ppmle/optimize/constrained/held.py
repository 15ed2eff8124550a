"""Tells which elements of a function the equalities hold still."""

import numpy as np

from ppmle.arrays import Mask, Vector, axes, irregular
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.optimize.box import Box
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.optimize.constrained.elimination import elimination_at
from ppmle.tolerances import CANCELLED

_NUDGE = 1e-4  # A relative move that leaves a stationary point, but not the conditions' branch.


def held_elements(function: VectorFunction, x: Vector, conditions: Conditions, box: Box) -> Mask:
    """Those that no move from ``x`` can change, if it keeps the equalities and what is fixed."""
    size, equalities = function.value(x).size, conditions.equalities
    if not (equalities and (elimination := elimination_at(equalities, x, box, np.ones(x.size)))):
        return np.zeros(size, dtype=bool)
    others = np.setdiff1d(np.flatnonzero(box.free), elimination.pivots)
    # A second point, since an element may stand still at one, as on the top of a circle.
    y = elimination.lowered(x)
    nudged = elimination.box.interior(y + _NUDGE * np.abs(y) * irregular(x.size), _NUDGE)
    held = np.ones(size, dtype=bool)
    for point in (x, elimination.lifted(nudged)):
        if point is not None:
            tangents = elimination.exact_directions(point, axes(x.size, others))
            slopes = function.jacobian(point)
            gross = np.abs(slopes) @ np.abs(tangents)
            held &= (np.abs(slopes @ tangents) <= CANCELLED * gross).all(axis=1)
    return held
