"""Follows a marginal likelihood to its limit as some variances go to infinity."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppmle.arrays import Mask, Vector, axes_of, replaced
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.diagnosis.examine import examine, first_ascent
from ppmle.optimize.local.certificate import is_maximum
from ppmle.optimize.local.search import Ascent, maximize
from ppmle.optimize.objective import Objective, Settings
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.tolerances import SEARCH_ERROR_LOGLIK

STRIDE, _MOST_STRIDES = 3.0, 16  # On the log scale, a stride of the way to infinity.
# A gain for each effect, over one stride, that shows the likelihood to be at its limit.
_LEVEL = 2e-5
_SETTINGS = Settings(tolerance=3e-4, max_iterations=40)
# Over the last stride, what runs off grows by at least the first factor, and the standard error of
# what stays by less than the second.
_RUNNING, _STAYING = 2.0, 1.1
_SIGNLESS = 2e-3  # A coefficient this near zero, in standard errors, has no sign.


class Growth(NamedTuple):
    """A coordinate, and the sign of the move on its log scale that makes the variance grow."""

    coordinate: int
    sense: int
    # Whether it makes every row that has an effect certain.
    is_complete: bool

    def end(self, objective: Objective, x: Vector) -> float:
        """The coordinate's value at an infinite variance."""
        scale = objective.log_scale(x, self.coordinate)
        return float(scale.toward(self.sense)[self.coordinate])


def grown(objective: Objective, x: Vector, growths: list[Growth], distance: float) -> Vector:
    for j, sense, _ in growths:
        scale = objective.log_scale(x, j)
        x = replaced(x, j, scale.constrain(scale.unconstrain(x) + sense * distance)[j])
    return x


def coefficient_factors(distance: float) -> list[float]:
    """What may become of a coefficient: it stays, or keeps up with a deviation or a variance."""
    return [1.0, np.exp(distance), np.exp(distance / 2)]


def _strides(objective: Objective, x: Vector, growths: list[Growth]) -> Iterator[Ascent]:
    """The maximum with the variances held at ever greater values."""
    likelihood, which = objective.likelihood, np.array([growth.coordinate for growth in growths])
    guesses, before = [x], np.zeros(x.size)
    for _ in range(_MOST_STRIDES):
        if not np.isfinite(likelihood.value(start := max(guesses, key=likelihood.value))):
            return
        ascent = maximize(likelihood, start, objective.box.holding(which, start), _SETTINGS)
        yield ascent
        x = ascent.point
        box = ascent.box.holding(which, grown(objective, x, growths, STRIDE))
        guesses = [box.clip(x + k * (x - before)) for k in (0.0, *coefficient_factors(STRIDE))]
        before = x


def followed(
    objective: Objective, x: Vector, growths: list[Growth], laplace: Likelihood
) -> Solution | None:
    """The limit, if the likelihood rises all the way. ``laplace`` is a cheap approximation."""
    level = _LEVEL * objective.n_effects[growths[0].coordinate]
    ascents: list[Ascent] = []
    for ascent in _strides(objective, moderate(objective, x, growths), growths):
        ascents.append(ascent)
        gains = np.diff([a.value for a in ascents])
        if gains.size and gains[-1] < -SEARCH_ERROR_LOGLIK:
            return None
        if gains.size >= 2 and gains[-1] < level and gains[-1] < gains[-2] + SEARCH_ERROR_LOGLIK:
            # Of several variances that grew in step, the last may rather be elsewhere.
            y, j = ascent.point, growths[-1].coordinate
            slope = ascent.expansion.score[j] * objective.log_scale(y, j).slopes(y)[0][j]
            if len(growths) > 1 and abs(slope) > 10 * level:
                return followed(objective, x, growths[:-1], laplace)
            return _limit(objective, ascents, growths, laplace)
    return None


