"""The tables of fits and comparisons that exports and reports share."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ppmle.arrays import Indices
from ppmle.findings import STATUS_MEANINGS, Status
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.kinds import interval_kind
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.text.numbers import estimate, interval, number, p_value, percent, with_error
from ppmle.text.table import Table, from_columns, from_rows


def estimates_table(
    summary: pd.DataFrame, ci_prob: float, ci_kind: str, intervals: Mapping[str, Iterable[str]]
) -> Table:
    """The rows of ``ppmle.summary``. ``intervals`` are columns to set before its own interval."""
    se, lower, upper = summary["se"], summary.iloc[:, 2], summary.iloc[:, 3]
    tests = zip(summary["null"], summary["p"], strict=True)
    label = interval_kind(ci_kind).label
    columns = {
        "Parameter": summary.index,
        "MLE": map(estimate, summary["mle"], se),
        "SE": ["fixed" if error == 0 else estimate(error, error) for error in se],
        **intervals,
        f"{percent(ci_prob)} {label} interval": map(interval, lower, upper, se),
        "Null": ["" if np.isnan(p) else number(null, ".6g") for null, p in tests],
        "z": ["" if np.isnan(z) else number(z, ".2f") for z in summary["z"]],
        "p": map(p_value, summary["p"]),
    }
    return Table(from_columns(columns))


def side_by_side(fits: Mapping[str, Fit], summaries: Mapping[str, pd.DataFrame]) -> Table:
    """A column of estimates with their errors for each fit, aligned by label."""
    columns = {
        name: pd.Series(map(with_error, rows["mle"], rows["se"]), rows.index, object)
        for name, rows in summaries.items()
    }
    facts = [statistics(fit) for fit in fits.values()]
    footer = [[name, *(each[name] for each in facts)] for name in facts[0]]
    remarks = [f"{name}: {note}" for name, fit in fits.items() for note in caveats(fit)]
    notes = ["Standard errors in parentheses.", *remarks]
    return Table(aligned(columns, "").rename_axis("Parameter"), ".2f", footer=footer, notes=notes)


def aligned(columns: Mapping[str, pd.Series], absent: object) -> pd.DataFrame:
    """The columns side by side, by label. Coords may repeat, so each repeat gets its own row."""
    cells = [
        dict(zip(zip(c.index, c.groupby(level=0).cumcount(), strict=True), c, strict=True))
        for c in columns.values()
    ]
    keys = dict.fromkeys(key for column in cells for key in column)
    rows = [[key[0], *(column.get(key, absent) for column in cells)] for key in keys]
    return from_rows(["", *columns], rows)


def statistics(fit: Fit) -> dict[str, float | str]:
    """The figures of the fit as a whole, by their headings."""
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
    trouble = f"{fit.status}: {STATUS_MEANINGS[fit.status]}."
    return [*fit.notes] if fit.status is Status.converged else [trouble, *fit.notes]


def comparison_table(comparison: Comparison, positions: Indices | slice = slice(None)) -> Table:
    """Both estimates and both intervals."""
    rows, label = comparison.table.iloc[positions], interval_kind(comparison.ci_kind).label
    level, se, sd = percent(comparison.ci_prob), rows["se"], rows["sd"]
    columns = {
        "Parameter": rows.index,
        "MLE (SE)": map(with_error, rows["mle"], se),
        f"{level} {label}": map(interval, rows["mle_lower"], rows["mle_upper"], se),
        "Posterior mean (SD)": map(with_error, rows["mean"], sd),
        f"{level} credible": map(interval, rows["post_lower"], rows["post_upper"], sd),
        "Shift in SE": rows["shift"],
    }
    return Table(from_columns(columns), "+.2f")


def several_table(several: Comparisons, positions: Indices | slice = slice(None)) -> Table:
    """The fit beside each posterior."""
    tables = {name: member.table.iloc[positions] for name, member in several.items()}
    first = next(iter(tables.values()))
    columns = {"Parameter": first.index, "MLE (SE)": map(with_error, first["mle"], first["se"])}
    for name, rows in tables.items():
        columns[f"{name}: mean (SD)"] = map(with_error, rows["mean"], rows["sd"])
        columns[f"{name}: shift in SE"] = rows["shift"]
    return Table(from_columns(columns), "+.2f")
