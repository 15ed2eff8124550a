"""The scale on which a posterior is measured, and the shift and width that it has there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri_exp

from ppmle.arrays import Vector
from ppmle.posterior.impact.marginals import Marginal, standard_error
from ppmle.posterior.sampling.pool import N_BATCHES

NONE, UNKNOWN, SOME, STRONG = IMPACTS = ("none", "unknown", "some", "strong")
# The shift, and the factor in width, from which a prior has some impact and a strong one.
SOME_SHIFT, STRONG_SHIFT = 0.25, 1.0
SOME_WIDTH, STRONG_WIDTH = 1.25, 1.5

ONE_SD = np.array([-1.0, 0.0, 1.0])
# The root continues the scores beyond the points if, within them, it rises at about their rate.
_LEAST_RATE, _MOST_RATE = 0.55, 1.5
_FEWEST_AT_ALL = 4  # Failing that, a tail of so many effective points still gives a rough score.
# With fewer of the neutral posterior's points inside a narrow posterior, its width comes from the
# density over this many standard deviations either side.
_FEWEST_INSIDE, _WINDOW = 60, 0.2

type Root = Callable[[float], float]


class Scale(Protocol):
    """The normal scores of a quantity's values, when the priors say nothing."""

    def score(self, value: float) -> float:
        """NaN if it is not known, and infinite if it is only known to be far out."""

    def errors(self, value: float) -> Vector:
        return np.zeros(N_BATCHES)

    def width(self, quantiles: Vector, scores: Vector) -> float:
        return float(scores[2] - scores[0]) / 2


@dataclass(frozen=True, eq=False)
class NeutralScale(Scale):
    """That of the neutral posterior."""

    marginal: Marginal
    root: Root

    def score(self, value: float) -> float:
        score = float(self.marginal.score(value))
        if self.marginal.knows(value):
            return score
        last = self.marginal.known_scores[score > 0]
        inner, outer = (self.root(float(v)) for v in self.marginal.value_at(np.array([0.0, last])))
        is_alike = last != 0 and _LEAST_RATE < (outer - inner) / last < _MOST_RATE
        if is_alike and np.isfinite(there := self.root(value)):
            return last + (there - outer) * last / (outer - inner)
        if self.marginal.knows(value, _FEWEST_AT_ALL):
            return score
        return float(np.sign(score) * np.inf) if abs(last) > STRONG_SHIFT else np.nan

    def errors(self, value: float) -> Vector:
        marginal = self.marginal
        ends = marginal.value_at(np.array(marginal.known_scores))
        return marginal.errors(value if marginal.knows(value) else float(np.clip(value, *ends)))

    def width(self, quantiles: Vector, scores: Vector) -> float:
        marginal, (low, high) = self.marginal, self.marginal.known_scores
        is_narrow = scores[2] - scores[0] < 2 * _WINDOW and low < scores[1] < high
        if is_narrow and marginal.count_between(quantiles[0], quantiles[2]) < _FEWEST_INSIDE:
            window = marginal.value_at(scores[1] + _WINDOW * ONE_SD)
            return float(_WINDOW * np.ptp(quantiles) / np.ptp(window))
        return super().width(quantiles, scores)


@dataclass(frozen=True, eq=False)
class RootScale(Scale):
    """The signed root as a normal variable, cut off where the quantity's range ``ends``."""

    root: Root
    ends: tuple[float, float] = (-np.inf, np.inf)

    def score(self, value: float) -> float:
        z, (low, high) = self.root(value), self.ends
        sense, z, low, high = (-1, -z, -high, -low) if z > 0 else (1, z, low, high)
        with np.errstate(all="ignore"):
            below = log_ndtr(z) + np.log1p(-np.exp(min(log_ndtr(low) - log_ndtr(z), 0)))
            return float(sense * ndtri_exp(min(below - np.log(ndtr(high) - ndtr(low)), 0)))


class Effect(NamedTuple):
    """What priors did to one quantity. ``width_error`` is that of the width's logarithm."""

    shift: float = np.nan
    width: float = np.nan
    shift_error: float = np.nan
    width_error: float = np.nan

    @property
    def sizes(self) -> Vector:
        """The shift and the log width, in units of what has some impact."""
        with np.errstate(all="ignore"):
            return np.array([self.shift / SOME_SHIFT, np.log(self.width) / np.log(SOME_WIDTH)])

    def impact(self, multiple: float) -> str:
        """Unknown if so many Monte Carlo errors could have caused it, or hidden it."""
        sizes = np.abs(self.sizes)
        margins = multiple * np.array(
            [self.shift_error / SOME_SHIFT, self.width_error / np.log(SOME_WIDTH)]
        )
        is_clear = (sizes > margins) | np.isinf(sizes)
        strong = np.array([STRONG_SHIFT / SOME_SHIFT, np.log(STRONG_WIDTH) / np.log(SOME_WIDTH)])
        if (is_clear & (sizes >= 1)).any():
            return STRONG if (is_clear & (sizes >= strong)).any() else SOME
        return NONE if ((sizes < 1) & (sizes + margins < 2)).all() else UNKNOWN


def effect_on(posterior: Marginal, scale: Scale) -> Effect:
    """A shift is infinite, and a width NaN, where the scale does not reach so far."""
    if not posterior.is_usable:
        return Effect()
    quantiles = posterior.value_at(ONE_SD)
    scores = np.array([scale.score(float(value)) for value in quantiles])
    if not np.isfinite(scores[1]):
        return Effect(shift=scores[1])
    width = scale.width(quantiles, scores) if np.isfinite(scores).all() else np.nan
    slope = width if width > 0 else 1.0
    # Where both come from the same points, much of their errors cancels.
    errors = [scale.errors(v) - slope * posterior.errors(v) for v in map(float, quantiles)]
    width_error = standard_error(errors[2] - errors[0]) / (2 * slope)
    if width < 1 / STRONG_WIDTH:
        # Few points lie within it, but the error of the width itself shows it to be narrow.
        width_error *= slope * np.log(slope) / (slope - 1)
    return Effect(scores[1], width if width > 0 else np.nan, standard_error(errors[1]), width_error)
