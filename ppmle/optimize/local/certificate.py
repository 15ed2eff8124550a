"""Checks that a point is a strict maximum. A small gradient alone proves nothing."""

from functools import partial
from itertools import chain

import numpy as np

from ppmle.arrays import Mask, Vector, irregular, replaced
from ppmle.optimize.local.search import LAST_STEP, Ascent
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.objective import Settings

# Distances to try, in standard errors: short for a strongly curved model, long for a noisy one.
_REACHES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-1, 1.0, 3.0)
# On an exponential tail the Newton step is the decrement, so thirty of them leave any parabola.
_BEYOND_DECREMENT = 30
# The factor by which a loss may miss the parabola's, within one standard error and beyond it.
_SLACK, _WIDE_SLACK = 1.5, 2.5
_QUARTIC = 8  # Doubling a step multiplies the loss by 4 on a parabola, and by 16 on a quartic.
# A standard error this many times the distance to a bound is rare at a true maximum.
_VAGUE_LOG_ERROR = 30
# A slope off a bound, in standard errors; and the rounding of zero, where there is no information.
_PULL, _ZERO_SLOPE = 1e-5, 1e-12


def is_maximum(ascent: Ascent, tolerance: float = Settings.tolerance) -> bool:
    """Whether the information is positive definite, and the likelihood falls as it predicts."""
    whitening = ascent.whitening
    if whitening is None or whitening.weak.size or pulled_off_bounds(ascent).any():
        return False
    count = whitening.cov_factor.shape[1]
    if not count:
        return True
    if ascent.ran_out and whitening.decrement > max(tolerance, LAST_STEP):
        return False
    # The worst-known direction is tried alone, since a mixture of many could hide it.
    mixed = irregular(count)
    directions = [whitening.cov_factor @ mixed / np.linalg.norm(mixed)]
    if whitening.is_ill_conditioned:
        directions.append(whitening.cov_factor[:, -1])
    falls = partial(is_parabolic, ascent, slope=whitening.decrement, sides=2)
    if _is_plainly_parabolic(ascent, directions[0], whitening.decrement):
        return all(map(falls, directions[1:]))
    # At any other distance, the rest of a mixed direction can hide a coordinate that has run off.
    free = np.flatnonzero(whitening.cov_factor.any(axis=1))
    alone = (replaced(np.zeros(ascent.point.size), j, 1 / whitening.unit[j]) for j in free)
    return all(map(falls, chain(directions, alone)))


@np.errstate(all="ignore")
def is_vague(ascent: Ascent) -> bool:
    """Whether a point that passes for a maximum may instead lie on a curved, rising ridge.

    Any straight step leaves such a ridge, and so shows a parabola, but only if the step is short.
    """
    assert ascent.whitening is not None
    x, box, cov_factor = ascent.point, ascent.box, ascent.whitening.cov_factor
    if not cov_factor.size:
        return False
    log_errors = (np.linalg.norm(cov_factor, axis=1) / box.slopes(x)[0])[box.bounded]
    if not (ascent.whitening.is_ill_conditioned or (log_errors > _VAGUE_LOG_ERROR).any()):
        return False
    return not all(1 / 4 < ascent.loss(t * cov_factor[:, -1]) < 1 for t in (1, -1))


def _is_plainly_parabolic(ascent: Ascent, direction: Vector, slope: float) -> bool:
    """Two values settle most fits: with the way back twice as long, no quartic can match both."""
    reach = _REACHES[0]
    if not _can_show_parabola(ascent, reach, slope):
        return False
    steps = (reach, -2 * reach)
    return all(ascent.box.contains(ascent.point + t * direction) for t in steps) and all(
        1 / _SLACK < ascent.loss(t * direction) / (t**2 / 2) < _SLACK for t in steps
    )


def _can_show_parabola(ascent: Ascent, reach: float, slope: float, noise: float = 0.0) -> bool:
    is_hidden = reach**2 / 2 < 5 * max(rounding(ascent.value), noise)
    return not (is_hidden or reach < _BEYOND_DECREMENT * slope)


def is_parabolic(
    ascent: Ascent,
    direction: Vector,
    slope: float,
    noise: float = 0.0,
    sides: int = 1,
) -> bool:
    """Whether t standard errors along the direction cost t² / 2, both ways, for some small t.

    At least ``sides`` of the two ways must be inside the box.
    """
    x, value, box = ascent.point, ascent.value, ascent.box
    for reach in _REACHES:
        expected = reach**2 / 2
        if not _can_show_parabola(ascent, reach, slope, noise):
            continue
        points = [p for p in (x + reach * direction, x - reach * direction) if box.contains(p)]
        if len(points) < (sides if reach < 0.1 else 2):
            continue
        slack = _SLACK if reach < 1 else _WIDE_SLACK
        ratios = ((value - ascent.likelihood.value(point)) / expected for point in points)
        is_as_expected = all(1 / slack < ratio < slack for ratio in ratios)
        if is_as_expected and not _is_quartic(ascent, points[0] - x, expected):
            return True
    return False


def _is_quartic(ascent: Ascent, step: Vector, loss: float) -> bool:
    """A tangent to a curved ridge falls as t⁴, and so meets any parabola at one distance."""
    # Rounding can spoil the shorter step, but not the longer one too.
    return ascent.loss(step / 2) <= loss / _QUARTIC and ascent.loss(2 * step) > loss * _QUARTIC


def pulled_off_bounds(ascent: Ascent) -> Mask:
    """Coordinates on a bound from which the likelihood rises inward."""
    x, box, (_, score, information) = ascent.point, ascent.box, ascent.expansion
    inward = np.where(x == box.lower, score, -score)
    with np.errstate(invalid="ignore"):
        least = _PULL * np.sqrt(np.abs(information.diagonal())) + _ZERO_SLOPE
        return box.touching(x) & (inward > least)
