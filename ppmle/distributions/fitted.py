"""A fitted distribution's density, distribution function and quantiles, as numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from ppmle.arrays import Array, Vector
from ppmle.distributions.family import Family
from ppmle.distributions.sample import Sample
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rewrites.stabilise import stabilise

type Function = Callable[[Vector], Vector]

# A quantile is bracketed among this many distances past each end of the data, each twice the last.
_DOUBLINGS = 60
_BISECTIONS = 50  # So many halvings then narrow the bracket to rounding error.


@dataclass(frozen=True, eq=False)
class FittedDistribution:
    """A family at its fitted ``arguments``, within the sample's widest truncation.

    What is unknown is NaN.
    """

    family: Family
    sample: Sample
    fit: Fit
    arguments: Mapping[str, Array]
    # Whether some argument, such as a binomial's n, differs from row to row.
    varies_by_row: bool

    @property
    def is_discrete(self) -> bool:
        return self.family.support.is_discrete

    def pdf(self, x: Vector) -> Vector:
        low, high = self._cdf_at_truncation
        inside = (self.sample.floor.min() <= x) & (x <= self.sample.ceiling.max())
        return np.where(inside, self._untruncated_pdf(x), 0) / (high - low)

    def cdf(self, x: Vector) -> Vector:
        low, high = self._cdf_at_truncation
        return np.clip((self._untruncated_cdf(x) - low) / (high - low), 0, 1)

    def quantile(self, p: Vector) -> Vector:
        """By bisection, since few families have a quantile function."""
        values = self.sample.values
        reach = (np.ptp(values) or 1.0) * 2.0 ** np.arange(-_DOUBLINGS // 2, _DOUBLINGS // 2)
        grid = np.r_[values.min() - reach[::-1], values.max() + reach]
        if np.isnan(cdf := self.cdf(grid)).all():
            return np.full(p.shape, np.nan)
        cell = np.searchsorted(np.fmax.accumulate(np.nan_to_num(cdf)), p).clip(1, grid.size - 1)
        low, high = grid[cell - 1], grid[cell]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_reached = self.cdf(middle) >= p
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        return np.round(high) if self.is_discrete else high

    @cached_property
    def _cdf_at_truncation(self) -> tuple[float, float]:
        ends = np.array([self.sample.floor.min() - self.is_discrete, self.sample.ceiling.max()])
        is_finite = np.isfinite(ends)
        found = self._untruncated_cdf(np.where(is_finite, ends, self.sample.values[0]))
        low, high = np.where(is_finite, found, [0.0, 1.0])
        return low, high

    @cached_property
    def _untruncated_pdf(self) -> Function:
        return self._exponential_of(self.family.logp)

    @cached_property
    def _untruncated_cdf(self) -> Function:
        return self._exponential_of(self.family.logcdf)

    def _exponential_of(self, logarithm: Callable[..., Variable]) -> Function:
        if self.varies_by_row or self.family.is_total:
            return _unknown
        symbol = pt.vector(dtype="int64" if self.is_discrete else "float64")
        try:
            program = Program([symbol], stabilise([logarithm(symbol, self.arguments)])).bind({})
        except ModelError:
            return _unknown

        def function(x: Vector) -> Vector:
            with np.errstate(all="ignore"):
                return np.exp(program(np.floor(x).astype(int) if self.is_discrete else x)[0])

        return function


def _unknown(x: Vector) -> Vector:
    return np.full(x.shape, np.nan)
