"""Follows a rising ridge to the limit that several parameters reach together.

Far out, such a ridge is too narrow to walk along and its values are mostly rounding error. So one
coordinate is profiled in equal ratios from where the arithmetic is sound, until the gains have
shrunk to nothing or have settled into a geometric series, whose sum gives the supremum.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from ppmle.arrays import Mask, Vector, axes_of, replaced
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import JUST_INSIDE, Box
from ppmle.optimize.diagnosis.nonsmooth import nonsmooth_solution
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Settings
from ppmle.optimize.solution import HigherPoint, Solution
from ppmle.optimize.troubles import Trouble
from ppmle.optimize.whitening import whitening_of
from ppmle.tolerances import NEAR_TOP_LOGLIK, NEGLIGIBLE_LOGLIK, NOISE_MULTIPLE, SEARCH_ERROR_LOGLIK

# Steps are by a factor of four; or of two, on a ridge so curved that the search crawled along it.
_STRIDES, _MOST_STEPS = np.log([4, 2]), 30
# If the likelihood overflows before a series shows, it is sought in this many shorter steps back.
_STEPS_BACK, _SHORT_STRIDE = 4, np.log(2) / 2
# In log-likelihood: the largest gain that can be the last of a tail, rather than the end of a level
# stretch; and a gain not worth a step.
_TAIL, _LEAST_GAIN = NEGLIGIBLE_LOGLIK, 1e-10
_UNDIMINISHED = 0.8  # A series whose terms keep this share of their size does not converge.
# Ratios of gains this close are those of a geometric series. One this far off is rounding error.
_SAME_RATIO, _BROKEN_RATIO = 0.03, 0.1
_REAL_MOVE = 1e-2  # In standard errors: a move that the searches' own tolerance does not explain.
# In standard errors with all else known: a move that only a straight ridge survives.
_LONG_LINE = 1e3
_SETTINGS = Settings(tolerance=1e-7, max_iterations=100, by_secants=True)
_THERE = 1e-4  # As a share of a coordinate, a distance that further steps back only shrink.
_UNCHANGED = 1e-6  # A relative change this small is the error of the searches.


def asymptote(ascent: Ascent, to_beat: float = -np.inf) -> Solution | None:
    """The limit of the ridge that the search was on, or None if it was on none.

    Raises ``HigherPoint`` if it comes upon a point that beats both the search and ``to_beat``.
    """
    for profile, senses in _profiles(ascent):
        lead = profile.lead
        if solution := next(filter(None, map(profile.limit, senses)), None):
            # A higher value further out than the profile could be computed is rounding error.
            at = solution.point[lead]
            is_further_out = (ascent.point[lead] - at) * (at - solution.trail[0][lead]) > 0
            if is_further_out or solution.loglik > ascent.value - _TAIL:
                return solution
        best = max(profile.visited.values(), key=lambda found: found.loglik, default=None)
        floor = max(ascent.value, to_beat) + _TAIL
        if best and best.loglik > floor and ascent.noise(best.point) < _TAIL / NOISE_MULTIPLE:
            raise HigherPoint(best.point)
    return None


def _profiles(ascent: Ascent) -> Iterator[tuple["_RidgeProfile", tuple[int, ...]]]:
    """Profiles from the first point near the top; or, if that is too far out, from the one before.

    The top may include rounding error, so a pause in the climb shortly before it counts too.
    """
    points, values = zip(*ascent.path, strict=True)
    gains, losses = np.diff(values, append=ascent.value), ascent.value - np.array(values)
    near = int(np.argmax((gains < NEAR_TOP_LOGLIK) & (losses < 1) | (losses < NEAR_TOP_LOGLIK)))
    # The pause may have been another maximum, from which a further search set out.
    for first in dict.fromkeys([near, int(np.argmax(losses < NEAR_TOP_LOGLIK))]):
        for k in range(first, max(first - 2, -1), -1):
            has_begun = False
            for profile, senses in _profiles_from(ascent, points[k], points[max(k - 1, 0)]):
                yield profile, senses
                has_begun |= bool(profile.visited)
            if has_begun:
                break
        else:
            return


def _profiles_from(
    ascent: Ascent, origin: Vector, before: Vector
) -> Iterator[tuple["_RidgeProfile", tuple[int, ...]]]:
    leaders = dict(_leaders(ascent, origin))
    for stride in _STRIDES[: 1 + ascent.ran_out]:
        for lead, senses in list(leaders.items()):
            yield (profile := _RidgeProfile(ascent, lead, origin, before, stride)), senses
            if not profile.visited:
                del leaders[lead]  # Every profile of this coordinate has the same first point.
            elif profile.is_cut_short and stride == _STRIDES[0]:
                yield replace(profile, stride=_SHORT_STRIDE, steps_back=_STEPS_BACK), senses
            elif not ascent.box.bounded[lead] and 0 < before[lead] / origin[lead] != 1:
                # A power of the coordinate itself shows only in distances from zero.
                yield replace(profile, before=origin), senses


def _leaders(ascent: Ascent, origin: Vector) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The coordinates likeliest to be running off, with the ways in which they may be."""
    x, box, movable = ascent.point, ascent.box, ascent.box.off_bounds(origin)
    travel = box.unconstrain_inside(x) - box.unconstrain(origin)
    drift = np.where(box.bounded, np.abs(travel), np.log(np.abs(x / origin)))
    drift = np.where(movable & np.isfinite(drift), drift, 0.0)
    if not (has_drifted := drift.max() > _STRIDES[0] / 4):
        # The search began far out, so only the curvature shows the way.
        information = ascent.expansion.information
        whitening = ascent.whitening or whitening_of(np.nan_to_num(information), movable)
        weakest = np.hstack([0 * x[:, None], whitening.cov_factor, whitening.weak])[:, -1]
        drift = np.abs(weakest) / box.scale(x)
        drift = np.where(movable & np.isfinite(drift), drift, 0.0)
        travel = box.unconstrain(x)
    found = np.flatnonzero(drift > min(drift.max() / 10, 0.1 if has_drifted else np.inf))
    # One with a bound has a log scale, on which any power law is a geometric series.
    for j in found[np.lexsort((-drift[found], ~box.bounded[found]))][:3]:
        sense = -1 if box.bounded[j] and travel[j] < 0 else 1
        yield int(j), (sense, -sense) if box.bounded[j] and not has_drifted else (sense,)


