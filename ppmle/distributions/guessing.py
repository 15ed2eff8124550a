"""A start for parameters whose meaning is unknown, by trying what they commonly mean."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import product
from math import prod

import numpy as np

from ppmle.distributions.moments import Moments, Start

_MOST_TRIALS = 3000
_RANDOM_TRIALS, _CLIMBS, _SWEEPS = 400, 10, 3


def best_guess(
    loglik: Callable[..., float],
    names: Sequence[str],
    moments: Moments,
    choices: Mapping[str, Sequence[float]],
) -> Start:
    """The likeliest of many points. ``choices`` replaces the guesses for some parameters."""
    options = [list(choices.get(name, guesses(moments))) for name in names]

    def uncached(point: tuple[float, ...]) -> float:
        with np.errstate(all="ignore"):
            value = loglik(*point)
        return value if np.isfinite(value) else -np.inf

    height: Callable[[tuple[float, ...]], float] = cache(uncached)

    def climbed(best: tuple[float, ...]) -> tuple[float, ...]:
        for j in list(range(len(names))) * _SWEEPS:
            best = max([best, *((*best[:j], v, *best[j + 1 :]) for v in options[j])], key=height)
        return best

    if prod(map(len, options)) <= _MOST_TRIALS:
        best = max(product(*options), key=height)
        return dict(zip(names, best, strict=True))
    rng = np.random.default_rng(0)
    tried: list[tuple[float, ...]] = []
    while len(tried) < _MOST_TRIALS and sum(height(p) > -np.inf for p in tried) < _CLIMBS:
        tried += zip(*(rng.choice(o, _RANDOM_TRIALS) for o in options), strict=True)
    best = max(map(climbed, sorted(tried, key=height)[-_CLIMBS:]), key=height)
    return dict(zip(names, best, strict=True))


def guesses(m: Moments) -> list[float]:
    """Shapes, locations, scales, rates and the ends of a support."""
    shapes = [1.0, 0.3, 3.0]
    locations = [m.median, m.logs.mean, m.low - m.half_iqr / 2, m.high + m.half_iqr / 2]
    scales = [m.half_iqr, m.sd, m.sd**2, m.logs.sd, 0.9 * m.positive.low]
    rates = [1 / m.sd, m.sd**-2]
    return list(dict.fromkeys([*shapes, *locations, *scales, *rates]))
