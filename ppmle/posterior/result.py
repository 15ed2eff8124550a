"""The records of a comparison between a fit and one posterior, or several."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.fitting.result import Fit
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.verdict import printing
from ppmle.text.numbers import percent
from ppmle.text.printout import Banner, Lines, Part, Printable
from ppmle.text.table import Table


@dataclass(frozen=True)
class Change:
    """A conclusion that differs by more than Monte Carlo error: a ``sign`` or an ``interval``."""

    kind: str
    parameter: str
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class JointCheck:
    """The draws' deviance above its minimum, which is chi-squared if the priors do nothing.

    Attributes:
        deviance: Its mean over the draws.
        mcse: The Monte Carlo error of that mean.
        df: The number of parameters, which is the mean of the chi-squared reference.
        coverage: The share of draws inside the joint likelihood region of level ``ci_prob``.
        differs: Whether the mean is materially, and beyond Monte Carlo error, off its reference.
        message: The same in words.
    """

    deviance: float
    mcse: float
    df: int
    coverage: float
    differs: bool
    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable):
    """A fit beside a posterior. Read ``warnings`` and ``verdict`` before the numbers.

    Attributes:
        fit: The maximum likelihood fit.
        verdict: A few plain sentences on where the two differ, why, and whether it matters.
        warnings: Reasons to distrust the draws, such as divergences or a high R-hat.
        notes: How the figures were made, and why any are missing.
        table: A row for each element: ``mle``, ``se``, ``mean``, ``sd``, ``shift`` and more.
        attribution: How far each prior alone (a column) moves each estimate, in units of ``se``.
        refits: The estimates with each prior alone, on their natural scale.
        worth: About how many ``observations`` each prior is worth, and its ``share`` of the
            posterior's precision.
        changes: The conclusions that differ. Each has a ``kind`` (``sign`` or ``interval``), a
            ``parameter`` and a ``message``.
        joint: The check of all parameters at once, or None. It has the draws' mean ``deviance``
            and its ``mcse``; the ``df`` that this mean would equal if the priors did nothing;
            whether it ``differs`` from that; the ``coverage`` of the draws by the joint likelihood
            region; and a ``message``.
        conflict: ArviZ's power-scaling sensitivity to ``prior`` and ``likelihood``, and its
            ``diagnosis``.
        groups: The conditional modes of the random effects, beside their posterior.
        draws: The draws of the parameters and of the table's rows, in the fit's order.
        idata: The posterior as it was given or sampled.
        model: The model whose priors the posterior has; None if that is unknown.
        ci_prob: The level of both intervals.
        ci_kind: ``"profile"`` or ``"wald"``: the interval on the likelihood's side.
        random_seed: The seed that repeats the draws, if the comparison sampled them.
    """

    fit: Fit
    verdict: str
    table: pd.DataFrame
    draws: xr.Dataset
    idata: xr.DataTree
    ci_prob: float
    ci_kind: str
    model: pm.Model | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    attribution: pd.DataFrame = field(default_factory=pd.DataFrame)
    worth: pd.DataFrame = field(default_factory=pd.DataFrame)
    changes: tuple[Change, ...] = ()
    joint: JointCheck | None = None
    conflict: pd.DataFrame = field(default_factory=pd.DataFrame)
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    refits: pd.DataFrame = field(default_factory=pd.DataFrame)
    random_seed: int | None = None
    # The posterior's priors as densities, where they are known.
    priors: Priors | None = None

    def _printout(self) -> list[Part]:
        intervals = f"{percent(self.ci_prob)} intervals ({self.ci_kind} and equal-tailed)"
        tables = printing.tables_of_one(self.table, self.groups, self.worth, intervals)
        joint = (self.joint.message,) if self.joint else ()
        return _in_order(self, tables, joint + self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class Comparisons(Mapping[str, Comparison], Printable):
    """One fit beside several posteriors: a mapping from their names to their comparisons.

    Attributes:
        fit: The maximum likelihood fit.
        verdict: How the posteriors differ from the fit and from each other.
    """

    fit: Fit
    verdict: str
    members: Mapping[str, Comparison]

    @property
    def table(self) -> pd.DataFrame:
        """All the tables, indexed by ``posterior`` and ``parameter``."""
        tables = {name: member.table for name, member in self.items()}
        return pd.concat(tables, names=["posterior", "parameter"])

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every posterior's warnings, each after its name."""
        return tuple(f"{name}: {text}" for name, each in self.items() for text in each.warnings)

    def __getitem__(self, name: str) -> Comparison:
        return self.members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def _printout(self) -> list[Part]:
        table = printing.table_of_several({name: member.table for name, member in self.items()})
        notes = dict.fromkeys(note for member in self.values() for note in member.notes)
        return _in_order(self, [table], list(notes))


def _in_order(
    compared: Comparison | Comparisons, tables: Sequence[Table], notes: Sequence[str]
) -> list[Part]:
    warnings = [Banner("Warning", warning) for warning in compared.warnings]
    return [*warnings, *filter(None, compared.verdict.splitlines()), *tables, Lines(bullets=notes)]
