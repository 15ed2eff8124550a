"""Finds a variance that is infinite because its effects separate the data.

If the outcomes of every group are all alike, or ordered by the predictor, the marginal likelihood
tends to a limit as the variance grows. The Laplace approximation and Gauss-Hermite quadrature fall
away there instead, and so show a maximum that does not exist.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Array, Mask, Vector
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.likelihood.marginal import panels
from ppmle.model.latent.standard_forms import arguments, family
from ppmle.optimize.box import Box
from ppmle.optimize.findings import Finding
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import Ascent, Settings, maximize
from ppmle.optimize.multistart.subsampled import examined, first_ascent
from ppmle.optimize.multistart.variance_profiles import log_ruler, variance_coordinates
from ppmle.optimize.solution import Solution, Trouble, axes
from ppmle.problem.latent.modes import is_marginal, marginal
from ppmle.problem.problem import Problem

# On the log scale: a move that takes any link into its tails, and a stride of the way there.
_FAR, _STRIDE, _MOST_STRIDES = 14.0, 3.0, 16
# Standardised effects that are zero but for rounding, and what is put in their place.
_ZERO, _OFF_ZERO = 1e-12, 0.01
# A log probability that counts as certainty after that move.
_CERTAIN = -0.1
# A gain for each effect, over one stride, that shows the likelihood to be at its limit.
_LEVEL = 2e-5
# Below this, a difference in log-likelihood is the error of the searches.
_NOISE = 1e-6
_SETTINGS = Settings(tolerance=3e-4, max_iterations=40)
# Over the last stride, what runs off grows by at least the first factor, and the standard error of
# what stays by less than the second.
_RUNNING, _STAYING = 2.0, 1.1
# A coefficient this near zero, in standard errors, has no sign.
_SIGNLESS = 2e-3
# With this many trials for each effect, groups that are all alike are no accident of their size.
_REPLICATED = 1.5
# Every combination of moves is tried, for up to this many parameters of an effect's shape.
_MOST_SHAPES = 4


class Growth(NamedTuple):
    """A coordinate, and the sign of the move on its log scale that makes the variance grow."""

    coordinate: int
    sense: int
    # Whether it makes every row that has an effect certain.
    is_complete: bool


def separating(problem: Problem, x: Vector, *, with_coefficients: bool) -> list[Growth]:
    """The variances whose growth, with the effects at their modes, makes no row less likely."""
    if not is_marginal(problem) or marginal(problem).joint.is_quadratic:
        return []
    is_log, n_effects = variance_coordinates(problem)
    likelihood = marginal(problem)
    if not n_effects.any() or (mode := likelihood.mode(x)) is None:
        return []
    joint, box = likelihood.joint, problem.box
    parts = joint.parts[: joint.hierarchy.n_data_terms]
    has_effect = np.concatenate([np.diff(part.dependence.indptr) > 0 for part in parts])
    # A group of mixed outcomes can have its mode at zero, where no variance would move it.
    effects = np.where(np.abs(mode.u) < _ZERO, _OFF_ZERO, mode.u)[joint.given.size :]

    def rows(point: Vector) -> Vector:
        u = np.append(point[joint.given], effects)
        try:
            return np.concatenate([part.at(point).rows(u) for part in parts])
        except IMPOSSIBLE:
            return np.array(-np.inf)

    is_coefficient = box.free & (n_effects == 0) & np.isinf(box.upper - box.lower)
    found = []
    with np.errstate(all="ignore"):
        before = rows(x)
        for j, sense in product(np.flatnonzero(n_effects).tolist(), (1, -1)):
            far = _grown(log_ruler(box, x, j, is_log), x, j, sense * _FAR)
            for factor in _factors(_FAR) if with_coefficients else [1.0]:
                gains = rows(box.clip(np.where(is_coefficient, factor * far, far))) - before
                if gains.min() > -_NOISE and gains.max() > _NOISE:
                    is_complete = bool((before + gains)[has_effect].min() > _CERTAIN)
                    found.append(Growth(j, sense, is_complete))
                    break
    return found


def infinite_spread(problem: Problem, x: Vector) -> Solution | None:
    """The limit of effects with no scale to grow, such as a Beta's, whose shapes part them instead.

    Each group must be certain at one end of its effect's range, and some move of the shapes must
    send the effects to both ends.
    """
    joint, shapes = marginal(problem).joint, np.flatnonzero(variance_coordinates(problem)[1])
    if not can_follow(problem) or not 0 < shapes.size <= _MOST_SHAPES:
        return None
    n_data = joint.hierarchy.n_data_terms

    def at_ends(point: Vector, terms: slice) -> Array:
        """The log density of these terms in each cluster that has an effect, at either end."""
        pairs = list(zip(joint.parts, joint.cluster_of_row, strict=True))[terms]
        ends = np.zeros((2, joint.n_clusters))
        for (part, labels), (k, end) in product(pairs, enumerate((-_FAR, _FAR))):
            rows = part.at(point).rows(joint.cold_start + end)
            ends[k] += np.bincount(labels, rows, joint.n_clusters)
        return np.fmax(ends[:, joint.cluster_of_latent], -np.inf)

    with np.errstate(all="ignore"), suppress(*IMPOSSIBLE):
        if at_ends(x, slice(n_data)).max(axis=0).min() < _CERTAIN:
            return None
        before = at_ends(x, slice(n_data, None))
        for senses in sorted(product((0, -1, 1), repeat=shapes.size), key=np.count_nonzero):
            growths = [Growth(int(j), s, True) for j, s in zip(shapes, senses, strict=True) if s]
            after = at_ends(_all_grown(problem, x, growths, _STRIDE), slice(n_data, None))
            if (after > before).all() and all(_is_open(problem, x, g) for g in growths):
                return _unfollowed(problem, x, growths)
    return None


def can_follow(problem: Problem) -> bool:
    """Whether the likelihood can be computed at any variance."""
    joint = marginal(problem).joint
    return joint.largest_block == 1 and not joint.effects


def infinite_variance(problem: Problem, x: Vector) -> Solution | None:
    """The limit, if the likelihood is highest as some variance goes to infinity."""
    if not is_marginal(problem):
        return None
    is_followed = can_follow(problem) and marginal(problem).points == panels.LEGENDRE
    growths = separating(problem, x, with_coefficients=is_followed)
    if is_followed and not growths:
        # A warm start may be so near the limit that nothing is left to gain.
        growths = separating(problem, _moderate(problem, x, []), with_coefficients=True)
    if not (growths := [growth for growth in growths if _is_open(problem, x, growth)]):
        return None
    with np.errstate(all="ignore"):
        if can_follow(problem) and not problem.conditions:
            accurate = replace(problem, likelihood=marginal(problem).with_points(panels.LEGENDRE))
            return _followed(accurate, x, growths)
        return _unfollowed(problem, x, growths)


def _factors(distance: float) -> list[float]:
    """What may become of a coefficient: it stays, or keeps up with a deviation or a variance."""
    return [1.0, np.exp(distance), np.exp(distance / 2)]


def _grown(ruler: Box, x: Vector, j: int, distance: float) -> Vector:
    is_moved = np.arange(x.size) == j
    return np.where(is_moved, ruler.constrain(ruler.unconstrain(x) + distance * is_moved), x)


def _ruler(problem: Problem, x: Vector, growth: Growth) -> Box:
    return log_ruler(problem.box, x, growth.coordinate, variance_coordinates(problem)[0])


def _end(problem: Problem, x: Vector, growth: Growth) -> float:
    ruler = _ruler(problem, x, growth)
    return float((ruler.upper if growth.sense > 0 else ruler.lower)[growth.coordinate])


def _is_open(problem: Problem, x: Vector, growth: Growth) -> bool:
    """Whether no bound or constraint stops the variance. A precision's zero is no such bound."""
    j, end = growth.coordinate, _end(problem, x, growth)
    if problem.conditions and problem.conditions.slopes(x)[:, j].any():
        return False
    at_end = np.where(np.arange(x.size) == j, end, x)
    return not np.isfinite(end) or marginal(problem).joint.mode(at_end) is None


