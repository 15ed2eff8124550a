"""The extent of a profile likelihood confidence set, which can be in several pieces."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Matrix, Vector
from ppmle.inference.intervals.profile_limit import Walk
from ppmle.optimize.constrained.conditions import projected
from ppmle.optimize.profile import Profile, ProfilePoint, Target
from ppmle.optimize.refit import other_maxima, refit_steps
from ppmle.optimize.solution import Solution
from ppmle.problem.problem import Problem

# A point must be this far above the cut-off, in log-likelihood, or it may be a limit's own error.
_CLEARLY_ABOVE = 1e-3
# Steps past the end of a walk, as shares of its length, one of which may be just past a pole.
_OVERSHOOTS = np.geomspace(1, 1e-6, 13)
# How many values between two maxima are tried for a gap.
_STOPS = 5
# Where a gap in an endless set is sought, in half-widths of the Wald interval.
_STRIDES = (2, -2, 8, -8)


class Extent(NamedTuple):
    """The lowest and highest value in a confidence set; NaN where a search failed."""

    lower: float
    upper: float
    has_gap: bool = False


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of the parameter space with no step in it, and the maximum there."""

    problem: Problem
    solution: Solution


def profile_extent(pieces: list[Piece], target: Target, z: float) -> Extent:
    """That of the values within z²/2 of the top.

    Raises ``HigherPoint`` if the profile rises above the maximum.
    """
    top = max(piece.solution.loglik for piece in pieces)
    found = []
    for piece in pieces:
        if (left := z**2 - 2 * (top - piece.solution.loglik)) > 0:
            own = target if len(pieces) == 1 else replace(target, estimate=np.nan)
            with np.errstate(all="ignore"):
                found.append(_extent(piece.problem, piece.solution, own, np.sqrt(left)))
            ends = (target.function.value(x)[0] for x in _plateau_ends(piece))
            found += [Extent(end, end) for end in ends]
    lower, upper, gaps = np.transpose(found)
    return Extent(float(lower.min()), float(upper.max()), bool(gaps.any()))


def _extent(problem: Problem, solution: Solution, target: Target, z: float) -> Extent:
    """Walk out from the maximum, and again from any point of the set that is further out."""
    walks = [Walk(problem, solution, target, sense, z) for sense in (-1, 1)]
    ends, has_gap = [walk.limit() for walk in walks], False
    floor = solution.loglik - z**2 / 2 + _CLEARLY_ABOVE
    others = [
        peak.point for peak in other_maxima(problem.objective, solution) if peak.loglik > floor
    ]
    seeds = list(others)
    for walk, end in zip(walks, ends, strict=True):
        seeds += _past_a_pole(problem, solution, target, walk, end)
    for x in seeds:
        value = target.function.value(x)
        is_outside = value[0] < ends[0] or value[0] > ends[1]
        if is_outside and (loglik := problem.likelihood.value(x)) > floor:
            sense, has_gap = (1 if value[0] > ends[1] else -1), True
            walk = Walk(problem, solution, target, sense, z, ProfilePoint(value, x, loglik))
            ends[sense > 0] = walk.limit()
    # A long stride of a walk can land in another piece, and so miss the gap before it.
    has_gap = has_gap or any(_dips_before(problem, solution, target, x, z) for x in others)
    if not has_gap and ends == [-np.inf, np.inf]:
        has_gap = _dips_nearby(problem, solution, target, z)
    return Extent(ends[0], ends[1], has_gap)


def _dips_nearby(problem: Problem, solution: Solution, target: Target, z: float) -> bool:
    """Whether the profile rejects the value at some point a few standard errors away.

    A ratio's gap can be far narrower than its standard error, and so than a walk's first stride.
    """
    root = solution.root
    [slope] = target.function.jacobian(solution.point, root)
    step = z * root @ slope / np.linalg.norm(slope)
    if not (0 < target.se < np.inf and np.isfinite(step).all()):
        return False
    points = (problem.box.clip(solution.point + stride * step) for stride in _STRIDES)
    return _dips(problem, solution, target, np.array(list(map(target.function.value, points))), z)


def _dips_before(problem: Problem, solution: Solution, target: Target, x: Vector, z: float) -> bool:
    """Whether the profile is below the cut-off somewhere on the way to this point."""
    start = Profile(problem.objective, solution, [target]).origin.values
    between = np.linspace(start, target.function.value(x), _STOPS + 2)[1:-1]
    return _dips(problem, solution, target, between, z)


def _dips(problem: Problem, solution: Solution, target: Target, values: Matrix, z: float) -> bool:
    profile, floor = Profile(problem.objective, solution, [target]), solution.loglik - z**2 / 2
    return any(profile.at(at, floor=floor).loglik < floor for at in values if np.isfinite(at[0]))


def _past_a_pole(
    problem: Problem, solution: Solution, target: Target, walk: Walk, end: float
) -> Iterator[Vector]:
    """Points beyond a walk at which the target is back on the other side of where it began.

    A ratio whose denominator passes through zero goes out at one infinity and comes in at the
    other, and an angle does the same at ±π.
    """
    if len(walk.inside) < 2:
        return
    first, before, last = walk.inside[0], *walk.inside[-2:]
    if target.coordinate is None:
        guesses = list(last.point + np.outer(_OVERSHOOTS, last.point - first.point))
    else:
        guesses = [_through_infinity(first, before, last)] if np.isinf(end) else []
    for guess in guesses:
        x = problem.box.clip(guess)
        if (target.function.value(x) - first.values) * (last.values - first.values) < 0:
            met = projected(problem.conditions, x, problem.box, solution.units)
            yield from [] if met is None else [met]


def _through_infinity(first: ProfilePoint, before: ProfilePoint, last: ProfilePoint) -> Vector:
    """The last point mirrored, if each coordinate goes as the distance or as its inverse."""
    near, far = (height.values[0] - first.values[0] for height in (before, last))
    is_growing = np.abs(last.point - first.point) > np.sqrt(far / near) * np.abs(
        before.point - first.point
    )
    settling = last.point + 2 * (last.point - before.point) * near / (far - near)
    return np.where(is_growing, -last.point, settling)


def pieces_of(problem: Problem, solution: Solution, z: float) -> list[Piece]:
    """The whole space; or, if the likelihood has steps, each step within z²/2 of the top."""
    if not solution.stepped.size:
        return [Piece(problem, solution)]
    steps = refit_steps(problem.objective, solution, solution.loglik - z**2 / 2)
    return [Piece(replace(problem, box=box), best) for box, best in steps]


def _plateau_ends(piece: Piece) -> list[Vector]:
    x = piece.solution.point
    return [
        np.where(np.arange(x.size) == j, end, x)
        for j, ends in piece.solution.plateaus.items()
        for end in ends
    ]
