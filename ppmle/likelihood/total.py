"""The sum of several likelihoods of the same point."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from ppmle.arrays import Array, Mask, Matrix, Vector
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood


class Sum(Likelihood):
    """Summands are added in a fixed order, so the sum does not depend on where they lie."""

    @abstractmethod
    def _map[T](
        self, function: Callable[[Likelihood], T], which: Sequence[int] | None = None
    ) -> list[T]:
        """The function of each summand, or of those at these positions."""

    def value(self, x: Vector) -> float:
        return _added_values(self._map(lambda part: part.value(x)))

    def score(self, x: Vector) -> Vector:
        return _added(self._map(lambda part: part.score(x)))

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        values, scores, informations = zip(*self._map(lambda p: p.expand(x, basis)), strict=True)
        return Expansion(_added_values(values), _added(scores), _added(informations))

    def curvature(self, x: Vector) -> Matrix | None:
        """A summand that offers none adds its information."""
        own = self._map(lambda part: part.curvature(x))
        lacking = [k for k, matrix in enumerate(own) if matrix is None]
        if len(lacking) == len(own):
            return None
        exact = iter(self._map(lambda part: part.expand(x).information, lacking) if lacking else ())
        return _added([next(exact) if matrix is None else matrix for matrix in own])

    @cached_property
    def derivatives(self) -> tuple[Derivatives, ...]:
        found = self._map(lambda part: part.derivatives)
        return tuple(dict.fromkeys(way for ways in found for way in ways))

    @property
    def is_probability(self) -> bool:
        return all(self._map(lambda part: part.is_probability))

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return any(self._map(lambda part: part.may_have_several_maxima(x, unbounded)))


class Total(Sum):
    """A sum in memory. Its rows are those of its parts, one part after another.

    It can be ``weighted`` only if it is told the ``lengths``, the number of rows in each part.
    """

    def __init__(self, parts: Sequence[Likelihood], lengths: Sequence[int] = ()) -> None:
        self.parts, self.size, self._lengths = tuple(parts), parts[0].size, lengths

    def _map[T](
        self, function: Callable[[Likelihood], T], which: Sequence[int] | None = None
    ) -> list[T]:
        return list(map(function, self.parts if which is None else (self.parts[k] for k in which)))

    def pointwise(self, x: Vector) -> Vector:
        return np.concatenate([part.pointwise(x) for part in self.parts])

    def scores(self, x: Vector) -> Matrix:
        blocks = [part.scores(x) for part in self.parts]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def weighted(self, weights: Vector | None) -> Self:
        if not self._lengths:
            self._refuse_rows()
        cuts = np.cumsum(self._lengths[:-1], dtype=int)
        shares = [None] * len(self.parts) if weights is None else np.split(weights, cuts)
        changed = copy.copy(self)
        changed.parts = tuple(p.weighted(own) for p, own in zip(self.parts, shares, strict=True))
        changed.weights = weights
        return changed


def _added_values(values: Sequence[float]) -> float:
    total = sum(map(float, values))
    return -np.inf if np.isnan(total) else total


def _added(arrays: Sequence[Array]) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    with np.errstate(invalid="ignore", over="ignore"):
        return sum(arrays[1:], arrays[0])