@dataclass(eq=False)
class _RidgeProfile:
    """The maximum over the other coordinates, at whole numbers of steps of the leading one."""

    ascent: Ascent
    lead: int
    origin: Vector
    before: Vector
    # The logarithm of the factor by which a step multiplies the leading coordinate's distance.
    stride: float
    # The fewest steps before the origin at which the series begins.
    steps_back: int = 0
    visited: dict[int, Solution] = field(default_factory=dict, init=False)
    # Whether it was still rising where it could no longer be computed, and showed no series.
    is_cut_short: bool = field(default=False, init=False)
    _tried: set[int] = field(default_factory=set, init=False)

    def limit(self, sense: int) -> Solution | None:
        """The limit in this direction, from far enough back for the first gains to be clear."""
        if not self._visit(0, sense):
            return None
        first, gain = 0, 0.0
        while abs(first) < (_MOST_STEPS if gain < NEAR_TOP_LOGLIK else self.steps_back):
            if self._is_back(first) or not self._visit(first - sense, -sense):
                break
            earlier = self._gain(first - sense, first)
            if earlier < -_TAIL or (gain > _TAIL and earlier < gain):
                break
            first, gain = first - sense, earlier
        return self._summed(first, sense)

    def _summed(self, first: int, sense: int) -> Solution | None:
        """Go on while the gains shrink, and add up those that are left."""
        last, gains, expected = first, list[float](), np.nan
        for _ in range(2 * _MOST_STEPS):
            if not self._visit(last + sense, sense):
                if np.isnan(expected):
                    self.is_cut_short |= bool(gains)
                    return None
                break
            gain = self._gain(last, last + sense)
            noise = NOISE_MULTIPLE * self.ascent.noise(self.visited[last + sense].point)
            if abs(gain) < max(_LEAST_GAIN, noise):
                break
            if _BROKEN_RATIO * expected < abs(gain - expected) < max(_TAIL, noise):
                break
            is_beyond_origin = sense * last > 0 and gains
            if gain < 0 or (is_beyond_origin and gain > max(_UNDIMINISHED * gains[-1], 1)):
                return None
            if is_beyond_origin and len(gains) > 4 and gain > _UNDIMINISHED**3 * gains[-3]:
                return None
            last, gains = last + sense, [*gains, gain]
            expected = _next_term(gains, is_settled=expected > 0)
        else:
            return None
        if len(gains) < 2 or gains[-1] > _UNDIMINISHED * gains[-2]:
            return None
        if gains[-1] > _TAIL and np.isnan(expected):
            return None
        steps = [self.visited[last - k * sense] for k in (2, 1, 0)]
        found = _extrapolated(self.ascent.likelihood, steps, self.ascent.box, self.lead)
        rest = _remainder(np.array(gains))
        return replace(found, loglik=steps[-1].loglik + rest, extrapolated=rest)

    def _is_back(self, step: int) -> bool:
        """Whether it has all but reached the point that distances are measured from."""
        before = self.before[self.lead]
        is_there = abs(self._position(step) - before) < _THERE * abs(before)
        return bool(step and is_there and not self.ascent.box.bounded[self.lead])

    def _gain(self, start: int, end: int) -> float:
        return self.visited[end].loglik - self.visited[start].loglik

    def _visit(self, step: int, sense: int) -> bool:
        """Find the maximum at this step from those behind it, and say if there is one."""
        if step in self._tried or (step and step - sense not in self.visited):
            return step in self.visited
        self._tried.add(step)
        likelihood, box = self.ascent.likelihood, self.ascent.box
        x = max(self._guesses(step, sense) if step else [self.origin], key=likelihood.value)
        if not np.isfinite(likelihood.value(x)) or box.touching(x)[self.lead]:
            return False
        ascent = maximize(likelihood, x, box.holding(self.lead, x), _SETTINGS)
        if isinstance(found := _smooth_maximum(ascent) or nonsmooth_solution(ascent), Solution):
            self.visited[step] = _with_kinks_known(likelihood, found, ascent.box)
        return step in self.visited

    def _guesses(self, step: int, sense: int) -> list[Vector]:
        likelihood, box, lead = self.ascent.likelihood, self.ascent.box, self.lead
        behind = [step - k * sense for k in (3, 2, 1)]
        known = [self._open(self.visited[k].point) for k in behind if k in self.visited]
        nearest, u = self.visited[step - sense], known[-1]
        target = self._position(step)
        if len(known) == 3:
            early, late = np.diff(known, axis=0)
            moves = [late * np.clip(np.nan_to_num(late / early), 0, 100)]
        else:
            column = np.nan_to_num(likelihood.expand(nearest.point).information[:, lead])
            slopes = box.slopes(nearest.point)[0]
            tangent = -nearest.cov_factor @ (column @ nearest.cov_factor) * slopes[lead] / slopes
            moves = [np.nan_to_num(tangent) * (target - u[lead])]
            # A power law is straight in the logarithms of the coordinates that have no bound.
            per_stride = tangent * sense * self.stride * self._offset(u)
            logs = moves[0] if box.bounded[lead] else per_stride
            moves.append(np.where(box.bounded, logs, u * np.expm1(logs / u)))
        guesses = (replaced(u + np.nan_to_num(move), lead, target) for move in (*moves, 0 * u))
        return [box.constrain(guess) for guess in guesses]

    def _position(self, step: int) -> float:
        u = self._open(self.origin)
        if self.ascent.box.bounded[self.lead]:
            return u[self.lead] + step * self.stride
        return u[self.lead] + self._offset(u) * np.expm1(step * self.stride)

    def _offset(self, u: Vector) -> float:
        """With no bound to measure from, distances are from the last point below the ridge."""
        before = self.before[self.lead]
        return u[self.lead] - (0.0 if before == self.origin[self.lead] else before)

    def _open(self, x: Vector) -> Vector:
        return self.ascent.box.unconstrain_inside(x, JUST_INSIDE)


