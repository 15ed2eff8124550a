"""One quantity's distribution from weighted points: its quantiles and its normal scores.

A value's normal score is Φ⁻¹ of the probability below it. No increasing transformation of the
quantity changes it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.posterior.sampling.pool import N_BATCHES

_FEWEST_IN_TAIL = 20  # A tail's probability is known if it rests on so many effective points.


@dataclass(frozen=True, eq=False)
class Column:
    """A quantity's values at some points, in order, with the batch that each point is in.

    Whole numbers are spread over the unit around them, so that no two points tie.
    """

    values: Vector
    order: Indices
    batches: Indices
    is_whole: bool

    @classmethod
    def of(cls, values: Vector, batches: Indices) -> "Column":
        known = np.flatnonzero(~np.isnan(values))
        some = values[known[:: max(known.size // 64, 1)]]
        if is_whole := bool((some == np.round(some)).all() and np.abs(some).max(initial=0) < 2**40):
            values = values + np.random.default_rng(0).uniform(-0.5, 0.5, values.size)
        order = known[np.argsort(values[known])]
        return cls(values[order], order, batches[order], is_whole)

    @classmethod
    def of_draws(cls, values: Vector) -> "Column":
        """Runs of a chain are its batches, which allows for autocorrelation."""
        return cls.of(values, np.arange(values.size) * N_BATCHES // values.size)

    def weighted(self, weights: Vector | None = None) -> "Marginal":
        own = np.ones(self.order.size) if weights is None else weights[self.order]
        kept = own > 0
        return Marginal(self.values[kept], own[kept] / own.sum(), self.batches[kept], self.is_whole)


@dataclass(frozen=True, eq=False)
class Marginal:
    """The values are in order, and the weights sum to 1."""

    values: Vector
    weights: Vector
    batches: Indices
    is_whole: bool

    @property
    def is_usable(self) -> bool:
        """Whether it has any spread that a few points can show."""
        return self.values.size > 1 and self.values[0] < self.values[-1]

    @cached_property
    def _scores(self) -> Vector:
        """Each is found from the nearer end, where its digits are."""
        halves = self.weights / 2
        below = np.cumsum(self.weights) - halves
        above = np.cumsum(self.weights[::-1])[::-1] - halves
        return np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))

    def value_at(self, scores: Vector | float) -> Vector:
        with np.errstate(invalid="ignore"):
            return np.asarray(np.interp(scores, self._scores, self.values))

    def reported(self, scores: Vector) -> Vector:
        """The quantiles at these normal scores, as the quantity's own values."""
        return np.round(self.value_at(scores)) if self.is_whole else self.value_at(scores)

    def score(self, values: Vector | float) -> Vector:
        return np.asarray(np.interp(values, self.values, self._scores, -np.inf, np.inf))

    def above(self, value: float) -> float:
        """The probability of a greater value."""
        edge = np.floor(value) + 0.5 if self.is_whole else value
        return float(ndtr(-self.score(edge)))

    @cached_property
    def known_scores(self) -> tuple[float, float]:
        """The range of scores about the centre in which every tail has enough points."""
        middle, ends = int(np.searchsorted(self._scores, 0.0)), []
        for side in (slice(None, middle), slice(None, middle - 1 if middle else None, -1)):
            weights, scores = self.weights[side], self._scores[side]
            with np.errstate(all="ignore"):
                counts = np.cumsum(weights) ** 2 / np.cumsum(weights**2)
            first = np.flatnonzero(~(counts >= _FEWEST_IN_TAIL)).max(initial=-1) + 1
            ends.append(float(scores[first]) if first < scores.size else 0.0)
        return ends[0], ends[1]

    def knows(self, value: float, fewest: int = _FEWEST_IN_TAIL) -> bool:
        """Whether the tail beyond this value has enough points."""
        tail = self.weights[self._tail(value)]
        return tail.size > 0 and self.count(tail) >= fewest

    def count_between(self, lower: float, upper: float) -> float:
        return self.count(self.weights[slice(*np.searchsorted(self.values, [lower, upper]))])

    @staticmethod
    def count(weights: Vector) -> float:
        scaled = weights / weights.max(initial=np.finfo(float).tiny)
        return float(scaled.sum() ** 2 / max((scaled**2).sum(), 1.0))

    def errors(self, value: float) -> Vector:
        """Each batch's part of the Monte Carlo error of this value's score."""
        tail, score = self._tail(value), float(self.score(value))
        within = np.bincount(self.batches[tail], self.weights[tail], N_BATCHES)
        excess = within - within.sum() * np.bincount(self.batches, self.weights, N_BATCHES)
        with np.errstate(all="ignore"):
            return -np.sign(score) * excess * np.sqrt(2 * np.pi) * np.exp(score**2 / 2)

    def _tail(self, value: float) -> slice:
        cut = int(np.searchsorted(self.values, value))
        return slice(cut, None) if self.score(value) > 0 else slice(None, cut)


def standard_error(errors: Vector | Matrix) -> float:
    """From the batches' parts."""
    return float(np.sqrt(np.sum(errors**2) * N_BATCHES / (N_BATCHES - 1)))
