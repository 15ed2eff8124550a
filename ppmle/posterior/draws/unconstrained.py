"""The unconstrained scale of a sampler: log, logit, and log ratios for a simplex."""

import numpy as np
from scipy.special import softmax

from ppmle.arrays import Vector
from ppmle.model.support import charts
from ppmle.problem.problem import Problem


class UnconstrainedScale:
    """Maps a point ``x`` of the box to a point ``u`` that can take any value, and back."""

    def __init__(self, problem: Problem) -> None:
        self._box, space = problem.box, problem.space
        self._simplexes = [
            (space.slices[p.field.name], p.chart.box[0].shape[-1])
            for p in space.parameters
            if isinstance(p.chart, charts.Simplex)
        ]

    def forward(self, x: Vector) -> Vector:
        u = self._box.unconstrain(x)
        for where, sticks in self._simplexes:
            logs = _log_cells(x[where].reshape(-1, sticks))
            u[where] = (logs[:, :-1] - logs[:, -1:]).ravel()
        return u

    def backward(self, u: Vector) -> Vector:
        x = self._box.constrain(u)
        for where, sticks in self._simplexes:
            cells = softmax(np.pad(u[where].reshape(-1, sticks), [(0, 0), (0, 1)]), axis=1)
            x[where] = charts.Simplex(cells.shape).coordinates(cells, {}).ravel()
        return x

    def log_jacobian(self, x: Vector) -> Vector:
        """Each coordinate's part of what turns a natural density into that of ``u``."""
        with np.errstate(all="ignore"):
            parts = np.log(self._box.slopes(x)[0])
        for where, sticks in self._simplexes:
            logs = _log_cells(x[where].reshape(-1, sticks))
            parts[where] = (logs[:, :-1] + logs[:, -1:] / sticks).ravel()
        return parts


def _log_cells(shares: Vector) -> Vector:
    """The logarithms of the cells of simplexes, from their stick-breaking shares."""
    with np.errstate(all="ignore"):
        left = np.pad(np.cumsum(np.log1p(-shares), axis=1), [(0, 0), (1, 0)])
        return left + np.pad(np.log(shares), [(0, 0), (0, 1)])