def _next_term(gains: list[float], is_settled: bool) -> float:
    """The next term of a series that has become geometric, and otherwise NaN."""
    ratios = [b / a for a, b in pairwise(gains[-3:])]
    slack = _BROKEN_RATIO if is_settled else _SAME_RATIO
    is_geometric = len(ratios) == 2 and abs(ratios[1] / ratios[0] - 1) < slack
    return gains[-1] * ratios[1] if is_geometric and ratios[1] < _UNDIMINISHED else np.nan


def _remainder(gains: Vector) -> float:
    """The sum of the terms to come, by Aitken's method; applied twice if the sum still drifts."""
    rests = gains[1:] ** 2 / (gains[:-1] - gains[1:])
    drifts = np.diff(np.cumsum(gains)[1:] + rests)[-2:]
    if drifts.size == 2 and 0 < (ratio := drifts[1] / drifts[0]) < gains[-1] / gains[-2]:
        return float(rests[-1] + drifts[1] * ratio / (1 - ratio))
    return float(rests[-1])


def _smooth_maximum(ascent: Ascent) -> Solution | None:
    """The end point, if it is an ordinary maximum but for any collinear predictors."""
    if (whitening := ascent.whitening) is None:
        return None
    x, lines = ascent.point, whitening.null_space
    if not is_maximum(replace(ascent, whitening=replace(whitening, weak=lines[:, :0]))):
        return None
    ends = (x + t * lines.sum(axis=1) for t in (_LONG_LINE, -_LONG_LINE) if lines.size)
    if not all(abs(ascent.likelihood.value(y) - ascent.value) < SEARCH_ERROR_LOGLIK for y in ends):
        return None
    found = Solution.regular(x, ascent.value, whitening.cov_factor).leaving_open(lines)
    return found.with_troubles({Trouble.LINE: lines.any(axis=1)})


