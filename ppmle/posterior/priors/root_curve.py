"""The signed root of one parameter over its whole range, and the prior that is flat in it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppmle.arrays import Vector
from ppmle.optimize.box import Box
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem

_FAR = 5.0  # The curve is followed until the root is this large. Little mass lies beyond.
_FIRST_STEP, _GROWTH = 1.3, 1.5  # In standard errors, or on a log scale if that is less.
_MOST_STEPS, _MOST_NODES = 16, 28
_LARGEST_LOG = 200.0
_NOISE = 4e-3  # A smaller change in the root may be the searches' own error.
# A piece is halved if the root changes by more than the first, or if it changes by more than the
# second and the log of its slope differs from a neighbour's by more than the third.
_LONG, _SHORT, _BEND = 3.0, 0.08, 0.35


@dataclass(frozen=True, eq=False)
class RootCurve:
    """``z`` at the points ``u``, on the log or logit scale of ``box``, which has one coordinate."""

    box: Box
    u: Vector
    z: Vector

    @np.errstate(all="ignore")
    def log_slope(self, values: Vector) -> Vector:
        """log |dz/dθ|, smooth and finite even where z is level or turns back."""
        middles, slopes = self._slopes
        u = self.box.unconstrain(values[:, None])[:, 0]
        return extended(u, middles, slopes) - np.log(self.box.slopes(values[:, None])[0][:, 0])

    @cached_property
    def _slopes(self) -> tuple[Vector, Vector]:
        """The middle of each piece, and the log of the slope there."""
        widths, rises = np.diff(self.u), np.abs(np.diff(self.z))
        middles = (self.u[:-1] + widths / 2)[is_clear := rises > _NOISE]
        if middles.size < 2:
            return np.array([0.0, 1.0]), np.zeros(2)
        widths, secants = widths[is_clear], np.log(rises[is_clear] / widths[is_clear])
        # Where the slope is exponential, as near an edge, a secant is steeper than the middle.
        half = np.abs(np.gradient(secants, middles) * widths / 2).clip(1e-8, 50)
        return middles, secants - np.log(np.sinh(half) / half)

    @property
    def ends(self) -> tuple[float, float]:
        """The root at the two ends of the range."""
        lowest, highest = self.z[[0, -1]]
        return -np.inf if lowest < -_FAR else lowest, np.inf if highest > _FAR else highest


def extended(x: Vector, nodes: Vector, values: Vector) -> Vector:
    """Linear between the nodes, and beyond them too."""
    first, last = (np.diff(values[ends]) / np.diff(nodes[ends]) for ends in ([0, 1], [-2, -1]))
    beyond = first * np.minimum(x - nodes[0], 0) + last * np.maximum(x - nodes[-1], 0)
    return np.interp(x, nodes, values) + beyond


@np.errstate(all="ignore")
def root_curve(problem: Problem, solution: Solution, target: Target) -> RootCurve:
    """Raises ``HigherPoint`` if the profile rises above the maximum."""
    box = Box(np.array([target.lower]), np.array([target.upper]))
    # A prior needs only the curve's shape, so no further maxima are sought along the variances.
    profile = Profile(replace(problem.objective, variances=()), solution, [target])
    [top] = box.unconstrain(np.array([target.estimate]))
    [start] = box.unconstrain(box.interior(profile.origin.values))

    def root(u: float) -> float:
        found = profile.at(box.constrain(np.array([u])))
        depth = np.sqrt(2 * max(solution.loglik - found.loglik, 0)) if found.is_certain else np.nan
        return float(np.sign(u - top) * depth)

    start, nodes = (top, {top: 0.0}) if np.isfinite(top) else (start, {start: root(start)})
    se = target.se / box.slopes(box.constrain(np.array([start])))[0][0]
    unit = np.fmin(se, 1.0) if box.bounded[0] else se if se > 0 else max(abs(start), 1.0) / 8
    for sense in (-1, 1):
        u, step = start, _FIRST_STEP * (unit if unit > 0 else 1.0)
        for _ in range(_MOST_STEPS):
            there = u + sense * step
            if box.bounded[0] and abs(there) > _LARGEST_LOG:
                break
            if not np.isfinite(z := root(there)):
                step /= 4
                continue
            nodes[there], is_level = z, abs(z - nodes[u]) < _NOISE
            # Level ground at the top goes on only towards an estimate that is at the range's end.
            if sense * z > _FAR or (is_level and (abs(z) > 3 * _NOISE or top == sense * np.inf)):
                break
            u, step = there, step * (_GROWTH**2 if is_level else _GROWTH)
    while len(nodes) < _MOST_NODES and (middle := _to_halve(nodes)) is not None:
        nodes[middle] = root(middle)
    u, z = np.array(sorted(nodes.items())).T
    return RootCurve(box, u[np.isfinite(z)], z[np.isfinite(z)])


def _to_halve(nodes: dict[float, float]) -> float | None:
    """The middle of the piece that most needs another point."""
    u, z = np.array(sorted(nodes.items())).T
    if u.size < 3:
        return None
    rises = np.abs(np.diff(z))
    bends = np.pad(np.abs(np.diff(np.log(np.maximum(rises, _NOISE) / np.diff(u)))), 1)
    is_bent = (np.fmax(bends[:-1], bends[1:]) > _BEND) & (rises > _SHORT)
    nearest = np.minimum(np.abs(z[:-1]), np.abs(z[1:]))
    is_wanted = (is_bent | (rises > _LONG)) & (nearest < _FAR - 1)
    need = np.where(is_wanted, rises / (1 + nearest**2), 0.0)
    return float(u[need.argmax()] + np.diff(u)[need.argmax()] / 2) if need.any() else None
