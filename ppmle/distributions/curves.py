"""A fitted distribution's density, distribution function and quantiles, as numbers."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppmle.arrays import Vector
from ppmle.distributions.density import PlainDistribution
from ppmle.distributions.distribution import Fitted
from ppmle.distributions.sample import Sample
from ppmle.errors import ModelError
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rewrites.stabilise import stabilise

type Function = Callable[[Vector], Vector]

_DOUBLINGS, _HALVINGS = 60, 50


class Curves:
    """Those of the distribution within the widest truncation. What is unknown is NaN."""

    def __init__(self, fitted: Fitted, sample: Sample) -> None:
        self._family, self._arguments, self._sample = fitted.family, fitted.arguments, sample
        self._floor, self._ceiling = sample.floor.min(), sample.ceiling.max()
        self.is_discrete = self._family.support.is_discrete
        own = self._family.distribution
        # Arguments that differ by row, or a likelihood in one total, leave no single curve.
        has_none = fitted.varies or (isinstance(own, PlainDistribution) and own.is_total)
        self._density = _unknown if has_none else self._graph(self._family.log_density)
        self._below = _unknown if has_none else self._graph(self._family.log_below)

    def density(self, x: Vector) -> Vector:
        low, high = self._window
        inside = (self._floor <= x) & (x <= self._ceiling)
        return np.where(inside, self._density(x), 0) / (high - low)

    def below(self, x: Vector) -> Vector:
        low, high = self._window
        return np.clip((self._below(x) - low) / (high - low), 0, 1)

    def quantile(self, p: Vector) -> Vector:
        """By bisection, since few families have a quantile function."""
        values = self._sample.values
        reach = (np.ptp(values) or 1.0) * 2.0 ** np.arange(-_DOUBLINGS // 2, _DOUBLINGS // 2)
        grid = np.r_[values.min() - reach[::-1], values.max() + reach]
        if np.isnan(heights := self.below(grid)).all():
            return np.full(p.shape, np.nan)
        cell = np.searchsorted(np.fmax.accumulate(np.nan_to_num(heights)), p).clip(1, grid.size - 1)
        low, high = grid[cell - 1], grid[cell]
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            is_reached = self.below(middle) >= p
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        return np.round(high) if self.is_discrete else high

    @cached_property
    def _window(self) -> tuple[float, float]:
        ends = np.array([self._floor - self.is_discrete, self._ceiling])
        is_finite = np.isfinite(ends)
        found = self._below(np.where(is_finite, ends, self._sample.values[0]))
        low, high = np.where(is_finite, found, [0.0, 1.0])
        return low, high

    def _graph(self, logarithm: Callable[..., Variable]) -> Function:
        symbol = pt.vector(dtype="int64" if self.is_discrete else "float64")
        try:
            program = Program([symbol], stabilise([logarithm(symbol, self._arguments)])).bind({})
        except ModelError:
            return _unknown

        def function(x: Vector) -> Vector:
            with np.errstate(all="ignore"):
                return np.exp(program(np.floor(x).astype(int) if self.is_discrete else x)[0])

        return function


def _unknown(x: Vector) -> Vector:
    return np.full(x.shape, np.nan)
