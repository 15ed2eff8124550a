"""The outcome of a test, and the distribution that it is referred to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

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
    """A mixture of chi-squares, as weights by degrees of freedom; empty if none is valid.

    With a finite ``df_resid``, the statistic's variance is estimated, and each is as an F instead.
    """

    df: int
    mixture: Mapping[int, float]
    notes: tuple[str, ...] = ()
    df_resid: float = np.inf

    @classmethod
    def chi2(cls, df: int, *notes: str) -> Self:
        return cls(df, {df: 1.0}, notes)

    @classmethod
    def unknown(cls, df: int, cause: str, source: str = "") -> Self:
        return cls(df, {}, (f"{cause}, so no chi-square applies{source}. {SIMULATE}",))

    @property
    def is_chi2(self) -> bool:
        return set(self.mixture) == {self.df}

    def tail(self, statistic: float) -> float:
        if not self.mixture or np.isnan(statistic):
            return np.nan
        if statistic < _TIED and 0 in self.mixture:
            return 1.0
        return float(sum(w * self._tail(statistic, df) for df, w in self.mixture.items() if df))

    def _tail(self, statistic: float, df: int) -> float:
        if np.isinf(self.df_resid):
            return stats.chi2.sf(statistic, df)
        return stats.f.sf(statistic / df, df, self.df_resid)

    def __str__(self) -> str:
        name = "chi2({})" if np.isinf(self.df_resid) else f"F({{}}, {self.df_resid:.4g})"
        terms = [f"{w:.3g} {name.format(df)}".removeprefix("1 ") for df, w in self.mixture.items()]
        return " + ".join(terms) or "none"


class Adjusted(NamedTuple):
    """What is referred to a distribution in place of a statistic, and that in ``words``."""

    statistic: float
    reference: Reference
    words: str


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
        df_resid: The denominator's degrees of freedom, if the p-value comes from an F.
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
    df_resid: float = np.inf

    def __repr__(self) -> str:
        has_underflowed = self.pvalue == 0 and np.isfinite(self.statistic)
        pvalue = "< 1e-300" if has_underflowed else f"{self.pvalue:.4g}"
        numbers = f"statistic {self.statistic:.6g}, df {self.df}, p-value {pvalue}"
        heading = f"{self.kind} test of {self.null}"
        lines = [heading, f"{numbers}; null distribution: {self.distribution}"]
        return as_text([Lines(lines, self.notes)])


def concluded(
    kind: str, null: str, statistic: float, reference: Reference, adjusted: Adjusted | None = None
) -> HypothesisTest:
    """The test's record, with a warning if it has no p-value."""
    referred, reference, words = adjusted or (statistic, reference, "")
    pvalue, source = reference.tail(referred), f"{reference}, for {words}".removesuffix(", for ")
    if np.isnan(pvalue):
        warn(f"{kind} test of {null}: there is no p-value. {' '.join(reference.notes)}")
    df, mixture, notes = reference.df, reference.mixture, reference.notes
    test = HypothesisTest(kind, null, float(statistic), df, pvalue, source, mixture, notes)
    return replace(test, df_resid=reference.df_resid)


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
