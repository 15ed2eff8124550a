"""The outcome of a test, and the distribution that it is referred to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import stats

from ppmle.errors import warn
from ppmle.text.printout import Lines, as_text
from ppmle.text.wording import counted

SIMULATE = "lr_test(..., bootstrap=999) simulates the null distribution."
USE_LR = "Use lr_test."
_TIED = 1e-5  # Statistics this close are equal: a stand-in for a limit can miss it by as much.


@dataclass(frozen=True)
class Reference:
    """A mixture of chi-squares, as weights by degrees of freedom; empty if none is valid."""

    df: int
    mixture: Mapping[int, float]
    notes: tuple[str, ...] = ()

    @classmethod
    def chi2(cls, df: int, *notes: str) -> Self:
        return cls(df, {df: 1.0}, notes)

    @classmethod
    def unknown(cls, df: int, cause: str, source: str = "") -> Self:
        return cls(df, {}, (f"{cause}, so no chi-square applies{source}. {SIMULATE}",))

    def tail(self, statistic: float) -> float:
        if not self.mixture or np.isnan(statistic):
            return np.nan
        if statistic < _TIED and 0 in self.mixture:
            return 1.0
        return float(sum(w * stats.chi2.sf(statistic, df) for df, w in self.mixture.items() if df))

    def __str__(self) -> str:
        terms = [
            f"{weight:.3g} chi2({df})".removeprefix("1 ") for df, weight in self.mixture.items()
        ]
        return " + ".join(terms) or "none"


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """A likelihood ratio, Wald or score test. What is undefined is NaN, and ``notes`` says why.

    Attributes:
        kind: Which test it is.
        null: The hypothesis, in words.
        statistic: The test statistic.
        df: The degrees of freedom: how many independent restrictions the hypothesis makes.
        pvalue: The probability of a statistic at least as large, under the hypothesis.
        distribution: What the p-value comes from, in words.
        mixture: The weight of each chi-square in that distribution, by degrees of freedom.
        notes: Cautions about the test, and the reason for any NaN.
        replicates: The simulated statistics, if the p-value comes from a bootstrap.
    """

    kind: str
    null: str
    statistic: float
    df: int
    pvalue: float
    distribution: str
    mixture: Mapping[int, float]
    notes: tuple[str, ...] = ()
    replicates: np.ndarray | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        has_underflowed = self.pvalue == 0 and np.isfinite(self.statistic)
        pvalue = "< 1e-300" if has_underflowed else f"{self.pvalue:.4g}"
        numbers = f"statistic {self.statistic:.6g}, df {self.df}, p-value {pvalue}"
        heading = f"{self.kind} test of {self.null}"
        lines = [heading, f"{numbers}; null distribution: {self.distribution}"]
        return as_text([Lines(lines, self.notes)])


def concluded(kind: str, null: str, statistic: float, reference: Reference) -> HypothesisTest:
    """The test's record, with a warning if it has no p-value."""
    pvalue = reference.tail(statistic)
    if np.isnan(pvalue):
        warn(f"{kind} test of {null}: there is no p-value. {' '.join(reference.notes)}")
    df, mixture, notes = reference.df, reference.mixture, reference.notes
    return HypothesisTest(kind, null, float(statistic), df, pvalue, str(reference), mixture, notes)


def bootstrapped(
    kind: str, null: str, statistic: float, df: int, simulated: Sequence[float], why_lost: str
) -> HypothesisTest:
    """The test's record, from statistics simulated under the hypothesis. NaN marks a lost one."""
    replicates = np.array(simulated)
    n_lost = int(np.isnan(replicates).sum())
    n_used = replicates.size - n_lost
    # Counting the data as one more replicate makes the test exact for a simple hypothesis.
    pvalue = (1 + int(np.sum(replicates >= statistic - _TIED))) / (1 + n_used) if n_used else np.nan
    source = f"parametric bootstrap, {counted(n_used, 'replicate')}"
    notes = (f"{counted(n_lost, 'replicate')} {why_lost}, and were left out.",) if n_lost else ()
    return HypothesisTest(kind, null, statistic, df, pvalue, source, {}, notes, replicates)


class Undefined(Exception):
    """A statistic does not exist. The message says why, and what to use."""

    def reference(self, df: int) -> Reference:
        return Reference(df, {}, (str(self),))
