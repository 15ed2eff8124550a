"""The extent of a profile likelihood confidence set, which can be in several pieces."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Vector, replaced
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.objective import Objective
from ppmle.optimize.profile import Profile, ProfilePoint, Target
from ppmle.optimize.profile_limit import Walk
from ppmle.optimize.refit import other_maxima, refit_steps
from ppmle.optimize.solution import Solution
from ppmle.tolerances import NEGLIGIBLE_LOGLIK

# Steps past the end of a walk, as shares of its length, one of which may be just past a pole.
_OVERSHOOTS = np.geomspace(1, 1e-6, 13)
_STOPS = 5  # How many values between two maxima are tried for a gap.
# Where a gap in an endless set is sought, in half-widths of the Wald interval.
_STRIDES = (2, -2, 8, -8)

# A part of the space in which the likelihood has no step, and its maximum there.
type Piece = tuple[Objective, Solution]


class Extent(NamedTuple):
    """The lowest and highest value in a confidence set; NaN where a search failed."""

    lower: float
    upper: float
    has_gap: bool = False


def pieces_of(objective: Objective, solution: Solution, z: float) -> list[Piece]:
    """The whole space; or, if the likelihood has steps, each step within z²/2 of the top."""
    if not solution.stepped.size:
        return [(objective, solution)]
    steps = refit_steps(objective, solution, solution.loglik - z**2 / 2)
    return [(replace(objective, box=box), best) for box, best in steps]


def profile_extent(pieces: list[Piece], target: Target, z: float) -> Extent:
    """That of the values within z²/2 of the top. Raises ``HigherPoint`` if any is above it."""
    top = max(solution.loglik for _, solution in pieces)
    target = target if len(pieces) == 1 else replace(target, estimate=np.nan)
    found = []
    for objective, solution in pieces:
        if (left := z**2 - 2 * (top - solution.loglik)) > 0:
            found.append(_extent(objective, solution, target, np.sqrt(left)))
            for j, plateau in solution.plateaus.items():
                ends = [target.function.value(replaced(solution.point, j, at))[0] for at in plateau]
                found += [Extent(end, end) for end in ends]
    lower, upper, gaps = np.transpose(found)
    return Extent(float(lower.min()), float(upper.max()), bool(gaps.any()))


@np.errstate(all="ignore")
def _extent(objective: Objective, solution: Solution, target: Target, z: float) -> Extent:
    """Walk out from the maximum, and again from any point of the set that is further out."""
    down, up = (Walk(objective, solution, target, sense, z) for sense in (-1, 1))
    ends, has_gap = [down.limit(), up.limit()], False
    # A point must be clearly above the cut-off, or it may be a limit's own error.
    floor = solution.loglik - z**2 / 2 + NEGLIGIBLE_LOGLIK
    others = [p.point for p in other_maxima(objective, solution) if p.loglik > floor]
    for x in [*others, *_past_a_pole(down, ends[0]), *_past_a_pole(up, ends[1])]:
        value = target.function.value(x)
        is_outside = value[0] < ends[0] or value[0] > ends[1]
        if is_outside and (loglik := objective.likelihood.value(x)) > floor:
            sense, has_gap = (1 if value[0] > ends[1] else -1), True
            walk = Walk(objective, solution, target, sense, z, ProfilePoint(value, x, loglik))
            ends[sense > 0] = walk.limit()

    def rejects_any(values: Iterable[Vector]) -> bool:
        profile, cutoff = Profile(objective, solution, [target]), solution.loglik - z**2 / 2
        return any(profile.at(v, floor=cutoff).loglik < cutoff for v in values if np.isfinite(v[0]))

    # A long stride of a walk can land in another piece, and so miss the gap before it.
    ways = (np.linspace(up.inside[0].values, target.function.value(x), _STOPS + 2) for x in others)
    has_gap = has_gap or any(rejects_any(way[1:-1]) for way in ways)
    if not has_gap and ends == [-np.inf, np.inf]:
        # A ratio's gap can be far narrower than its standard error, and so than a first stride.
        [slope] = target.function.jacobian(solution.point, solution.cov_factor)
        step = z * solution.cov_factor @ slope / np.linalg.norm(slope)
        if 0 < target.se < np.inf and np.isfinite(step).all():
            points = (objective.box.clip(solution.point + stride * step) for stride in _STRIDES)
            has_gap = rejects_any(map(target.function.value, points))
    return Extent(ends[0], ends[1], has_gap)


def _past_a_pole(walk: Walk, end: float) -> Iterator[Vector]:
    """Points beyond a walk at which the target is back on the other side of where it began.

    A ratio whose denominator passes through zero goes out at one infinity and comes in at the
    other, and an angle does the same at ±π.
    """
    if len(walk.inside) < 2:
        return
    objective, target = walk.objective, walk.target
    first, before, last = walk.inside[0], *walk.inside[-2:]
    if target.coordinate is None:
        guesses = list(last.point + np.outer(_OVERSHOOTS, last.point - first.point))
    else:
        guesses = [_through_infinity(first, before, last)] if np.isinf(end) else []
    for guess in guesses:
        x = objective.box.clip(guess)
        if (target.function.value(x) - first.values) * (last.values - first.values) < 0:
            met = projected(objective.conditions, x, objective.box, walk.solution.units)
            yield from [] if met is None else [met]


def _through_infinity(first: ProfilePoint, before: ProfilePoint, last: ProfilePoint) -> Vector:
    """The last point mirrored, if each coordinate goes as the distance or as its inverse."""
    near, far = (each.values[0] - first.values[0] for each in (before, last))
    early, late = (np.abs(each.point - first.point) for each in (before, last))
    settling = last.point + 2 * (last.point - before.point) * near / (far - near)
    return np.where(late > np.sqrt(far / near) * early, -last.point, settling)
