"""The distribution of each element of a discrete variable."""

from typing import NamedTuple

import numpy as np

from ppmle.arrays import Matrix, Vector


class Outcomes(NamedTuple):
    """A column for each element: its values in rising order, and their probabilities."""

    values: Matrix
    probabilities: Matrix
    # Whether those are all its values. A count has only those that matter.
    is_complete: bool

    @property
    def mode(self) -> Vector:
        return self._at(self.probabilities.argmax(axis=0))

    @property
    def mean(self) -> Vector:
        return (self.values * self.probabilities).sum(axis=0)

    def quantile(self, level: float) -> Vector:
        """The least value whose distribution function reaches the level."""
        return self._at((self.probabilities.cumsum(axis=0) >= level).argmax(axis=0))

    def probability_of(self, value: Vector | float) -> Vector:
        return (self.probabilities * (self.values == value)).sum(axis=0)

    def _at(self, rows: np.ndarray) -> Vector:
        found = np.take_along_axis(self.values, rows[None], axis=0)[0]
        return np.where(np.isnan(self.probabilities).any(axis=0), np.nan, found)