def _all_grown(problem: Problem, x: Vector, growths: list[Growth], distance: float) -> Vector:
    for growth in growths:
        x = _grown(_ruler(problem, x, growth), x, growth.coordinate, growth.sense * distance)
    return x


def _stages(problem: Problem, x: Vector, growths: list[Growth]) -> Iterator[tuple[Problem, Ascent]]:
    """The maximum with the variances held at ever greater values."""
    likelihood, which = problem.likelihood, np.array([growth.coordinate for growth in growths])
    guesses, before = [x], np.zeros(x.size)
    for _ in range(_MOST_STRIDES):
        if not np.isfinite(likelihood.value(start := max(guesses, key=likelihood.value))):
            return
        held = replace(problem, box=problem.box.fixing(which, start[which]), settings=_SETTINGS)
        yield held, (ascent := maximize(likelihood, start, held.box, _SETTINGS))
        x = ascent.point
        box = held.box.fixing(which, _all_grown(problem, x, growths, _STRIDE)[which])
        guesses = [box.clip(x + k * (x - before)) for k in (0.0, *_factors(_STRIDE))]
        before = x


def _followed(problem: Problem, x: Vector, growths: list[Growth]) -> Solution | None:
    level = _LEVEL * variance_coordinates(problem)[1][growths[0].coordinate]
    ascents: list[Ascent] = []
    for held, ascent in _stages(problem, _moderate(problem, x, growths), growths):
        ascents.append(ascent)
        gains = np.diff([a.value for a in ascents])
        if gains.size and gains[-1] < -_NOISE:
            return None
        if gains.size >= 2 and gains[-1] < level and gains[-1] < gains[-2] + _NOISE:
            if _ratio_matters(problem, ascent, growths, level):
                return _followed(problem, x, growths[:-1])
            return _limit(problem, held, ascents, growths)
    return None


