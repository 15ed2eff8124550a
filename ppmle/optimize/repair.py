"""Moves a start at which the likelihood or its derivatives are not finite."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from ppmle.arrays import Vector, replaced
from ppmle.errors import ModelError
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box, jitters
from ppmle.optimize.local.quadratic import is_finite

_SCANNED_UP_TO = 40
# A coordinate's units are unknown, so it is tried at every size: moved by the first, set to the
# second, or, if it has a bound, moved by the third on its log scale.
_OFFSETS = [sign * 10.0**k for k in range(-2, 13) for sign in (1, -1)]
_SMALL_VALUES = [sign * 10.0**-k for k in range(3, 13) for sign in (1, -1)]
_LOG_OFFSETS = [
    sign * step for step in (0.1, 0.5, 1, 2, 3, 5, 8, 12, 17, 23, 30) for sign in (1, -1)
]
# Relative sizes of random moves: off a special point, out of a pocket, and off a singularity.
_NUDGE, _LEAPS, _SIDESTEPS = 1e-2, (0.1, 1.0, 3.0, 10.0) * 10, (1e-3, 1e-2, 0.1, 1.0) * 3


def off_singularity(likelihood: Likelihood, x: Vector, box: Box) -> Vector:
    """The point, or one beside it if it is a special case with no usable derivatives."""
    nearby = jitters(x, box, _SIDESTEPS)
    return next((y for y in nearby if is_finite(likelihood.expand(y), box.free)), x)


def repaired(
    likelihood: Likelihood, x: Vector, box: Box, n_impossible: Callable[[Vector], int] | None = None
) -> Vector | None:
    """The point if the likelihood is finite there, or else another in the box at which it is.

    ``n_impossible`` counts the rows whose likelihood is not finite, which shows the way.
    """
    count, rng = n_impossible or partial(_n_impossible, likelihood), np.random.default_rng(0)

    def rank(point: Vector) -> tuple[int, float]:
        value = likelihood.value(point)
        return (0, -value) if np.isfinite(value) else (max(count(point), 1), np.inf)

    if np.isfinite(likelihood.value(x)):
        return x
    if not box.free.any():
        return None
    nearby = list(jitters(x, box, (_NUDGE,) * 2, rng))
    best = min([x, *nearby, box.centre, *jitters(box.centre, box, (_NUDGE,), rng)], key=rank)
    for _ in range(3):
        if box.free.sum() <= _SCANNED_UP_TO:
            for _ in range(box.free.sum()):
                if rank(best)[0] == 0:
                    return best
                best, before = min([best, *_scans(best, box)], key=rank), best
                if best is before:
                    break
        if rank(best)[0] > 0:
            best = min([*jitters(best, box, _LEAPS, rng), best], key=rank)
    return best if rank(best)[0] == 0 else None


def _scans(x: Vector, box: Box) -> Iterator[Vector]:
    """The point with one coordinate moved, by amounts of every size."""
    u = box.unconstrain(x)
    for j in np.flatnonzero(box.free):
        targets = u[j] + np.array(_LOG_OFFSETS if box.bounded[j] else _OFFSETS)
        for target in [*targets, 0.0, *([] if box.bounded[j] else _SMALL_VALUES)]:
            yield box.constrain(replaced(u, j, target))


def _n_impossible(likelihood: Likelihood, x: Vector) -> int:
    with suppress(ModelError):
        return int((~np.isfinite(likelihood.pointwise(x))).sum())
    return 1
