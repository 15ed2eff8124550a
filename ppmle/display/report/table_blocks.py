"""The tables of a report, each cut to a length that a page can hold."""

from collections.abc import Sized

import pandas as pd

from ppmle.display import tables
from ppmle.display.report.blocks import PageBlock
from ppmle.display.report.contents import MOST_INTERVALS, Contents
from ppmle.fitting.quantities.latents import latent_summary
from ppmle.fitting.result import Fit
from ppmle.model.layout import Layout
from ppmle.posterior.result import Comparison, Comparisons, most_shifted
from ppmle.text.numbers import estimate, interval, number, percent, with_error
from ppmle.text.table import Table, from_columns, from_rows, largest

_MOST_ROWS = 200
_MOST_DETAILS = 30
_MOST_PRIORS = 8
_SHIFT = "The shift is the posterior mean less the MLE, in standard errors."
_FURTHEST = ", those that shift most,"


def table_blocks(contents: Contents) -> dict[str, PageBlock]:
    """By heading, in the order of the page."""
    fit, compared = contents.results.fit, contents.results.compared
    blocks = {}
    if isinstance(compared, Comparison):
        blocks = {"Likelihood and posterior": _side_by_side(compared), **_details(compared)}
    elif compared is not None:
        blocks["Likelihood and posteriors"] = _several(compared)
        for name, member in compared.items():
            blocks[f"{name}: likelihood and posterior"] = _side_by_side(member)
            blocks |= {f"{title} ({name})": block for title, block in _details(member).items()}
    blocks["Estimates"] = _estimates(contents)
    if fit.latent and not any(each.groups.size for each in contents.results.comparisons.values()):
        blocks["Group effects"] = _modes(fit)
    statistics = from_rows(["Quantity", "Value"], tables.statistics(fit).items())
    blocks["The fit as a whole"] = PageBlock(table=Table(statistics, ".2f"))
    if len(fit.maxima) > 1:
        blocks["Where the searches ended"] = _maxima(fit)
    return blocks


def _details(comparison: Comparison) -> dict[str, PageBlock]:
    blocks = {"Why they differ": _differences(comparison.table)}
    if comparison.attribution.notna().any(axis=None):
        blocks["Which prior moves what"] = _attribution(comparison.attribution)
    if comparison.worth.notna().any(axis=None):
        blocks["What each prior is worth"] = _worth(comparison.worth)
    if comparison.conflict.size and comparison.conflict["prior"].notna().any():
        blocks["Conflict between priors and data"] = _conflict(comparison.conflict)
    if comparison.groups.size:
        blocks["Group effects"] = _groups(comparison.groups)
    return blocks


def _estimates(contents: Contents) -> PageBlock:
    shown, level = contents.leading(_MOST_ROWS), contents.results.ci_prob
    rows, limits = contents.summary.iloc[shown], contents.limits
    profiled, label, quick = {}, contents.kind.label, contents.kind.without_refits
    caption = f"z and p are the {quick.label} test of the null value."
    if any(map(contents.is_profiled, shown)):
        profiled[f"{percent(level)} {label} interval"] = [
            interval(lower, upper, se) if contents.is_profiled(k) else ""
            for k, (lower, upper), se in zip(shown, limits[shown], rows["se"], strict=True)
        ]
        caption = f"Where the two intervals differ, trust the {label}. {caption}"
    table = tables.estimates_table(rows, level, quick.name, profiled)
    omissions = contents.reasons(contents.profile_limits, f"No {label} interval for")
    if profiled and not set(shown) <= set(contents.profile_limits):
        omissions.append(f"At most {MOST_INTERVALS} rows are profiled: see ppmle.confint.")
    return PageBlock(caption, table, omissions=omissions + _cut(shown, contents.elements, ""))


