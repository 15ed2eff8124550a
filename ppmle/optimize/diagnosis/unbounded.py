"""Recognises a likelihood that rises without limit."""

from collections.abc import Iterator

import numpy as np

from ppmle.arrays import EPSILON, Mask, Vector, axes_of, replaced
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import ROOM, Box
from ppmle.optimize.diagnosis.noise import before_the_noise
from ppmle.optimize.local.quadratic import conditional_errors
from ppmle.optimize.local.search import Ascent, maximize, noise_at
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.objective import Settings
from ppmle.optimize.solution import Solution
from ppmle.optimize.troubles import Trouble
from ppmle.optimize.whitening import whitening_of
from ppmle.tolerances import HUGE, NOISE_MULTIPLE

# No measurement has a log density this high: it would need some sixty digits.
_IMPOSSIBLE_LOG_DENSITY = 140.0
_FAR = 15.0  # On a log scale, a factor of three million.
# A stride on a collapsing scale's logarithm, and how many lead to an impossible density.
_STRIDE, _MOST_STRIDES = 3.0, 60
_LEAST_POWER = 0.25  # Less than a row gains by a unit of that logarithm.
_CLEAR_CHANGE = 0.02  # In log-likelihood.
# In standard errors, or on a log scale: a move that is more than the search's dithering.
_REAL_MOVE = 1e-3


def is_unbounded(ascent: Ascent) -> bool:
    """Whether the search climbed until the last digits of the point decided the value."""
    likelihood, x = ascent.likelihood, ascent.point
    if likelihood.is_probability:
        return False
    try:
        highest = np.max(likelihood.map_blocks(lambda block: block.pointwise(x).max()))
    except ModelError:
        highest = min(ascent.value, _IMPOSSIBLE_LOG_DENSITY)
    # A row of many measurements, such as a group's, can be that high merely through its units.
    if highest > _IMPOSSIBLE_LOG_DENSITY and _is_still_rising(ascent):
        return True
    if has_collapsed(likelihood, ascent.box, x):
        return True
    if not ascent.noise(x) > _CLEAR_CHANGE:
        return False
    # In large units even a spike has a density below 1, but it has risen since the noise began.
    earlier = before_the_noise(ascent)
    return highest > 0 or (earlier is not None and ascent.value > earlier.value + 1)


@np.errstate(all="ignore")
def has_collapsed(likelihood: Likelihood, box: Box, x: Vector) -> bool:
    """Whether a scale gained as much with each factor of e, until it could not be computed."""
    if (nonsmooth := likelihood.nonsmooth) and nonsmooth.boundaries:
        return False  # The edge of a support stops a steady rise too.
    ahead = (_moved(box, x, j, sense * _STRIDE) for j, sense in _steady_rises(likelihood, box, x))
    return any(likelihood.value(point) == -np.inf for point in ahead)


@np.errstate(all="ignore")
def spike_ahead(likelihood: Likelihood, box: Box, x: Vector) -> Vector | None:
    """Where a steady rise ends, if only the arithmetic ends it. A search would crawl there."""
    if likelihood.is_probability:
        return None
    for j, sense in _steady_rises(likelihood, box, x):
        value = likelihood.value(x)
        for _ in range(_MOST_STRIDES):
            further = likelihood.value(ahead := _moved(box, x, j, sense * _STRIDE))
            if not value + _LEAST_POWER < further < np.inf:
                break
            x, value = ahead, further
        else:
            if box.bounded[j] and sense < 0:
                return x
        if has_collapsed(likelihood, box, x):
            return x
    least = max(_CLEAR_CHANGE, NOISE_MULTIPLE * rounding(likelihood.value(x)))
    if noise_at(likelihood, x, box) > least:
        # A scale may have come down steadily to the last digits of a location.
        for j in np.flatnonzero(box.bounded & box.off_bounds(x)).tolist():
            if (j, -1) in _steady_rises(likelihood, box, _moved(box, x, j, _STRIDE)):
                return x
    return None


def _steady_rises(likelihood: Likelihood, box: Box, x: Vector) -> Iterator[tuple[int, float]]:
    """Each scale that has gained as much with each factor of e, and the sense in which it did."""
    slopes = likelihood.score(x) * box.slopes(x)[0]
    # Between kinks a location rises steadily too, up to a cliff if a scale is zero.
    scales = box.off_bounds(x) & (box.bounded | (likelihood.nonsmooth is None))
    for j in np.flatnonzero(scales & (np.abs(slopes) > _LEAST_POWER)).tolist():
        sense = float(np.sign(slopes[j]))
        behind = [_moved(box, x, j, -k * sense * _STRIDE) for k in (2, 1)]
        gains = np.diff([likelihood.value(point) for point in (*behind, x)]) / _STRIDE
        if gains.min() > _LEAST_POWER and np.ptp(gains) < _CLEAR_CHANGE * gains.min():
            yield j, sense


