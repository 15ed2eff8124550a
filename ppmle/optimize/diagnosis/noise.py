"""Takes a search back to where its values were more than rounding error.

A density written as a difference of huge terms can seem to rise past its own supremum.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ppmle.arrays import Vector, irregular
from ppmle.likelihood.protocol import Likelihood
from ppmle.optimize.box import ROOM, Box
from ppmle.optimize.local.quadratic import conditional_errors, made_positive, newton_step, submatrix
from ppmle.optimize.local.search import Ascent, noise_at
from ppmle.tolerances import SEARCH_ERROR_LOGLIK, TIED_LOGLIK

# In standard errors: so short that curvature costs less than the rounding error that matters.
_STEP = 3e-4


def before_the_noise(ascent: Ascent) -> Ascent | None:
    """The climb up to its last point that can be believed, if that is not its end."""
    is_noisy = ascent.noise(ascent.point) >= SEARCH_ERROR_LOGLIK
    measure = partial(noise_at if is_noisy else _unexplained, ascent.likelihood, box=ascent.box)
    if (final := measure(ascent.point)) < SEARCH_ERROR_LOGLIK:
        return None
    for path in _shorter_paths(ascent):
        if measure(x := path[-1][0]) < min(final / 100, SEARCH_ERROR_LOGLIK):
            return replace(ascent.moved_to(x), path=path, ran_out=False)
    return None


def has_settled(ascent: Ascent) -> bool:
    """Whether a Newton step promises next to nothing."""
    free, (_, score, information) = ascent.box.off_bounds(ascent.point), ascent.expansion
    curvature = made_positive(np.nan_to_num(submatrix(information, free)))[0]
    step = newton_step(score[free], curvature)
    return step is not None and bool(step @ score[free] < 10 * TIED_LOGLIK)


def _shorter_paths(ascent: Ascent) -> Iterator[list[tuple[Vector, float]]]:
    """The path less ever more steps; then, if it began too far out, points nearer the centre."""
    for end in range(len(ascent.path), 0, -1):
        yield ascent.path[:end]
    box, u = ascent.box, ascent.box.unconstrain_inside(ascent.point, ROOM)
    for share in (0.75, 0.5, 0.25):
        x = box.constrain(np.where(box.bounded, share * u, u))
        if (value := ascent.likelihood.value(x)) > ascent.value - 1:
            yield [(x, value)]


def _unexplained(likelihood: Likelihood, x: Vector, box: Box) -> float:
    """The part of a small change in the value that the slopes at its two ends cannot explain.

    In (α + y) - 1, a tiny α is rounded to a staircase, which its own last digits never climb.
    """
    value, score, _ = here = likelihood.expand(x)
    size = np.fmin(conditional_errors(here), box.scale(x))
    there = x + np.where(box.free, _STEP * size * irregular(x.size), 0.0)
    moved = there != x
    first, second = ((there - x)[moved] @ s[moved] for s in (score, likelihood.score(there)))
    excess = abs(likelihood.value(there) - value - (first + second) / 2) - abs(first - second)
    return float(excess) if 0 < excess < np.inf else 0.0
