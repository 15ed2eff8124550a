"""Takes a search back to where its values were more than rounding error.

A density written as a difference of huge terms can seem to rise past its own supremum.
"""

from collections.abc import Iterator

import numpy as np

from ppmle.arrays import Vector, irregular
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import Box
from ppmle.optimize.local.certificate import noise_at
from ppmle.optimize.local.quadratic import made_positive, newton_step
from ppmle.optimize.local.search import Ascent
from ppmle.tolerances import (
    SEARCH_ERROR_LOGLIK,
    TIED_LOGLIK,
)

# In standard errors: so short that curvature costs less than the rounding error that matters.
_STEP = 3e-4


def before_the_noise(likelihood: Likelihood, ascent: Ascent, box: Box) -> Ascent | None:
    """The climb up to its last point that can be believed, if that is not its end."""
    measure = (
        noise_at if noise_at(likelihood, ascent.point, box) >= SEARCH_ERROR_LOGLIK else _unexplained
    )
    if (final := measure(likelihood, ascent.point, box)) < SEARCH_ERROR_LOGLIK:
        return None
    for path in _shorter_paths(likelihood, ascent, box):
        if measure(likelihood, x := path[-1][0], box) < min(final / 100, SEARCH_ERROR_LOGLIK):
            return Ascent(x, likelihood.expand(x), None, path)
    return None


def has_settled(ascent: Ascent, box: Box) -> bool:
    """Whether a Newton step promises next to nothing."""
    free, (_, score, information) = box.off_bounds(ascent.point), ascent.expansion
    curvature = made_positive(np.nan_to_num(information[np.ix_(free, free)]))[0]
    step = newton_step(score[free], curvature)
    return step is not None and bool(step @ score[free] < 10 * TIED_LOGLIK)


def _shorter_paths(
    likelihood: Likelihood, ascent: Ascent, box: Box
) -> Iterator[list[tuple[Vector, float]]]:
    """The path less ever more steps; then, if it began too far out, points nearer the centre."""
    for end in range(len(ascent.path), 0, -1):
        yield ascent.path[:end]
    u = box.unconstrain(box.interior(ascent.point))
    for share in (0.75, 0.5, 0.25):
        x = box.constrain(np.where(box.bounded, share * u, u))
        if (value := likelihood.value(x)) > ascent.value - 1:
            yield [(x, value)]


def _unexplained(likelihood: Likelihood, x: Vector, box: Box) -> float:
    """The part of a small change in the value that the slopes at its two ends cannot explain.

    In (α + y) - 1, a tiny α is rounded to a staircase, which its own last digits never climb.
    """
    value, score, information = likelihood.expand(x)
    se = np.abs(information.diagonal()) ** -0.5
    size = np.fmin(se, np.where(box.bounded, box.slopes(x)[0], np.abs(x)))
    there = x + np.where(box.free, _STEP * size * irregular(x.size), 0.0)
    moved = there != x
    first, second = ((there - x)[moved] @ s[moved] for s in (score, likelihood.score(there)))
    excess = abs(likelihood.value(there) - value - (first + second) / 2) - abs(first - second)
    return float(excess) if 0 < excess < np.inf else 0.0
