"""Fits and comparisons as tables of rounded text, before any markup."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from ppmle.fitting.printing import MEANINGS, rounded
from ppmle.fitting.result import Fit
from ppmle.optimize.findings import Status
from ppmle.posterior.result import Comparison, Comparisons

UNDEFINED = "n/a"


class Number(str):
    """A cell that ppmle made from numbers. Every other cell may hold a user's text."""


@dataclass(frozen=True)
class Table:
    """Each row begins with its label. ``footer`` holds rows about the fits as wholes."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, columns: Mapping[str, Iterable[str]], notes: Sequence[str] = ()) -> "Table":
        return cls(list(columns), list(zip(*columns.values(), strict=True)), notes=notes)

    def with_column(self, position: int, name: str, cells: Iterable[str]) -> "Table":
        pairs = zip([self.header, *self.rows], [name, *cells], strict=True)
        header, *rows = ([*row[:position], cell, *row[position:]] for row, cell in pairs)
        return Table(header, rows, notes=self.notes)

    @property
    def is_numeric(self) -> list[bool]:
        """For each column, whether it holds numbers and so is aligned to the right."""
        rows = [*self.rows, *self.footer]
        return [any(isinstance(row[k], Number) for row in rows) for k in range(len(self.header))]


def number(value: float, form: str = ".4g") -> str:
    if np.isnan(value):
        return Number(UNDEFINED)
    return Number(format(value, form.replace(".", "z.")).replace("inf", "∞"))


def measured(value: float, error: float) -> str:
    """A number to the third digit of its error."""
    return Number(rounded(value, error)) if np.isfinite(value) else number(value)


def with_error(value: float, error: float) -> str:
    if error == 0:
        return Number(f"{measured(value, error)} (fixed)")
    if np.isnan(value):
        return number(value)
    return Number(f"{measured(value, error)} ({measured(error, error)})")


def interval(lower: float, upper: float, error: float) -> str:
    if error == 0:
        return ""
    if np.isnan(lower) and np.isnan(upper):
        return number(np.nan)
    if not np.isfinite(error) and (ends := [abs(x) for x in (lower, upper) if np.isfinite(x)]):
        error = (upper - lower) / 4 if len(ends) == 2 else ends[0]
    return Number(f"({measured(lower, error)}, {measured(upper, error)})")


def percent(ci_prob: float) -> str:
    return f"{100 * ci_prob:g}%"


def kind_name(ci_kind: str) -> str:
    return "Wald" if ci_kind == "wald" else ci_kind


def estimates_table(summary: pd.DataFrame, ci_prob: float, ci_kind: str) -> Table:
    """The rows of ``ppmle.summary``."""
    se, lower, upper = summary["se"], summary.iloc[:, 2], summary.iloc[:, 3]
    tests = zip(summary["null"], summary["p"], strict=True)
    return Table.of(
        {
            "Parameter": summary.index,
            "MLE": map(measured, summary["mle"], se),
            "SE": ["fixed" if error == 0 else measured(error, error) for error in se],
            f"{percent(ci_prob)} {kind_name(ci_kind)} interval": map(interval, lower, upper, se),
            "Null": ["" if np.isnan(p) else number(null, ".6g") for null, p in tests],
            "z": ["" if np.isnan(z) else number(z, ".2f") for z in summary["z"]],
            "p": map(p_value, summary["p"]),
        }
    )


def side_by_side(fits: Mapping[str, Fit], summaries: Mapping[str, pd.DataFrame]) -> Table:
    """A column of estimates with their errors for each fit, aligned by label."""
    cells = [
        dict(zip(numbered(s.index), map(with_error, s["mle"], s["se"]), strict=True))
        for s in summaries.values()
    ]
    keys = dict.fromkeys(key for column in cells for key in column)
    rows = [[key[0], *(column.get(key, "") for column in cells)] for key in keys]
    facts = [statistics(fit) for fit in fits.values()]
    footer = [[name, *(cell(each[name], ".2f") for each in facts)] for name in facts[0]]
    remarks = [f"{name}: {note}" for name, fit in fits.items() for note in caveats(fit)]
    return Table(["Parameter", *fits], rows, footer, ["Standard errors in parentheses.", *remarks])


def numbered(labels: Iterable[str]) -> list[tuple[str, int]]:
    """Each label with the count of its earlier uses, because coords may repeat."""
    series = pd.Series(list(labels), dtype=object)
    return list(zip(series, series.groupby(series).cumcount(), strict=True))


def statistics(fit: Fit) -> dict[str, Any]:
    return {
        "Log-likelihood": fit.loglik,
        "AIC": fit.aic,
        "BIC": fit.bic,
        "Parameters": fit.n_params,
        "Observations": np.nan if fit.nobs is None else fit.nobs,
        "Covariance": fit.cov_kind,
        "Status": str(fit.status),
    }


def caveats(fit: Fit) -> list[str]:
    """What a reader who sees only the table must be told."""
    trouble = [] if fit.status is Status.converged else [f"{fit.status}: {MEANINGS[fit.status]}."]
    return [*trouble, *fit.notes]


def comparison_table(comparison: Comparison, rows: pd.DataFrame) -> Table:
    """Both estimates and both intervals."""
    level, se, sd = percent(comparison.ci_prob), rows["se"], rows["sd"]
    return Table.of(
        {
            "Parameter": rows.index,
            "MLE (SE)": map(with_error, rows["mle"], se),
            f"{level} {kind_name(comparison.ci_kind)}": map(
                interval, rows["mle_lower"], rows["mle_upper"], se
            ),
            "Posterior mean (SD)": map(with_error, rows["mean"], sd),
            f"{level} credible": map(interval, rows["post_lower"], rows["post_upper"], sd),
            "Shift in SE": [number(shift, "+.2f") for shift in rows["shift"]],
        }
    )


def several_table(several: Comparisons, positions: Any = slice(None)) -> Table:
    """The fit beside each posterior."""
    tables = {name: member.table.iloc[positions] for name, member in several.items()}
    first = next(iter(tables.values()))
    columns = {"Parameter": first.index, "MLE (SE)": map(with_error, first["mle"], first["se"])}
    for name, rows in tables.items():
        columns[f"{name}: mean (SD)"] = map(with_error, rows["mean"], rows["sd"])
        columns[f"{name}: shift in SE"] = [number(shift, "+.2f") for shift in rows["shift"]]
    return Table.of(columns)


def frame_table(frame: pd.DataFrame, form: str = ".6g") -> Table:
    """Any DataFrame, with its index as the first columns."""
    header, rows = flattened(frame)
    return Table([str(name) for name in header], [[cell(x, form) for x in row] for row in rows])


def flattened(frame: pd.DataFrame) -> tuple[list[Any], list[list[Any]]]:
    """The header and the rows of a DataFrame, with a column for each level of its index."""
    names = [" ".join(map(str, x)).strip() if isinstance(x, tuple) else x for x in frame.columns]
    index = frame.index.to_frame(index=False).itertuples(index=False, name=None)
    rows = zip(index, frame.astype(object).to_numpy(), strict=True)
    corner = ["" if name is None else name for name in frame.index.names]
    return [*corner, *names], [[*labels, *values] for labels, values in rows]


def cell(value: Any, form: str) -> str:
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    return Number(value) if isinstance(value, Integral) else number(float(value), form)


def p_value(p: float) -> str:
    return "" if np.isnan(p) else Number("<0.0001" if p < 1e-4 else f"{p:.4f}")
