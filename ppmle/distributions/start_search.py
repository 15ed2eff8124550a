"""A start for parameters whose meaning is unknown, by trying what they commonly mean."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from math import prod

import numpy as np

from ppmle.distributions.starting_values import Moments, Start

# A grid of up to this many points is tried whole. Of a larger one, random batches are tried, and
# the best few are improved by some sweeps of coordinate ascent.
_MOST_TRIALS = 3000
_BATCH, _ASCENTS, _SWEEPS = 400, 10, 3


def likeliest_start(
    loglik: Callable[..., float],
    names: Sequence[str],
    moments: Moments,
    choices: Mapping[str, Sequence[float]],
) -> Start:
    """The likeliest of many points. ``choices`` replaces the trial values for some parameters."""
    options = [list(choices.get(name, trial_values(moments))) for name in names]

    @cache
    def objective(point: tuple[float, ...]) -> float:
        with np.errstate(all="ignore"):
            value = loglik(*point)
        return value if np.isfinite(value) else -np.inf

    def coordinate_ascent(best: tuple[float, ...]) -> tuple[float, ...]:
        for j in list(range(len(names))) * _SWEEPS:
            best = max([best, *((*best[:j], v, *best[j + 1 :]) for v in options[j])], key=objective)
        return best

    if prod(map(len, options)) <= _MOST_TRIALS:
        best = max(product(*options), key=objective)
        return dict(zip(names, best, strict=True))
    rng = np.random.default_rng(0)
    tried: list[tuple[float, ...]] = []
    while len(tried) < _MOST_TRIALS and sum(objective(p) > -np.inf for p in tried) < _ASCENTS:
        tried += zip(*(rng.choice(o, _BATCH) for o in options), strict=True)
    best = max(map(coordinate_ascent, sorted(tried, key=objective)[-_ASCENTS:]), key=objective)
    return dict(zip(names, best, strict=True))


def trial_values(m: Moments) -> list[float]:
    """Shapes, locations, scales, rates and the ends of a support."""
    shapes = [1.0, 0.3, 3.0]
    locations = [m.median, m.logs.mean, m.low - m.half_iqr / 2, m.high + m.half_iqr / 2]
    scales = [m.half_iqr, m.sd, m.sd**2, m.logs.sd, 0.9 * m.positive.low]
    rates = [1 / m.sd, m.sd**-2]
    return list(dict.fromkeys([*shapes, *locations, *scales, *rates]))
