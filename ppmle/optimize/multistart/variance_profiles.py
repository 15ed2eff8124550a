"""Follows the profile of each variance component to both its ends, in search of other maxima.

Groups that differ in precision can give a variance one maximum at zero and others away from it.
No slope or curvature at one of them shows the others.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import cycle, pairwise
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Matrix, Vector, replaced
from ppmle.optimize.local.search import noise_at
from ppmle.optimize.local.secant import SecantEnd, secant_climb
from ppmle.optimize.multistart.maxima import Maxima
from ppmle.optimize.objective import Objective
from ppmle.optimize.reparametrisations import Unbounded
from ppmle.optimize.solution import Solution
from ppmle.tolerances import NEAR_TOP_LOGLIK, TIED_LOGLIK

# Strides on the log scale. Two maxima of a variance lie at least a few units apart.
_FIRST_STRIDE, _LONGEST_STRIDE, _MOST_STRIDES = 0.8, 2.0, 30
# A standard error on the log scale so small that another maximum must be far off. The first stride
# is then longer, and the climbs may leave a larger share of the gap.
_SHARP, _SHARP_STRIDE, _SHARP_SHARE = 0.1, 3.0, 0.1
# On the log scale, a profile rises by at most one for each effect and unit. A fall that would take
# this many units to undo at the steepest possible slope, or at the present one, is final.
_FINAL_AT_STEEPEST, _FINAL_AT_PRESENT = 2.0, 8.0
_LEVEL = 2e-4  # A change in log-likelihood for each effect below which a variance counts as zero.
_DIP = 10  # As a multiple of that. A deeper dip is never level over a whole stride.
_FARTHEST = 128.0  # How far on the log scale a variance can lie from 1, whatever its units.
# A maximum this many times nearer to a bound than its standard error is as good as on it.
_ON_BOUND = 30.0
# A lower maximum this near in log-likelihood can belong to a confidence set, so it is listed.
_LISTED_GAP = 10.0
# A climb ends when the gain that is left is this share of the gap to the top, or negligible.
_SHARE_OF_GAP = 0.02
# On the log scale, for each effect. A gain g that is left can move the slope by √(g · curvature).
# It is 2 for a deviation, and far more for a length scale, which acts through a high power.
_MOST_CURVATURE = 100.0
_HALVINGS = 3  # How often a stride is halved to see whether it does hide a maximum.
_LONGEST_LOG_STEP = 1.5  # A quadratic in a logarithm holds over no more than this.


@np.errstate(all="ignore")
def sweep(maxima: Maxima) -> Maxima:
    """Add the maxima that lie along the variances from the best one, and from any better one."""
    objective = maxima.objective
    swept_from: dict[int, Solution] = {}
    for j in cycle(np.flatnonzero(objective.n_effects).tolist() if maxima else ()):
        solution = maxima.best
        if swept_from.get(j) is solution or solution.is_unbounded or not solution.is_smooth:
            break
        swept_from[j] = solution
        for x in _VarianceProfile(objective, solution, j).peaks():
            if (ascent := maxima.screening()(x)) is None:
                continue
            # The diagnosis reads a runaway from the way that the search came.
            way = [*solution.path, (solution.point, solution.loglik), *ascent.path]
            maxima.admit(replace(ascent, path=way), within=_LISTED_GAP)
    return maxima


def has_other_peak(objective: Objective, solution: Solution) -> bool:
    variances = np.flatnonzero(objective.n_effects).tolist()
    return any(True for j in variances for _ in _VarianceProfile(objective, solution, j).peaks())


class _Node(NamedTuple):
    """A point of the profile on the log scale. ``slope`` is in the direction of the walk."""

    u: Vector
    value: float
    slope: float


class _VarianceProfile:
    def __init__(self, objective: Objective, solution: Solution, j: int) -> None:
        self.objective, self.solution, self.coordinate = objective, solution, j
        self._log_scale = objective.log_scale(solution.point, j)
        self._unconstrained = Unbounded(objective.likelihood, self._log_scale)
        self._u = self._log_scale.unconstrain(solution.point)
        self._slopes = self._log_scale.slopes(solution.point)[0]
        # The variance's standard error on the log scale, or 0 if it has none.
        self._se = np.linalg.norm(solution.cov_factor[j]) / self._slopes[j]
        self._is_sharp = 0 < self._se < _SHARP
        # The change in log-likelihood below which it counts as zero. Variances may share effects.
        self.level = _LEVEL * objective.n_effects[j] / np.count_nonzero(objective.n_effects)
        self._curvature = _MOST_CURVATURE * objective.n_effects[j]

    def peaks(self) -> Iterator[Vector]:
        """A point near each other local maximum."""
        if not (inward := self._inward()):
            for sense in (-1, 1):
                yield from self._peaks(self._walk(self._u, sense))
        elif (edge := self._end_of_level(inward)) is not None:
            yield from self._peaks(self._walk(edge, inward))

    def _inward(self) -> int:
        """The way off the bound or the limit at which the variance lies, or 0 if it is inside."""
        j, log_scale, solution = self.coordinate, self._log_scale, self.solution
        lower, upper, x = log_scale.lower[j], log_scale.upper[j], solution.point[j]
        if solution.limit[j] in (lower, upper):
            return 1 if solution.limit[j] == lower else -1
        if log_scale.bounded[j] and self._se > _ON_BOUND:
            return 1 if x - lower < upper - x else -1
        return 0

    @cached_property
    def _covariance(self) -> Matrix:
        """That of the other coordinates on their log scales, with this one held."""
        cov_factor, j = self.solution.cov_factor, self.coordinate
        if (own := cov_factor[j]).any():
            cov_factor = cov_factor - np.outer(cov_factor @ own, own) / (own @ own)
        moving = self._log_scale.free & (np.arange(len(cov_factor)) != j)
        cov_factor = np.where(moving[:, None], cov_factor, 0.0)
        cov_factor[moving] /= self._slopes[moving, None]
        return cov_factor @ cov_factor.T

    def _end_of_level(self, inward: int) -> Vector | None:
        """The last point at which the variance is as good as zero, which depends on its units."""

        def is_level(distance: float) -> bool:
            value = self._unconstrained.value(replaced(self._u, self.coordinate, inward * distance))
            return abs(value - self.solution.loglik) < self.level

        starts_level, near, far = is_level(0.0), 0.0, 2.0
        sense = 1 if starts_level else -1
        while is_level(sense * far) == starts_level:
            if far >= _FARTHEST:
                return None
            near, far = far, 2 * far
        level, other = (near, far) if starts_level else (-far, -near)
        while other - level > 1:
            middle = (level + other) / 2
            level, other = (middle, other) if is_level(middle) else (level, middle)
        return replaced(self._u, self.coordinate, inward * level)

    def _climb(self, start: Vector, covariance: Matrix) -> SecantEnd | None:
        """Roughly to the maximum in the other coordinates: enough to compare it with the top."""
        is_log, top = self._log_scale.bounded | self.objective.is_log_variance, self.solution.loglik
        share = _SHARP_SHARE if self._is_sharp else _SHARE_OF_GAP

        def negligible_gain(value: float, score: Vector) -> float:
            """Near the top, an error in the profile's slope could pass for another maximum."""
            rough = max(share * abs(top - value), TIED_LOGLIK)
            slope = max(abs(score[self.coordinate]), self.level)
            return rough if value < top - _LISTED_GAP else min(rough, slope**2 / self._curvature)

        return secant_climb(
            self._unconstrained,
            start,
            covariance,
            negligible_gain,
            lambda _, step: step / np.max(np.abs(step[is_log]) / _LONGEST_LOG_STEP, initial=1),
        )

    def _walk(self, origin: Vector, sense: int) -> list[_Node]:
        """Points of the profile, until it has levelled off or fallen for good."""
        j, top, covariance = self.coordinate, self.solution.loglik, self._covariance
        nodes, steepest = [_Node(origin, top, 0.0)], self.objective.n_effects[j]
        for count in range(_MOST_STRIDES):
            last, stride = nodes[-1], min(_FIRST_STRIDE * (1 + count / 4), _LONGEST_STRIDE)
            stride = _SHARP_STRIDE if not count and self._is_sharp else stride
            if (found := self._climb(self._ahead(nodes, sense * stride), covariance)) is None:
                break
            u, value, score, covariance, is_top = found
            if not is_top and self._noise(u) > NEAR_TOP_LOGLIK:
                break  # From here on, rounding would pass for peaks.
            nodes.append(_Node(u, value, sense * score[j]))
            if not is_top and value > top + NEAR_TOP_LOGLIK:
                break  # A full search goes on from here, and the next sweep from its end.
            steepness = max(abs(value - last.value) / stride, abs(score[j]))
            is_falling = value < last.value and nodes[-1].slope <= 0
            final = min(_FINAL_AT_STEEPEST * steepest, _FINAL_AT_PRESENT * steepness)
            # A walk that sets out from a level end can cross a shallow dip before it has left it.
            has_left = count > 0 and (not self._inward() or abs(value - top) > _DIP * self.level)
            is_level = has_left and steepness < min(self.level, abs(last.slope))
            if is_level or (is_falling and top - value > final):
                break
        return nodes

    def _ahead(self, nodes: list[_Node], step: float) -> Vector:
        """A start for the next climb: on along the profile, unless to hold the rest is better."""
        j, last, loglik = self.coordinate, nodes[-1], self._unconstrained.value
        held = replaced(last.u, j, last.u[j] + step)
        way = last.u - nodes[-2].u if len(nodes) > 1 else self._tangent
        if not (way[j] and np.isfinite(way).all()):
            return held
        ahead = last.u + way * step / way[j]
        fall = 2 * abs(last.slope * step) + 1
        return ahead if loglik(ahead) > last.value - fall else max(held, ahead, key=loglik)

    @cached_property
    def _tangent(self) -> Vector:
        cov_factor = self.solution.cov_factor
        return np.where(
            self._log_scale.free, cov_factor @ cov_factor[self.coordinate] / self._slopes, 0
        )

    def _noise(self, u: Vector) -> float:
        return noise_at(self.objective.likelihood, self._log_scale.constrain(u), self.objective.box)

    def _between(self, near: _Node, far: _Node, halvings: int = _HALVINGS) -> Iterator[Vector]:
        """Where the cubic through two neighbours has a maximum.

        One that is too low to list, even if it rises at its steepest all the way, is left out.
        """
        shares, step = np.linspace(0, 1, 21), (far.u - near.u)[self.coordinate]
        chord = (far.value - near.value) / abs(step)
        bulge = 3 * (2 * chord - near.slope - far.slope) * shares * (1 - shares)
        slopes = near.slope + shares * (far.slope - near.slope) + bulge
        highest = max(near.value, far.value) + abs(step) * slopes.max()
        is_rising = slopes > self.level
        falls = np.flatnonzero(slopes[is_rising.argmax() :] < 0)
        if highest < self.solution.loglik - _LISTED_GAP or not (is_rising.any() and falls.size):
            return
        # An exponential fall bends the cubic too, and a look costs far less than a search.
        is_doubtful = halvings and max(near.slope, chord, far.slope) <= 0
        if is_doubtful and (top := self._climb((near.u + far.u) / 2, self._covariance)):
            middle = _Node(top.point, top.value, np.sign(step) * top.score[self.coordinate])
            yield from self._between(near, middle, halvings - 1)
            yield from self._between(middle, far, halvings - 1)
        else:
            share = shares[is_rising.argmax() + falls[0]]
            yield self._log_scale.constrain(near.u + share * (far.u - near.u))

    def _peaks(self, nodes: list[_Node]) -> Iterator[Vector]:
        """Those between neighbours, and an end that still rises or is above the top."""
        floor = self.solution.loglik - _LISTED_GAP
        for near, far in pairwise(nodes):
            yield from self._between(near, far)
        end, lowest = nodes[-1], min(node.value for node in nodes)
        is_listed = end.value + _FINAL_AT_PRESENT * end.slope > floor
        is_rising = end.slope >= 0 and end.value > lowest + self.level
        if (is_listed and is_rising) or end.value > self.solution.loglik + NEAR_TOP_LOGLIK:
            yield self._log_scale.constrain(end.u)
