"""The sum of several likelihoods of the same point."""

from collections.abc import Sequence

import numpy as np

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood


class Total(Likelihood):
    """Its rows are those of its parts, one part after another."""

    def __init__(self, parts: Sequence[Likelihood]) -> None:
        self.parts = tuple(parts)
        self.size = parts[0].size

    def value(self, x: Vector) -> float:
        total = sum(part.value(x) for part in self.parts)
        return -np.inf if np.isnan(total) else total

    def score(self, x: Vector) -> Vector:
        return np.sum([part.score(x) for part in self.parts], axis=0)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        total = self.parts[0].expand(x, basis)
        with np.errstate(invalid="ignore"):
            for part in self.parts[1:]:
                more = part.expand(x, basis)
                total = Expansion(*(a + b for a, b in zip(total, more, strict=True)))  # type: ignore[operator]
        return total

    def curvature(self, x: Vector) -> Matrix | None:
        own = [part.curvature(x) for part in self.parts]
        if all(matrix is None for matrix in own):
            return None
        pairs = zip(own, self.parts, strict=True)
        return np.sum([p.expand(x).information if m is None else m for m, p in pairs], axis=0)

    def pointwise(self, x: Vector) -> Vector:
        return np.concatenate([part.pointwise(x) for part in self.parts])

    def scores(self, x: Vector) -> Matrix:
        blocks = [part.scores(x) for part in self.parts]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return tuple(dict.fromkeys(way for part in self.parts for way in part.derivatives))

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return any(part.may_have_several_maxima(x, unbounded) for part in self.parts)
