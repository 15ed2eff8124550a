"""Limits and tests from r*, along the profile of one quantity."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from ppmle.arrays import Vector
from ppmle.inference.modified_ratio import AT_AN_EDGE, DoesNotApply, ModifiedRatio
from ppmle.optimize.box import Box
from ppmle.optimize.profile import Profile, ProfilePoint, Target

# In standard errors. Nearer to the estimate, r* - r is the ratio of two vanishing numbers, so it is
# interpolated from both sides.
_NEAR = 0.05
_MISS = 1e-3  # How near r* must be to its goal before the last secant step, which squares the miss.
_MOST_STEPS = 30
_INSIDE = 1e-3  # The share of the way back to the estimate at which a search starts, off any bound.
# In standard errors. If r* is short of its goal this far out, or as near to a bound, it stays so.
_HORIZON = 1e6
_LONGEST_STEP = 3.0  # As a multiple of the way that the search has come from the estimate.
_MANY_COORDINATES = 30  # Past this, r* costs far more than a point of the profile.
# In standard errors: how far the line through two values of r* - r is followed beyond the nearer,
# and how much it may change on the way. Its error is a fraction of that change.
_FOLLOWED, _SLIGHT = 0.3, 0.005


class ModifiedRoot:
    """r* as a function of the target's value. Its methods raise ``DoesNotApply``."""

    def __init__(self, ratio: ModifiedRatio, target: Target) -> None:
        if not target.se > 0:
            raise DoesNotApply("it has no standard error")
        self._ratio, self._target = ratio, target
        self._profile = Profile(ratio.problem.objective, ratio.solution, [target])
        box, j = ratio.problem.box, target.coordinate
        ends = (target.lower, target.upper) if j is None else (box.lower[j], box.upper[j])
        self._range = Box(*np.c_[list(ends)])
        # For each value at which r* was computed, r and r* - r.
        self._known: dict[float, tuple[float, float]] = {}

    def at(self, value: float, point: Vector | None = None) -> float:
        """It is positive below the estimate. ``point`` is the maximum there, if that is known."""
        estimate, se = self._target.estimate, self._target.se
        if abs(value - estimate) >= _NEAR * se:
            return self._computed(value, point)
        return float(np.interp(value, *self._beside))

    @cached_property
    def _beside(self) -> tuple[list[float], list[float]]:
        values = [self._target.estimate + side * _NEAR * self._target.se for side in (-1, 1)]
        return values, [self._computed(value, None) for value in values]

    def _computed(self, value: float, point: Vector | None) -> float:
        if value not in self._known:
            point = self._maximum(value).point if point is None else point
            root, shift = self._ratio.root(self._target.function, point)
            sign = float(np.sign(self._target.estimate - value))
            self._known[value] = sign * root, sign * shift
        return float(sum(self._known[value]))

    def _maximum(self, value: float) -> ProfilePoint:
        with np.errstate(all="ignore"):
            found = self._profile.at(np.array([value]))
        if found.loses_parameter or not (found.is_certain and np.isfinite(found.loglik)):
            raise DoesNotApply(AT_AN_EDGE)
        return found

    def _nearly_at(self, value: float) -> float:
        """r* - r is all but linear in r, so a costly one is read from the nearest two known."""
        is_costly = self._ratio.solution.point.size > _MANY_COORDINATES
        if not is_costly or value in self._known or len(self._known) < 2:
            return self.at(value)
        found = self._maximum(value)
        deviance = 2 * max(self._ratio.solution.loglik - found.loglik, 0.0)
        root = np.sign(self._target.estimate - value) * np.sqrt(deviance)
        values = np.array(sorted(self._known, key=lambda at: abs(self._known[at][0] - root))[:2])
        roots, shifts = np.transpose([self._known[at] for at in values])
        way, slope = root - roots[0], (shifts[1] - shifts[0]) / (roots[1] - roots[0])
        # Where the profile is skewed, as for a rare level, the line bends too.
        skew = np.ptp((self._target.estimate - values) / self._target.se / roots)
        if abs(way) < _FOLLOWED and abs(way) * max(abs(slope), skew**2) < _SLIGHT:
            return float(root + shifts[0] + slope * way)
        return self.at(value, found.point)

    def limits(self, starts: Vector, z: float) -> tuple[Vector, list[str]]:
        """From those of the profile. Any that r* cannot adjust stays, with a reason."""
        limits, reasons = starts.copy(), []
        # The search on each side is shorter once r* is known on the other.
        for start in starts[(self._range.lower < starts) & (starts < self._range.upper)]:
            with suppress(DoesNotApply):
                self.at(self._value(self._first_trial(start)))
        for side in np.flatnonzero(~np.isnan(starts)):
            try:
                limits[side] = self._limit(starts[side], (z, -z)[side])
            except DoesNotApply as reason:
                reasons.append(str(reason))
        return limits, reasons

    def _first_trial(self, start: float) -> float:
        return self._free(self._target.estimate + (start - self._target.estimate) * (1 - _INSIDE))

    def _limit(self, start: float, goal: float) -> float:
        """Where r* is the goal, by secants from ``start``, where r is.

        On the log or logit scale r* is nearly straight. An end of the range is a limit if r* does
        not reach the goal there.
        """
        if np.isinf(start):
            return start
        if is_end := start in (self._range.lower[0], self._range.upper[0]):
            with suppress(DoesNotApply):
                is_end = self.at(start) / goal <= 1
        if is_end:
            return start
        centre, u = self._free(self._target.estimate), self._first_trial(start)
        slope, miss = goal / (u - centre), self.at(self._value(u)) - goal
        for _ in range(_MOST_STEPS):
            reach = _LONGEST_STEP * max(abs(u - centre), abs(goal / slope) / _MOST_STEPS)
            step = float(np.clip(-miss / slope, -reach, reach))
            if abs(miss) < _MISS:
                return self._value(u + step)
            after = self._nearly_at(self._value(u := u + step)) - goal
            # r* falls as the value rises. Where it has levelled off, the search strides on.
            slope, miss = min((after - miss) / step, slope / 10), after
            if self._is_past_horizon(u) and miss / goal < 0:
                return self._value(np.copysign(np.inf, -goal))
        raise DoesNotApply("the search for r* did not converge")

    def _is_past_horizon(self, u: float) -> bool:
        distance = abs(self._value(u) - self._target.estimate)
        room = min(self._value(u) - self._range.lower[0], self._range.upper[0] - self._value(u))
        return distance > _HORIZON * self._target.se or room < distance / _HORIZON

    def _free(self, value: float) -> float:
        return float(self._range.unconstrain(np.array([value]))[0])

    def _value(self, u: float) -> float:
        return float(self._range.constrain(np.array([u]))[0])
