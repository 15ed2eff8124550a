"""The tables of fits and comparisons that exports and reports share."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ppmle.findings import STATUS_MEANINGS, Status
from ppmle.fitting.result import Fit
from ppmle.inference.intervals.kinds import interval_kind
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.posterior.verdict.figures import Located
from ppmle.text.numbers import Number, estimate, interval, number, p_value, percent, with_error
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
        "t" if "df" in summary else "z": [_unless_nan(z, ".2f") for z in summary["z"]],
        **(
            {"df": [_unless_nan(round(df, 1), ".12g") for df in summary["df"]]}
            if "df" in summary
            else {}
        ),
        "p": map(p_value, summary["p"]),
    }
    return Table(from_columns(columns))


def _unless_nan(value: float, spec: str) -> str:
    return "" if np.isnan(value) else number(value, spec)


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


def comparison_table(comparison: Comparison) -> Table:
    """Both estimates, both intervals, and what the priors did."""
    rows, label = comparison.table, interval_kind(comparison.ci_kind).label
    level, se = percent(comparison.ci_prob), rows["se"]
    columns = {
        "Parameter": rows.index,
        "MLE (SE)": map(with_error, rows["mle"], se),
        f"{level} {label}": map(interval, rows["mle_lower"], rows["mle_upper"], se),
        **_posterior_columns(rows, level),
    }
    return Table(from_columns(columns))


def several_table(several: Comparisons) -> Table:
    """For each parameter a row for the fit, and then one for each choice of priors."""
    first = next(iter(several.values()))
    level, label = percent(first.ci_prob), interval_kind(first.ci_kind).label
    posteriors = {name: _posterior_columns(each.table, level) for name, each in several.items()}
    _, _, *effects = next(iter(posteriors.values()))
    rows = []
    for k, row in enumerate(first.table.itertuples()):
        alone = estimate(row.mle, row.se), interval(row.mle_lower, row.mle_upper, row.se)
        rows.append([row.Index, "none (MLE)", *alone, *[""] * len(effects)])
        for name, columns in posteriors.items():
            rows.append([row.Index, name, *(cells[k] for cells in columns.values())])
    header = ["Parameter", "Priors", "Estimate", f"{level} interval", *effects]
    note = f"The MLE has its {label} interval, and each posterior median its equal-tailed one."
    return Table(from_rows(header, rows), notes=[note])


def prior_effects(rows: pd.DataFrame) -> dict[str, list[str]]:
    """The columns that say what the priors did to these rows of a comparison."""
    return {
        "Prior shift": [number(shift, "+.2f") for shift in rows["prior_shift"]],
        "Prior width": [number(width, ".2f") for width in rows["prior_width"]],
        "Impact": list(rows["impact"]),
        "Main prior": list(rows["main_prior"].fillna("")),
    }


def with_interval(value: float, lower: float, upper: float, length: float = np.nan) -> Number:
    """``1.2 (0.3, 2.1)``, rounded as a verdict would round it, or an interval of this length."""
    if lower == upper == value:
        return with_error(value, 0.0)
    if np.isnan(lower) and np.isnan(upper):
        return number(value, ".4g")
    if np.isfinite(upper - lower):
        return Number(Located(value, lower, upper).text(length if 0 < length < np.inf else None))
    # Of an endless interval, its finite numbers say how many digits matter.
    unit = min((abs(x) for x in (value, lower, upper) if np.isfinite(x) and x), default=np.nan)
    return Number(f"{estimate(value, unit)} ({estimate(lower, unit)}, {estimate(upper, unit)})")


def _posterior_columns(rows: pd.DataFrame, level: str) -> dict[str, list[str]]:
    # A heavy tail can make the standard deviation far larger than the interval.
    sd = np.fmin(rows["sd"], (rows["post_upper"] - rows["post_lower"]) / 2)
    return {
        "Posterior median": list(map(estimate, rows["median"], sd)),
        f"{level} credible": list(map(interval, rows["post_lower"], rows["post_upper"], sd)),
        **prior_effects(rows),
    }