def _moved(box: Box, x: Vector, j: int, step: float) -> Vector:
    """One coordinate moved on its log scale. The others keep every digit."""
    u = box.unconstrain_inside(x)
    return replaced(x, j, box.constrain(replaced(u, j, u[j] + step))[j])


def _is_still_rising(ascent: Ascent) -> bool:
    """Whether some coordinate gains clearly over a standard error, or over its own size."""
    x, box, here = ascent.point, ascent.box, ascent.expansion
    gains = np.abs(here.score) * np.minimum(conditional_errors(here), box.scale(x))
    has_overflowed = ~np.isfinite(here.information.diagonal())
    return bool((box.off_bounds(x) & (has_overflowed | ~(gains < _CLEAR_CHANGE))).any())


def unbounded_solution(ascent: Ascent) -> Solution:
    """Name what the spike needs, and keep the estimates that have nothing to do with it."""
    x, box, information = ascent.point, ascent.box, np.nan_to_num(ascent.expansion.information)
    pinned = _pinned(ascent)
    travel = np.nan_to_num(box.unconstrain_inside(x) - box.unconstrain_inside(ascent.start, ROOM))
    far = np.abs(travel) > _FAR
    # A coordinate that has collapsed onto a bound needs no exact value, unlike one that is pinned.
    running = box.free & far & (box.bounded | ~pinned) & _still_moving(ascent, travel)
    pinned &= ~running
    culprits = running if running.any() else pinned if pinned.any() else box.free
    tied = running | pinned | culprits
    while (more := box.free & ~tied & (information[:, tied] != 0).any(axis=1)).any():
        tied |= more
    apart = box.free & ~tied & ~box.touching(x)
    # The search stopped at the spike, perhaps before these were found.
    rest = ascent
    if ascent.is_at_spike and apart.any():
        rest = maximize(ascent.likelihood, x, box.holding(~apart, x), Settings())
        x, apart = rest.point, apart & ~box.touching(rest.point)
    whitening = whitening_of(np.nan_to_num(rest.expansion.information), apart)
    step = whitening.cov_factor @ (rest.expansion.score[apart] @ whitening.cov_factor[apart])
    pinned = pinned & ~_only_together(ascent, pinned)
    limit = np.where((tied & ~pinned) | whitening.weak.any(axis=1), np.nan, x + step)
    limit[running] = box.toward(travel)[running]
    flat = np.hstack([axes_of(tied & ~pinned), whitening.weak])
    troubles = {Trouble.UNBOUNDED: np.flatnonzero(culprits)}
    return Solution(x + step, np.inf, whitening.cov_factor, limit, flat, axes_of(pinned), troubles)


def _pinned(ascent: Ascent) -> Mask:
    """Coordinates whose eighth digit matters."""
    likelihood, box, x = ascent.likelihood, ascent.box, ascent.point
    # One that is closing in on zero has its size from half way through the climb.
    halfway = ascent.path[len(ascent.path) // 2][0]
    se = conditional_errors(likelihood.expand(halfway))
    sizes = np.fmax(np.abs(x), np.where(box.bounded | np.isinf(se), 0.0, se))
    pinned = np.zeros(x.size, dtype=bool)
    for j in np.flatnonzero(box.free):
        nudge = replaced(np.zeros(x.size), j, np.sqrt(EPSILON) * sizes[j])
        pinned[j] = np.minimum(ascent.loss(nudge), ascent.loss(-nudge)) > 0.1
    return pinned


def _only_together(ascent: Ascent, pinned: Mask) -> Mask:
    """Pinned coordinates of which the spike needs only some combination."""
    for point, _ in reversed(ascent.path[::4] if pinned.sum() > 1 else []):
        information = ascent.likelihood.expand(point).information
        own = information.diagonal()[pinned]
        if ((own > 0) & (own < HUGE)).all():
            return whitening_of(information, pinned).null_space.any(axis=1)
    return np.zeros_like(pinned)


def _still_moving(ascent: Ascent, travel: Vector) -> Mask:
    """Whether each coordinate went on its way during the last ten units of the climb."""
    earlier = [point for point, value in ascent.path if value < ascent.value - 10]
    box, before = ascent.box, earlier[-1] if earlier else ascent.start
    recent = box.unconstrain_inside(ascent.point) - box.unconstrain_inside(before)
    per_error = np.sqrt(np.abs(np.nan_to_num(ascent.expansion.information.diagonal())))
    recent = np.nan_to_num(recent * np.where(box.bounded, 1.0, per_error))
    return recent * np.sign(travel) > _REAL_MOVE
