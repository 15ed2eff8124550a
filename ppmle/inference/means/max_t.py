"""The distribution of the largest of several correlated t statistics, in absolute value.

It is a radius, whose square is an F, times a factor that depends only on a direction. The radius
is integrated exactly and the direction by quasi-random points, so that far tails keep their digits.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats
from scipy.special import ndtri

from ppmle.arguments import critical_t
from ppmle.arrays import Matrix, Vector

_SOBOL_POWER = 16  # The base-2 logarithm of the number of directions.
_BLOCK = 2**10  # So many directions are multiplied at a time.
_BINS = 400  # Directions whose factors share one of this many bins count at their mean.
_DEPENDENT = 1e-7  # A singular value of the correlations' factor below this share is rounding.
_LEAST_PROBABILITY = 1e-12  # A Sobol point of 0 would have no normal quantile.


@dataclass(frozen=True, eq=False)
class MaxT:
    """``factors`` are the largest statistic at a radius of 1, with their ``shares``."""

    count: int
    rank: int
    factors: Vector
    shares: Vector

    @classmethod
    def of(cls, cov_factor: Matrix) -> Self:
        """For estimates with this factor of their covariance. Those with no error do not count."""
        se = np.linalg.norm(cov_factor, axis=1)
        if not (is_usable := np.isfinite(se) & (se > 0)).any():
            return cls(1, 1, np.ones(1), np.ones(1))
        left, sizes, _ = np.linalg.svd((cov_factor / se[:, None])[is_usable], full_matrices=False)
        axes = (left * sizes)[:, sizes > _DEPENDENT * sizes[0]]
        points = stats.qmc.Sobol(axes.shape[1], seed=0).random_base2(_SOBOL_POWER)
        normal = ndtri(points.clip(_LEAST_PROBABILITY))
        blocks = normal.reshape(-1, _BLOCK, axes.shape[1])
        largest = np.concatenate([np.abs(block @ axes.T).max(axis=1) for block in blocks])
        largest /= np.linalg.norm(normal, axis=1)
        bins = np.unique(np.round(largest * _BINS), return_inverse=True)[1]
        counts = np.bincount(bins)
        count, rank = axes.shape
        return cls(count, rank, np.bincount(bins, largest) / counts, counts / counts.sum())

    def sf(self, t: Vector, df: Vector) -> Vector:
        """The probability that any statistic is as far from zero as each of these."""
        squares, df = (t[..., None] / self.factors) ** 2, np.asarray(df, dtype=float)
        if np.isinf(df).all():
            found = stats.chi2.sf(squares, self.rank) @ self.shares
        else:
            found = stats.f.sf(squares / self.rank, self.rank, _finite(df)[..., None]) @ self.shares
        # Far out, few directions count, and these bounds are closer than their estimate.
        alone = 2 * stats.t.sf(np.abs(t), df)
        return np.clip(found, alone, np.minimum(self.count * alone, 1))

    def critical(self, ci_prob: float, df: Vector) -> Vector:
        """The value that none exceeds, with this probability."""
        from scipy.optimize.elementwise import find_root

        distinct, which = np.unique(df, return_inverse=True)
        bonferroni = 1 - (1 - ci_prob) / self.count
        ends = critical_t(ci_prob, distinct) / 2, 2 * critical_t(bonferroni, distinct)
        found = find_root(lambda t, own: self.sf(t, own) - (1 - ci_prob), ends, args=(distinct,))
        return found.x[which]


def _finite(df: Vector) -> Vector:
    """SciPy's F takes no infinite denominator, and this one is as good to nine digits."""
    return np.minimum(df, 1e12)