def _modes(fit: Fit) -> PageBlock:
    """The first few effects of each variable that was integrated out."""
    whole, each = latent_summary(fit), max(1, _MOST_DETAILS // len(fit.latent))
    rows = [
        (label, estimate(mode, se), estimate(se, se))
        for at in Layout.of_dataset(fit.latent).slices.values()
        for label, mode, se in whole[["mode", "se"]].iloc[at].head(each).itertuples()
    ]
    cut = f"Only {len(rows)} of {len(whole):,} rows are shown: see ppmle.latent_summary."
    return PageBlock(
        "Predictions of what was integrated out. Their errors include that of the parameters.",
        Table(from_rows(["Effect", "Conditional mode", "SE"], rows)),
        omissions=[cut] if len(rows) < len(whole) else [],
    )


def _maxima(fit: Fit) -> PageBlock:
    shown = fit.maxima.iloc[:10, :10]
    rows = [[int(starts), *rest] for starts, *rest in shown.to_numpy()]
    return PageBlock(
        "Searches from different starts did not all end at the same point.",
        Table(from_rows(["Starts", "Log-likelihood", *shown.columns[2:]], rows)),
        omissions=[] if shown.shape == fit.maxima.shape else ["The whole table is fit.maxima."],
    )


def _side_by_side(comparison: Comparison) -> PageBlock:
    shown = most_shifted(comparison.table, _MOST_ROWS)
    table = tables.comparison_table(comparison, shown)
    caption = f"Each estimate has its interval beside it. {_SHIFT}"
    return PageBlock(caption, table, omissions=_cut(shown, comparison.table))


def _several(several: Comparisons) -> PageBlock:
    first = next(iter(several.values())).table
    shown = most_shifted(first, _MOST_ROWS)
    return PageBlock(_SHIFT, tables.several_table(several, shown), omissions=_cut(shown, first))


def _differences(whole: pd.DataFrame) -> PageBlock:
    rows = whole.iloc[most_shifted(whole, _MOST_DETAILS)]
    formats = {
        "Shift": ("shift", "+.2f"),
        "MC error": ("shift_mcse", ".2f"),
        "Pull": ("pull", "+.2f"),
        "Skew": ("skew", "+.2f"),
        "SD / SE": ("sd_ratio", ".2f"),
        "Overlap": ("overlap", ".0%"),
        "R-hat": ("r_hat", ".2f"),
        "ESS": ("ess", ".0f"),
    }
    columns = {"Parameter": rows.index, "MAP": map(estimate, rows["map"], rows["sd"])}
    for title, (name, spec) in formats.items():
        columns[title] = [number(value, spec) for value in rows[name]]
    return PageBlock(
        "In standard errors, the shift is the priors' pull (from the MLE to the posterior mode, "
        "MAP) plus skew (from the mode to the mean). MC error is the shift's Monte Carlo error, "
        "and the overlap is that of the two intervals.",
        Table(from_columns(columns | {"Main prior": rows["main_prior"].fillna("")})),
        omissions=_cut(rows, whole),
    )


def _attribution(moves: pd.DataFrame) -> PageBlock:
    rows = largest(moves.abs().max(axis=1), _MOST_DETAILS)
    priors = largest(moves.abs().max(axis=0), _MOST_PRIORS)
    return PageBlock(
        "How far each estimate moves, in standard errors, when the prior at the head of the "
        "column is the only one.",
        Table(moves.iloc[rows, priors].rename_axis("Parameter"), "+.2f"),
        omissions=_cut(rows, moves, ", those that move most,")
        + _cut(priors, moves.columns, ", the strongest,", "priors"),
    )


def _worth(worth: pd.DataFrame) -> PageBlock:
    rows = worth.iloc[largest(worth["share"], _MOST_DETAILS)]
    counts = [number(n, ".0f" if abs(n) >= 10 else ".2g") for n in rows["observations"]]
    columns = {"Prior": rows.index, "Observations": counts, "Share": rows["share"]}
    return PageBlock(
        "Roughly how many observations would carry as much information as the prior, and its "
        "share of the posterior's precision.",
        Table(from_columns(columns), ".0%"),
        omissions=_cut(rows, worth, ", the strongest,"),
    )


def _conflict(conflict: pd.DataFrame) -> PageBlock:
    shown = largest(conflict["prior"], _MOST_DETAILS)
    rows = conflict.iloc[shown].rename_axis("Parameter").rename(columns=str.capitalize)
    return PageBlock(
        "How much each posterior changes when the priors or the likelihood are raised to a power "
        "near 1. To be sensitive to both suggests that they disagree.",
        Table(rows, ".2f"),
        omissions=_cut(shown, conflict, ", the most sensitive,"),
    )


def _groups(groups: pd.DataFrame) -> PageBlock:
    rows = groups.iloc[most_shifted(groups, _MOST_DETAILS)]
    columns = {
        "Effect": rows.index,
        "Conditional mode (SE)": map(with_error, rows["mode"], rows["se"]),
        "Posterior mean (SD)": map(with_error, rows["mean"], rows["sd"]),
        "Shift in SE": rows["shift"],
    }
    return PageBlock(table=Table(from_columns(columns), "+.2f"), omissions=_cut(rows, groups))


def _cut(shown: Sized, whole: Sized, which: str = _FURTHEST, noun: str = "rows") -> list[str]:
    note = f"Only {len(shown)} of {len(whole):,} {noun}{which} are shown."
    return [note] if len(shown) < len(whole) else []