def _ratio_matters(problem: Problem, ascent: Ascent, growths: list[Growth], level: float) -> bool:
    """Whether the last of several variances, which grew in step, would rather be elsewhere."""
    x, j = ascent.point, growths[-1].coordinate
    slope = ascent.expansion.score[j] * _ruler(problem, x, growths[-1]).slopes(x)[0][j]
    return len(growths) > 1 and abs(slope) > 10 * level


def _moderate(problem: Problem, x: Vector, growths: list[Growth]) -> Vector:
    """The model's initial point, since a warm start may already be at the limit."""
    graph, space = problem.graph, problem.space
    initial = space.coordinates(space.layout.join(graph.space.layout.split(graph.initial)))
    initial = problem.box.interior(initial)
    for growth in growths:
        initial = _ruler(problem, x, growth).interior(initial)
    return initial if np.isfinite(problem.likelihood.value(initial)) else x


def _limit(
    problem: Problem, held: Problem, ascents: list[Ascent], growths: list[Growth]
) -> Solution:
    """Tells from the last strides what runs off with the variance, and what keeps its value."""
    first, before, last = ascents[-3:]
    x, box = last.point, problem.box
    nothing = np.zeros((x.size, 0))
    root, earlier = (a.frame.root if a.frame else nothing for a in (last, before))
    limit = x.copy()
    if not is_maximum(problem.likelihood, last, held.box):
        limit = _own_limits(problem, ascents[0], growths, x)
    se, is_settled = np.linalg.norm(root, axis=1), (limit == x) & held.box.free
    is_known = box.touching(x) | (se < _STAYING * np.linalg.norm(earlier, axis=1))
    stays = ~box.free | (is_settled & is_known)
    runs = is_settled & ~stays & (x / before.point > _RUNNING) & (np.abs(x) > _SIGNLESS * se)
    limit[is_settled & ~stays] = np.nan
    path = (*ascents[0].path, *((ascent.point, ascent.value) for ascent in ascents[1:]))
    if last.value < ascents[0].value + 10 * _NOISE:
        # As with one trial in each group, the variance only changes the coefficients' unit.
        limit[box.free & ~held.box.free] = np.nan
        troubles = _troubles(limit, box.touching(x), open_kind=Trouble.RIDGE)
        flat = axes(x.size, np.flatnonzero(~stays))
        return Solution(x, last.value, root, limit, flat, nothing, troubles, path=path)
    # Where several variances grow at rates of their own, so can a difference of coefficients.
    limit[runs] = np.where(x > 0, box.upper, box.lower)[runs] if len(growths) == 1 else np.nan
    for growth in growths:
        limit[growth.coordinate] = _end(problem, x, growth)
    # The gains shrink by a constant factor, so those that are left add up to this.
    early, late = before.value - first.value, last.value - before.value
    left = late**2 / (early - late) if 0 < 2 * late < early else 0.0
    moving = ~stays & ~np.isnan(limit)
    direction = np.where(moving, x - before.point, 0.0)
    flat = np.column_stack(
        [direction, axes(x.size, np.flatnonzero(~stays & ~runs & held.box.free))]
    )
    troubles = _troubles(limit, moving | box.touching(x))
    trail = (first.point, before.point, x)
    return Solution(x, last.value + left, root, limit, flat, nothing, troubles, trail, path=path)