def _with_kinks_known(likelihood: Likelihood, found: Solution, box: Box) -> Solution:
    """In the limit a kink is as sharp as a boundary, so the other errors treat it as known."""
    if not found.nonsmooth.size:
        return found
    smooth = box.off_bounds(found.point) & ~found.nonsmooth.any(axis=1)
    information = np.nan_to_num(likelihood.expand(found.point).information)
    return replace(found, cov_factor=whitening_of(information, smooth).cov_factor)


def _extrapolated(likelihood: Likelihood, steps: list[Solution], box: Box, lead: int) -> Solution:
    """Each coordinate's fate, from its moves and its errors at three successive steps."""
    last, x = steps[-1], steps[-1].point
    inside = box.off_bounds(x) & np.isfinite(last.limit)
    early, late = np.diff([box.unconstrain(step.point) for step in steps], axis=0)
    slopes, growth = box.slopes(x)[0], late / early
    before, se = (step.se for step in steps[1:])
    running = inside & (growth > _UNDIMINISHED) & (np.abs(late) * slopes > _REAL_MOVE * se)
    running &= ~last.nonsmooth.any(axis=1) | (np.abs(late) > _UNCHANGED * np.abs(x))
    running[lead] = True
    # An error that grows without limit leaves its estimate open; one that vanishes is no error.
    idle = inside & ~running & (before < _UNDIMINISHED * se)
    pinned = inside & ~running & (se < _UNDIMINISHED * before)
    tied = _pinned_together(steps[-2], last, inside & ~(running | idle | pinned))
    # The ordinary estimates are a geometric series short of their limits too.
    short = inside & ~(running | idle | pinned) & (growth > 0) & (growth < _UNDIMINISHED)
    ahead = np.where(short, x + late * slopes * growth / (1 - growth), x)
    ahead = np.where(box.contains(ahead), ahead, x)
    if likelihood.value(ahead) > steps[-2].loglik:
        x = ahead
    limit = np.where(idle | np.isnan(last.limit), np.nan, ahead)
    limit[running] = box.toward(late)[running]
    limit[pinned & ~box.bounded & (np.abs(x) <= 3 * np.abs(late))] = 0.0
    # The slope at the end of a geometric progression is steeper than its last chord.
    steeper = np.where(np.abs(growth - 1) > _UNCHANGED, np.log(growth) / (1 - 1 / growth), 1.0)
    vanishing = pinned & (limit == 0)
    tangent = np.where(running | vanishing, late * np.nan_to_num(steeper, nan=1.0) * slopes, 0.0)
    marks = {
        Trouble.RUNAWAY: running & np.isinf(limit),
        Trouble.BOUND: running & np.isfinite(limit),
        Trouble.IDLE: idle,
    }
    return replace(
        last.with_troubles(marks),
        point=x,
        limit=limit,
        flat=np.hstack([last.flat, tangent[:, None], axes_of(idle)]),
        nonsmooth=np.hstack([last.nonsmooth, axes_of(pinned | tied)]),
        trail=tuple(step.point for step in steps),
    )


def _pinned_together(before: Solution, last: Solution, among: Mask) -> Mask:
    """Coordinates of which some combination loses its error, as at the edge of a support."""
    among = among & (before.se > 0) & ~last.flat.any(axis=1) & ~before.flat.any(axis=1)
    if among.sum() < 2:
        return np.zeros_like(among)
    earlier, later = (step.cov_factor[among] / before.se[among, None] for step in (before, last))
    combinations = whitening_of(earlier @ earlier.T, np.ones(len(earlier), dtype=bool)).cov_factor
    turned, shares, _ = np.linalg.svd(combinations.T @ later, full_matrices=False)
    loadings = np.abs(combinations @ turned[:, shares < _UNDIMINISHED])
    return replaced(among, among, (loadings > _REAL_MOVE * loadings.max(axis=0)).any(axis=1))
