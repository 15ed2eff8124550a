"""The records of a comparison between a fit and one posterior, or several, as they print."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from ppmle.fitting.quantities.selection import Selection
from ppmle.fitting.result import Fit
from ppmle.posterior.impact.scales import IMPACTS
from ppmle.posterior.priors.factors import Priors
from ppmle.posterior.sample import Sampler
from ppmle.posterior.vectors import VectorShrinkage
from ppmle.text.numbers import Number, formatted, percent, rounded
from ppmle.text.printout import Banner, Lines, Part, Printable
from ppmle.text.table import MOST_PRINTED_ROWS, Table, from_columns, from_rows

# Multiplying an error by this rounds to its second digit and not its third. That is enough beside
# a mean that has Monte Carlo error.
_COARSER = 10


@dataclass(frozen=True)
class Change:
    """A conclusion that the priors change, beyond Monte Carlo error.

    Its ``kind`` is ``interval`` if only one of the neutral and the actual interval excludes the
    null value, and ``sign`` if they exclude it on opposite sides.
    """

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
        verdict: A few plain sentences: whether the priors mattered, for what, and which did it.
        impact: The greatest of the rows': ``none``, ``unknown``, ``some`` or ``strong``.
        warnings: Reasons to distrust the draws, such as divergences or a high R-hat.
        notes: How the figures were made, and why any are missing.
        table: A row for each element: ``mle``, ``median``, ``prior_shift``, ``prior_width``,
            ``impact``, ``main_prior`` and more.
        attribution: Each row's ``prior_shift`` with one prior (a column), and the others neutral.
        attribution_width: The same for ``prior_width``.
        refits: The posterior medians with each prior alone.
        refits_lower: The lower limits of their intervals.
        refits_upper: The upper limits.
        prior_texts: Each prior written out, by the name that ``main_prior`` gives it.
        worth: About how many ``observations`` each prior is worth, whether their ``unit`` is
            observations or trials, and the prior's ``share`` of the posterior's precision.
        changes: The conclusions that the priors change. Each has a ``parameter``, a ``message``
            and a ``kind``: ``interval`` if one interval excludes the null and the other does
            not, or ``sign`` if they exclude it on opposite sides.
        conflicts: The parameters whose priors make the data surprising.
        vectors: For each vector of coefficients, its ``shrinkage`` as a whole, its
            ``effective_parameters``, a ``table`` of unpooled MLEs and a ``message``.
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
        ci_kind: The kind of interval on the likelihood's side, as in ``confint``.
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
    attribution_width: pd.DataFrame
    refits_lower: pd.DataFrame
    refits_upper: pd.DataFrame
    prior_texts: Mapping[str, str]
    conflicts: tuple[str, ...]
    vectors: Mapping[str, VectorShrinkage]
    # The rows' positions, in the order in which the verdict takes them up.
    ranking: tuple[int, ...]
    # The rows, and the points of the likelihood that other priors can reuse.
    chosen: Selection
    sampler: Sampler

    @property
    def impact(self) -> str:
        return max(self.table["impact"], key=IMPACTS.index)

    def _printout(self) -> list[Part]:
        intervals = f"{percent(self.ci_prob)} intervals ({self.ci_kind} and equal-tailed)"
        title = f"Estimates, with {intervals}{_omitted(self.table)}"
        rows = self.table.iloc[sorted(self.ranking[:MOST_PRINTED_ROWS])]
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
    def impact(self) -> str:
        """The greatest of the posteriors'."""
        return max((member.impact for member in self.values()), key=IMPACTS.index)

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
        first, lines = next(iter(self.values())), []
        shown = sorted(first.ranking[: max(MOST_PRINTED_ROWS // (len(self) + 1), 1)])
        for k in shown:
            row = first.table.iloc[k]
            unit = _unit(first.table.iloc[[k]]).iloc[0]
            lines.append(
                [row.name, "(likelihood)", *_located(row, "mle", "mle_", unit), "", "", ""]
            )
            for name, member in self.items():
                row = member.table.iloc[k]
                if member.fit is not first.fit:
                    own = _located(row, "mle", "mle_", unit)
                    lines.append(["", f"(likelihood, {name})", *own, "", "", ""])
                effect = formatted(row["prior_shift"], "+.2f"), formatted(row["prior_width"], ".2f")
                lines.append(
                    ["", name, *_located(row, "median", "post_", unit), *effect, row["impact"]]
                )
        header = ["", "priors", "estimate", "interval", "prior_shift", "prior_width", "impact"]
        title = f"The MLE and the posterior medians, with {percent(first.ci_prob)} intervals"
        table = Table(from_rows(header, lines), title=title + _omitted(first.table, len(shown)))
        notes = dict.fromkeys(note for member in self.values() for note in member.notes)
        return _in_order(self, [table], list(notes))


def _in_order(
    compared: Comparison | Comparisons, tables: Sequence[Table], notes: Sequence[str]
) -> list[Part]:
    warnings = [Banner("Warning", warning) for warning in compared.warnings]
    return [*warnings, *filter(None, compared.verdict.splitlines()), *tables, Lines(bullets=notes)]


def _omitted(table: pd.DataFrame, shown: int = MOST_PRINTED_ROWS) -> str:
    return f": {shown} of {len(table):,} rows" if len(table) > shown else ""


def _unit(rows: pd.DataFrame) -> pd.Series:
    """The error to which each row is rounded."""
    return _COARSER * np.fmin(rows["se"].where(rows["se"] > 0), rows["sd"].where(rows["sd"] > 0))


def _located(row: pd.Series, centre: str, prefix: str, unit: float) -> tuple[Number, Number]:
    value, lower, upper = (
        rounded(row[n], unit) for n in (centre, f"{prefix}lower", f"{prefix}upper")
    )
    return value, Number(f"({lower}, {upper})")


def _estimates(rows: pd.DataFrame, title: str) -> Table:
    def cells(name: str) -> list[Number]:
        return list(map(rounded, rows[name], _unit(rows)))

    def interval(prefix: str) -> list[Number]:
        ends = zip(cells(f"{prefix}lower"), cells(f"{prefix}upper"), strict=True)
        return [Number(f"({lower}, {upper})") for lower, upper in ends]

    columns = {
        "": rows.index,
        "mle": cells("mle"),
        "se": cells("se"),
        "likelihood": interval("mle_"),
        "median": cells("median"),
        "sd": cells("sd"),
        "posterior": interval("post_"),
    }
    return Table(from_columns(columns), title=title)


def _differences(rows: pd.DataFrame) -> Table:
    columns = {
        "": rows.index,
        "impact": rows["impact"],
        "prior_shift": _formatted(rows["prior_shift"], "+z.2f"),
        "prior_width": _formatted(rows["prior_width"], ".2f"),
        "distance": _formatted(rows["distance"], "+z.2f"),
        "p_above": ["" if np.isnan(p) else formatted(p, ".3f") for p in rows["p_above"]],
        "main_prior": rows["main_prior"],
    }
    if rows["in_conflict"].any():
        columns["in_conflict"] = ["yes" if flag else "" for flag in rows["in_conflict"]]
    title = "What the priors did, in standard deviations of the posterior under neutral priors"
    return Table(from_columns(columns), title=title)


def _groups(groups: pd.DataFrame) -> Table:
    rows = groups.iloc[:MOST_PRINTED_ROWS]
    is_discrete = "conditional_mean" in rows
    name, centres = ("mle", rows["conditional_mean"]) if is_discrete else ("mode", rows["mode"])
    columns = {
        "": rows.index,
        f"{name} (se)": _with_error(centres, rows["se"]),
        "mean (sd)": _with_error(rows["mean"], rows["sd"]),
    }
    title = (
        f"Conditional {'means' if is_discrete else 'modes'} beside the posterior{_omitted(groups)}"
    )
    return Table(from_columns(columns), title=title)


def _worth(worth: pd.DataFrame) -> Table:
    rows = worth.nlargest(MOST_PRINTED_ROWS, "share", keep="first")
    counts = [formatted(n, ",.0f" if abs(n) >= 100 else "z.2g") for n in rows["observations"]]
    columns = {
        "": rows.index,
        rows["unit"].iloc[0]: counts,
        "share": _formatted(rows["share"], ".0%"),
    }
    return Table(from_columns(columns), title="What each prior is worth" + _omitted(worth))


def _with_error(values: pd.Series, errors: pd.Series) -> list[Number]:
    return [
        Number(f"{rounded(value, _COARSER * error)} ({rounded(error, _COARSER * error)})")
        for value, error in zip(values, errors, strict=True)
    ]


def _formatted(values: pd.Series, spec: str) -> list[Number]:
    return [formatted(value, spec) for value in values]