def _own_limits(problem: Problem, first: Ascent, growths: list[Growth], x: Vector) -> Vector:
    """``x``, but for what runs off or is left open at any variance, which Laplace shows quickly."""
    start, which = first.path[0][0], np.array([growth.coordinate for growth in growths])
    box = problem.box.fixing(which, start[which])
    plain = replace(problem, likelihood=marginal(problem).with_points(1), box=box)
    if not isinstance(found := examined(plain, first_ascent(plain, start)), Solution):
        return np.where(box.free, np.nan, x)
    return np.where(found.limit == found.point, x, found.limit)


def _unfollowed(problem: Problem, x: Vector, growths: list[Growth]) -> Solution | None:
    """Where effects are tied together, only the variance's fate is known."""
    n_effects, space = variance_coordinates(problem)[1], problem.space
    n_trials, limit = _n_trials(problem), np.where(problem.box.free, np.nan, x)

    def is_replicated(j: int) -> bool:
        [own] = [at for at in space.slices.values() if at.start <= j < at.stop]
        return n_trials >= _REPLICATED * n_effects[j] / np.count_nonzero(n_effects[own])

    growths = [
        growth for growth in growths if growth.is_complete and is_replicated(growth.coordinate)
    ]
    for growth in growths:
        limit[growth.coordinate] = _end(problem, x, growth)
    if not (moving := problem.box.free & ~np.isnan(limit)).any():
        return None
    message = (
        "Every group's outcomes are all alike, and no approximation to these effects' integral "
        "holds at so large a variance. The log-likelihood and the other estimates are unknown."
    )
    return Solution(
        x,
        np.nan,
        np.zeros((x.size, 0)),
        limit,
        flat=axes(x.size, np.flatnonzero(problem.box.free)),
        rough=np.zeros((x.size, 0)),
        troubles=_troubles(limit, moving),
        trail=tuple(_all_grown(problem, x, growths, k * _STRIDE) for k in range(3)),
        path=((x, np.nan),),
        findings=(Finding("approximation", (), message),),
    )


def _troubles(
    limit: Vector, at_end: Mask, open_kind: Trouble = Trouble.IDLE
) -> dict[Trouble, np.ndarray]:
    masks = {
        Trouble.RUNAWAY: np.isinf(limit),
        Trouble.BOUND: at_end & np.isfinite(limit),
        open_kind: np.isnan(limit),
    }
    return {kind: np.flatnonzero(mask) for kind, mask in masks.items() if mask.any()}


def _n_trials(problem: Problem) -> float:
    """The observations, with a binomial count as many as it has trials."""
    hierarchy, total = marginal(problem).joint.hierarchy, float(problem.nobs or 0)
    for term in hierarchy.terms[: hierarchy.n_data_terms]:
        if term.distribution is not None and family(term.distribution) == "binomial":
            known = hierarchy.graph.space.values(hierarchy.graph.anchor)
            [n] = evaluate(arguments(term.distribution)[:1], known)
            total += float(np.broadcast_to(n - 1, term.shape).sum())
    return total