def moderate(objective: Objective, x: Vector, growths: list[Growth]) -> Vector:
    """The model's initial point, since a warm start may already be at the limit."""
    box = objective.box
    initial = box.interior(objective.initial() if objective.initial else box.centre)
    for growth in growths:
        initial = objective.log_scale(x, growth.coordinate).interior(initial)
    return initial if np.isfinite(objective.likelihood.value(initial)) else x


def _limit(
    objective: Objective, ascents: list[Ascent], growths: list[Growth], laplace: Likelihood
) -> Solution:
    """Tells from the last strides what runs off with the variance, and what keeps its value."""
    first, before, last = ascents[-3:]
    x, box, others = last.point, objective.box, last.box.free
    nothing = np.zeros((x.size, 0))
    found, earlier = (
        Solution.regular(a.point, a.value, a.whitening.cov_factor if a.whitening else nothing)
        for a in (last, before)
    )
    limit = x.copy() if is_maximum(last) else _own_limits(objective, laplace, ascents[0], x)
    is_settled = (limit == x) & others
    stays = ~box.free | (is_settled & (box.touching(x) | (found.se < _STAYING * earlier.se)))
    runs = is_settled & ~stays & (x / before.point > _RUNNING) & (np.abs(x) > _SIGNLESS * found.se)
    limit[is_settled & ~stays] = np.nan
    path = (*ascents[0].path, *((ascent.point, ascent.value) for ascent in ascents[1:]))
    if last.value < ascents[0].value + 10 * SEARCH_ERROR_LOGLIK:
        # As with one trial in each group, the variance only changes the coefficients' unit.
        limit[box.free & ~others] = np.nan
        found = replace(found, flat=axes_of(~stays), path=path)
        return _with_limit(found, limit, box.touching(x), open_kind=Trouble.RIDGE)
    # Where several variances grow at rates of their own, so can a difference of coefficients.
    limit[runs] = box.toward(x)[runs] if len(growths) == 1 else np.nan
    for growth in growths:
        limit[growth.coordinate] = growth.end(objective, x)
    # The gains shrink by a constant factor, so those that are left add up to this.
    early, late = before.value - first.value, last.value - before.value
    left = late**2 / (early - late) if 0 < 2 * late < early else 0.0
    moving = ~stays & ~np.isnan(limit)
    direction = np.where(moving, x - before.point, 0.0)
    flat = np.column_stack([direction, axes_of(~stays & ~runs & others)])
    trail = (first.point, before.point, x)
    found = replace(found, loglik=last.value + left, flat=flat, trail=trail, path=path)
    return _with_limit(found, limit, moving | box.touching(x))


def _own_limits(objective: Objective, laplace: Likelihood, first: Ascent, x: Vector) -> Vector:
    """``x``, but for what runs off or is left open at any variance, which Laplace shows quickly."""
    plain = objective.seen_as(laplace, first.box)
    if isinstance(found := examine(first_ascent(plain, first.start), plain.settings), Solution):
        return np.where(found.limit == found.point, x, found.limit)
    return np.where(plain.box.free, np.nan, x)


def unfollowed(objective: Objective, x: Vector, growths: list[Growth]) -> Solution:
    """The limit of a likelihood that cannot be computed there. Only the variances have a value."""
    free = objective.box.free
    found = Solution.regular(x, np.nan, np.zeros((x.size, 0))).leaving_open(axes_of(free))
    limit = found.limit.copy()
    for growth in growths:
        limit[growth.coordinate] = growth.end(objective, x)
    trail = tuple(grown(objective, x, growths, k * STRIDE) for k in range(3))
    return _with_limit(replace(found, trail=trail, path=((x, np.nan),)), limit, free)


def _with_limit(
    found: Solution, limit: Vector, at_end: Mask, open_kind: Trouble = Trouble.IDLE
) -> Solution:
    ends = {Trouble.RUNAWAY: np.isinf(limit), Trouble.BOUND: at_end & np.isfinite(limit)}
    return replace(found, limit=limit).with_troubles(ends | {open_kind: np.isnan(limit)})
