"""Finds the columns of a design that are one predictor times another that has no column.

With ``t`` and ``t:x`` but no ``x``, the second must change with the first, by an unknown amount.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import gammaln

from ppmle.arrays import Indices, Mask, Matrix, Vector

# The chance of taking any pair of unrelated columns, among all of a design's, for such a product.
_FALSE_ALARMS = 0.05
# Enough rows to show that a ratio repeats its values.
_SAMPLED_ROWS = 1000
# Relative: values this near are the same, even in single precision.
_ROUNDING = 1e-6
# A column with no more values than this may be a factor's code.
_FEW_VALUES = 3


class HiddenProducts:
    """Only the ``candidates`` among the columns can be such products."""

    def __init__(self, values: Matrix, candidates: Sequence[int]) -> None:
        self._values, self._candidates = values, candidates
        self._log_chance = np.log(_FALSE_ALARMS / values.shape[1] ** 2)

    def of_levels(self, columns: list[int]) -> list[int]:
        """Those that vary in one level of the factor with these columns, and are 0 in the rest."""
        if not (sparse := {k: rows for k, rows in self._nonzero.items() if k not in columns}):
            return []
        table = pd.DataFrame(self._values[:, columns], columns=columns)
        level = table.groupby(columns).ngroup().to_numpy()
        codes = table.groupby(level).first().to_numpy()
        is_marked = (codes == codes.max(axis=0)).any(axis=1)
        own: dict[int, int] = {}
        for k, rows in sparse.items():
            first = level[rows.argmax()]
            if (level[rows] == first).all() and np.ptp(self._values[level == first, k]) > 0:
                own[k] = first
        counts = {k: np.unique(self._values[:, k]).size for k in own}
        numbers = [k for k in own if counts[k] > _FEW_VALUES]
        if len({own[k] for k in numbers}) == len(codes):
            return numbers
        # A dummy that lies within the reference level only shows that a table has an empty cell.
        possible = (k for k in own if counts[k] > 2 or is_marked[own[k]])
        return [k for k in possible if self._is_no_accident(sparse[k], level == own[k])]

    def of_number(self, column: int) -> list[int]:
        """Those that are 0 just where this column is, or whose ratio to it repeats its values."""
        found = self._with_repeated_ratios(column)
        if (own := self._nonzero.get(column)) is not None and self._is_no_accident(own, own):
            alike = [k for k, rows in self._nonzero.items() if np.array_equal(rows, own)]
            # A dummy among them explains the zeros of the rest.
            if all(np.ptp(self._values[own, k]) > 0 for k in alike):
                found += alike
        return sorted(set(found) - {column})

    @cached_property
    def _nonzero(self) -> dict[int, Mask]:
        """For each candidate that is sometimes 0, the rows in which it is not."""
        masks = {k: _away_from_zero(self._values[:, k]) for k in self._candidates}
        return {k: rows for k, rows in masks.items() if not rows.all()}

    def _is_no_accident(self, rows: Mask, within: Mask) -> bool:
        """Whether so many rows, if drawn at random, would hardly all lie within the others."""
        sizes = np.array([within.sum(), within.size])
        inside, anywhere = gammaln(sizes + 1) - gammaln(sizes - rows.sum() + 1)
        return bool(inside - anywhere < self._log_chance)

    @cached_property
    def _sample(self) -> Matrix:
        count = len(self._values)
        rows = np.random.default_rng(0).choice(count, min(count, _SAMPLED_ROWS), replace=False)
        return self._values[rows]

    def _with_repeated_ratios(self, column: int) -> list[int]:
        """The ratio of unrelated columns has at least about as many values as its numerator."""
        sample = self._sample[self._sample[:, column] != 0]
        if not len(sample):
            return []
        numerators = sample[:, self._candidates]
        ratios = numerators / sample[:, [column]]
        # A constant ratio is collinearity, which the fit itself reports.
        varies = np.ptp(ratios, axis=0) > _ROUNDING * np.abs(ratios).max(axis=0)
        repeats = 2 * _n_distinct(ratios) <= _n_distinct(numerators)
        return [self._candidates[k] for k in np.flatnonzero(varies & repeats).tolist()]


def _away_from_zero(column: Vector) -> Mask:
    """Centring moves the zeros: to a dummy's lower value, or to the commonest of a number's."""
    values, counts = np.unique(column, return_counts=True)
    if values.size == 2:
        return column != values[0]
    return column != (0 if 0 in values or counts.max() == 1 else values[counts.argmax()])


def _n_distinct(columns: Matrix) -> Indices:
    ordered = np.sort(columns, axis=0)
    rounding = _ROUNDING * np.minimum(np.abs(ordered[1:]), ordered[-1] - ordered[0])
    return 1 + (np.diff(ordered, axis=0) > rounding).sum(axis=0)
