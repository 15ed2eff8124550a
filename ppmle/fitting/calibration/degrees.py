"""The degrees of freedom of an estimated covariance, for one contrast and for several at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ppmle.arrays import Array, Matrix, Vector

# Given directions as columns, the slopes along them of each contrast.
type Slopes = Callable[[Matrix], Matrix]


class Degrees(Protocol):
    def each(self, slopes: Slopes) -> Vector | float:
        """Those of each contrast's t statistic."""

    def joint(self, slopes: Slopes, count: int) -> tuple[float, float]:
        """What turns the Wald statistic of so many contrasts into an F, and its denominator's."""


@dataclass(frozen=True)
class Constant(Degrees):
    """The same for every contrast, as a residual variance's are."""

    df: float

    def each(self, slopes: Slopes) -> float:
        return self.df

    def joint(self, slopes: Slopes, count: int) -> tuple[float, float]:
        return 1 / count, self.df


INFINITE = Constant(np.inf)


@dataclass(frozen=True, eq=False)
class Satterthwaite(Degrees):
    """Those of the chi-square that varies as much as a contrast's estimated variance does.

    Attributes:
        of_mean: The factor of the covariance of the mean's coordinates.
        of_spread: That of the variance parameters, whose own variance is taken as known.
        changes: For each column of ``of_spread``, the derivative along it of the mean's covariance,
            in the basis ``of_mean``.
    """

    of_mean: Matrix
    of_spread: Matrix
    changes: Array

    def each(self, slopes: Slopes) -> Vector:
        return self._of_rows(*map(slopes, (self.of_mean, self.of_spread)))

    def joint(self, slopes: Slopes, count: int) -> tuple[float, float]:
        """The F with the mean of the independent contrasts' squares (Fai and Cornelius 1996)."""
        parts = slopes(self.of_mean), slopes(self.of_spread)
        axes = np.linalg.svd(np.hstack(parts), full_matrices=False)[0][:, :count]
        df = self._of_rows(*(axes.T @ part for part in parts))
        if count == 1 or np.allclose(df, df[0]):
            return 1 / count, float(df[0])
        # With 2 or fewer, a squared t has no mean.
        return 1 / count, 2.0 if (df <= 2).any() else float(2 + count / (1 / (df - 2)).sum())

    def _of_rows(self, by_mean: Matrix, by_spread: Matrix) -> Vector:
        variance = (by_mean**2).sum(axis=1) + (by_spread**2).sum(axis=1)
        spread = sum(((by_mean @ change) * by_mean).sum(axis=1) ** 2 for change in self.changes)
        with np.errstate(all="ignore"):
            return np.where(spread == 0, np.inf, 2 * variance**2 / spread)
