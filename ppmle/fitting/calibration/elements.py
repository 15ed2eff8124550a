"""Each element's calibrated estimate, with the interval and the test that need no refit."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np
from scipy import special

from ppmle.arguments import critical_t
from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.optimize.box import Box


class Pivot(IntEnum):
    """What has a known distribution. Saved fits hold these numbers."""

    # Student's t: on the log or logit scale of a bounded range, or for a linear coefficient as is.
    UNCONSTRAINED = 0
    LINEAR = 1
    # The residuals' chi-square: for a power of a lone residual scale, and for the logarithm of one.
    POWER = 2
    LOGARITHM = 3


@dataclass(frozen=True, eq=False)
class Calibrated:
    """``exponent`` is the power of the residual scale, for the two pivots that have one."""

    value: Vector
    se: Vector
    df: Vector
    pivot: Array
    exponent: Vector

    @classmethod
    def plain(cls, value: Vector, se: Vector, df: Vector | float = np.inf) -> "Calibrated":
        zeros = np.zeros(value.size)
        return cls(value, se, df + zeros, zeros.astype(int), zeros)

    @classmethod
    def joined(cls, parts: Sequence["Calibrated"]) -> "Calibrated":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def __getitem__(self, rows: Indices | slice) -> "Calibrated":
        return Calibrated(*(getattr(self, field.name)[rows] for field in fields(self)))

    @np.errstate(all="ignore")
    def limits(self, box: Box, ci_prob: float, spread: Vector | float = 0.0) -> Matrix:
        """A row for each element. ``spread`` is any standard deviation beside its error."""
        value, se = self.value, np.hypot(self.se, spread)
        reach = np.outer([-1, 1], critical_t(ci_prob, self.df) * se)
        found = box.constrain(box.unconstrain(value) + reach / box.slopes(value)[0])
        found = np.where(self.pivot == Pivot.LINEAR, box.clip(value + reach), found)
        if (is_scale := self.pivot >= Pivot.POWER).any():
            tails = np.c_[[1 + ci_prob, 1 - ci_prob]] / 2
            logs = np.sort(self.exponent * np.log(self.df / special.chdtri(self.df, tails)) / 2, 0)
            exact = np.where(self.pivot == Pivot.POWER, value * np.exp(logs), value + logs)
            found = np.where(is_scale, box.clip(exact), found)
        return np.where(se == 0, value, found).T

    @np.errstate(all="ignore")
    def statistics(self, box: Box, nulls: Vector) -> Vector:
        """The t on ``df`` degrees of freedom that has the p-value of each null."""
        value = self.value
        gap = (box.unconstrain(value) - box.unconstrain(nulls)) * box.slopes(value)[0]
        found = np.where(self.pivot == Pivot.LINEAR, value - nulls, gap) / self.se
        if (is_scale := self.pivot >= Pivot.POWER).any():
            logs = np.where(self.pivot == Pivot.POWER, np.log(value / nulls), value - nulls)
            exact = chi2_as_t(self.df * np.exp(2 * logs / self.exponent), self.df)
            found = np.where(is_scale, np.sign(self.exponent) * exact, found)
        return np.where(self.se > 0, found, np.nan)


def chi2_as_t(chi2: Vector | float, df: Vector | float) -> Vector:
    """The t with the same two tails."""
    below, above = special.chdtr(df, chi2), special.chdtrc(df, chi2)
    return np.where(below < above, -1, 1) * np.abs(special.stdtrit(df, np.minimum(below, above)))
