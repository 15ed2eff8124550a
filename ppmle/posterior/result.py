"""The records of a comparison between a fit and one posterior, or several, as they print."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.arrays import Indices
from ppmle.fitting.result import Fit
from ppmle.posterior.priors.factors import Priors
from ppmle.text.numbers import Number, formatted, percent, rounded
from ppmle.text.printout import Banner, Lines, Part, Printable
from ppmle.text.table import MOST_PRINTED_ROWS, Table, from_columns, from_rows, largest

# Multiplying an error by this rounds to its second digit and not its third. That is enough beside
# a mean that has Monte Carlo error.
_COARSER = 10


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
    model: pm.Model | None
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    attribution: pd.DataFrame
    worth: pd.DataFrame
    changes: tuple[Change, ...]
    joint: JointCheck | None
    conflict: pd.DataFrame
    groups: pd.DataFrame
    refits: pd.DataFrame
    random_seed: int | None
    # The posterior's priors as densities, where they are known.
    priors: Priors | None

    def _printout(self) -> list[Part]:
        intervals = f"{percent(self.ci_prob)} intervals ({self.ci_kind} and equal-tailed)"
        title = f"Estimates, with {intervals}{_omitted(self.table)}"
        rows = self.table.iloc[most_shifted(self.table, MOST_PRINTED_ROWS)]
        tables = [_estimates(rows, title), _differences(rows)]
        if len(self.groups):
            tables.append(_groups(self.groups))
        if self.worth.size and self.worth["observations"].notna().any():
            tables.append(_worth(self.worth))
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
        first = next(iter(self.values())).table
        rows = first.iloc[:MOST_PRINTED_ROWS]
        header, columns = ["", "mle (se)"], [rows.index, _with_error(rows["mle"], rows["se"])]
        for name, member in self.items():
            rows = member.table.iloc[:MOST_PRINTED_ROWS]
            header += [f"{name}: mean (sd)", "shift"]
            columns += [_with_error(rows["mean"], rows["sd"]), _formatted(rows["shift"], "+.2f")]
        title = "Estimates, and shifts in standard errors" + _omitted(first)
        table = Table(from_rows(header, zip(*columns, strict=True)), title=title)
        notes = dict.fromkeys(note for member in self.values() for note in member.notes)
        return _in_order(self, [table], list(notes))


def _in_order(
    compared: Comparison | Comparisons, tables: Sequence[Table], notes: Sequence[str]
) -> list[Part]:
    warnings = [Banner("Warning", warning) for warning in compared.warnings]
    return [*warnings, *filter(None, compared.verdict.splitlines()), *tables, Lines(bullets=notes)]


def most_shifted(table: pd.DataFrame, most: int) -> Indices:
    """A shift that is undefined counts as the largest, since there the prior matters most."""
    return largest(table["shift"].abs().fillna(np.inf).where(table["se"] != 0, 0.0), most)


def _omitted(table: pd.DataFrame) -> str:
    return f": {MOST_PRINTED_ROWS} of {len(table):,} rows" if len(table) > MOST_PRINTED_ROWS else ""


def _estimates(rows: pd.DataFrame, title: str) -> Table:
    errors = np.fmin(rows["se"].where(rows["se"] > 0), rows["sd"].where(rows["sd"] > 0))

    def cells(name: str) -> list[Number]:
        return list(map(rounded, rows[name], _COARSER * errors))

    def interval(prefix: str) -> list[Number]:
        ends = zip(cells(f"{prefix}lower"), cells(f"{prefix}upper"), strict=True)
        return [Number(f"({lower}, {upper})") for lower, upper in ends]

    columns = {
        "": rows.index,
        "mle": cells("mle"),
        "se": cells("se"),
        "likelihood": interval("mle_"),
        "map": cells("map"),
        "mean": cells("mean"),
        "sd": cells("sd"),
        "posterior": interval("post_"),
    }
    return Table(from_columns(columns), title=title)


def _differences(rows: pd.DataFrame) -> Table:
    columns = {
        "": rows.index,
        "shift": _formatted(rows["shift"], "+.2f"),
        "mcse": _formatted(rows["shift_mcse"], ".2f"),
        "pull": _formatted(rows["pull"], "+.2f"),
        "skew": _formatted(rows["skew"], "+.2f"),
        "sd_ratio": _formatted(rows["sd_ratio"], ".2f"),
        "overlap": _formatted(rows["overlap"], ".0%"),
        "main_prior": rows["main_prior"],
    }
    title = "Differences, in standard errors: shift = pull of the priors + skew"
    return Table(from_columns(columns), title=title)


def _groups(groups: pd.DataFrame) -> Table:
    rows = groups.iloc[:MOST_PRINTED_ROWS]
    columns = {
        "": rows.index,
        "mode (se)": _with_error(rows["mode"], rows["se"]),
        "mean (sd)": _with_error(rows["mean"], rows["sd"]),
    }
    title = "Conditional modes beside the posterior" + _omitted(groups)
    return Table(from_columns(columns), title=title)


def _worth(worth: pd.DataFrame) -> Table:
    rows = worth.nlargest(MOST_PRINTED_ROWS, "share", keep="first")
    counts = [formatted(n, ",.0f" if abs(n) >= 100 else "z.2g") for n in rows["observations"]]
    columns = {"": rows.index, "observations": counts, "share": _formatted(rows["share"], ".0%")}
    return Table(from_columns(columns), title="What each prior is worth" + _omitted(worth))


def _with_error(values: pd.Series, errors: pd.Series) -> list[Number]:
    return [
        Number(f"{rounded(value, _COARSER * error)} ({rounded(error, _COARSER * error)})")
        for value, error in zip(values, errors, strict=True)
    ]


def _formatted(values: pd.Series, spec: str) -> list[Number]:
    return [formatted(value, spec) for value in values]
