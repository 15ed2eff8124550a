"""Checks that a point is a strict maximum. A small gradient alone proves nothing."""

from itertools import chain

import numpy as np

from ppmle.arrays import EPSILON, Mask, Vector, irregular
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.search import LAST_STEP, Ascent
from ppmle.optimize.local.trust_region import rounding
from ppmle.optimize.objective import Settings

# Distances to try, in standard errors: short for a strongly curved model, long for a noisy one.
_REACHES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-1, 1.0, 3.0)
# On an exponential tail the Newton step is the decrement, so thirty of them leave any parabola.
_BEYOND_DECREMENT = 30
# Doubling a step multiplies the loss by 4 on a parabola, and by 16 on a quartic.
_QUARTIC = 8
# A standard error this many times the distance to a bound is rare at a true maximum.
_VAGUE_LOG_ERROR = 30
# A slope off a bound, in standard errors; and the rounding of zero, where there is no information.
_PULL, _ZERO_SLOPE = 1e-5, 1e-12


def is_maximum(
    likelihood: Likelihood, ascent: Ascent, box: Box, tolerance: float = Settings.tolerance
) -> bool:
    """Whether the information is positive definite, and the likelihood falls as it predicts."""
    whitening = ascent.whitening
    if whitening is None or whitening.weak.size or pulled_off_bounds(ascent, box).any():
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
    x, value = ascent.point, ascent.value

    def falls(direction: Vector, reaches: tuple[float, ...] = _REACHES) -> bool:
        return is_parabolic(
            likelihood, x, value, direction, whitening.decrement, box, 2, 0.0, reaches
        )

    if falls(directions[0], _REACHES[:1]):
        return all(map(falls, directions[1:]))
    # At any other distance, the rest of a mixed direction can hide a coordinate that has run off.
    free = np.flatnonzero(whitening.cov_factor.any(axis=1))
    alone = (np.where(np.arange(x.size) == j, 1 / whitening.unit, 0.0) for j in free)
    return all(map(falls, chain(directions, alone)))


def is_vague(likelihood: Likelihood, ascent: Ascent, box: Box) -> bool:
    """Whether a point that passes for a maximum may instead lie on a curved, rising ridge.

    Any straight step leaves such a ridge, and so shows a parabola, but only if the step is short.
    """
    assert ascent.whitening is not None
    x, cov_factor = ascent.point, ascent.whitening.cov_factor
    if not cov_factor.size:
        return False
    log_errors = (np.linalg.norm(cov_factor, axis=1) / box.slopes(x)[0])[box.bounded]
    if not (ascent.whitening.is_ill_conditioned or (log_errors > _VAGUE_LOG_ERROR).any()):
        return False
    losses = (ascent.value - likelihood.value(box.clip(x + t * cov_factor[:, -1])) for t in (1, -1))
    return not all(1 / 4 < loss < 1 for loss in losses)


def is_parabolic(
    likelihood: Likelihood,
    x: Vector,
    value: float,
    direction: Vector,
    decrement: float,
    box: Box,
    sides: int = 1,
    noise: float = 0.0,
    reaches: tuple[float, ...] = _REACHES,
) -> bool:
    """Whether t standard errors along the direction cost t² / 2, both ways, for some small t.

    At least ``sides`` of the two ways must be inside the box.
    """
    for reach in reaches:
        expected = reach**2 / 2
        if reach < _BEYOND_DECREMENT * decrement or expected < 5 * max(rounding(value), noise):
            continue
        points = [p for p in (x + reach * direction, x - reach * direction) if box.contains(p)]
        slack = 1.5 if reach < 1 else 2.5
        ratios = ((value - likelihood.value(point)) / expected for point in points)
        if (
            len(points) >= (sides if reach < 0.1 else 2)
            and all(1 / slack < ratio < slack for ratio in ratios)
            and not _is_quartic(likelihood, x, value, points[0] - x, expected, box)
        ):
            return True
    return False


def _is_quartic(
    likelihood: Likelihood, x: Vector, value: float, step: Vector, loss: float, box: Box
) -> bool:
    """A tangent to a curved ridge falls as t⁴, and so meets any parabola at one distance."""
    if value - likelihood.value(x + step / 2) > loss / _QUARTIC:
        return False
    # Rounding can spoil the shorter step, but not the longer one too.
    return value - likelihood.value(box.clip(x + 2 * step)) > loss * _QUARTIC


def pulled_off_bounds(ascent: Ascent, box: Box) -> Mask:
    """Coordinates on a bound from which the likelihood rises inward."""
    x, (_, score, information) = ascent.point, ascent.expansion
    inward = np.where(x == box.lower, score, -score)
    with np.errstate(invalid="ignore"):
        least = _PULL * np.sqrt(np.abs(information.diagonal())) + _ZERO_SLOPE
        return box.touching(x) & (inward > least)


def noise_at(likelihood: Likelihood, x: Vector, box: Box) -> float:
    """How much the value changes when the point changes in its last digits."""
    value = likelihood.value(x)
    if not np.isfinite(value):
        return np.inf
    ulps = 4 * EPSILON * np.abs(x) * np.sign(irregular(x.size))
    changes = [abs(likelihood.value(box.clip(x + k * ulps)) - value) for k in (1, -1, 2, -2)]
    return max([rounding(value), *(change for change in changes if np.isfinite(change))])
