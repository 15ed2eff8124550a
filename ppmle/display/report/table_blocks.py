"""The tables of a report, each cut to a length that a page can hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from ppmle.arrays import Indices
from ppmle.display import tables
from ppmle.display.report.blocks import PageBlock
from ppmle.fitting.quantities.latent_summary import latent_summary
from ppmle.fitting.result import Fit
from ppmle.model.layout import Layout
from ppmle.posterior.result import Comparison, Comparisons, most_shifted
from ppmle.text.numbers import estimate, number, with_error
from ppmle.text.table import Table, from_columns, from_rows, largest

MOST_ROWS = 200
_MOST_DETAILS = 30
_MOST_PRIORS = 8
_SHIFT = "The shift is the posterior mean less the MLE, in standard errors."
_FURTHEST = ", those that shift most,"


def comparison_blocks(compared: Comparison | Comparisons) -> Iterator[PageBlock]:
    if isinstance(compared, Comparison):
        yield _side_by_side("Likelihood and posterior", compared)
        yield from _details(compared, "")
        return
    first = next(iter(compared.values())).table
    shown = most_shifted(first, MOST_ROWS)
    table = tables.several_table(compared, shown)
    omissions = _cut(shown, first, _FURTHEST)
    yield PageBlock("Likelihood and posteriors", _SHIFT, table, omissions=omissions)
    for name, member in compared.items():
        yield _side_by_side(f"{name}: likelihood and posterior", member)
        yield from _details(member, f" ({name})")


def statistics_block(fit: Fit) -> PageBlock:
    cells = from_rows(["Quantity", "Value"], tables.statistics(fit).items())
    return PageBlock("The fit as a whole", table=Table(cells, ".2f"))


def modes_block(fit: Fit) -> PageBlock:
    """The first few effects of each variable that was integrated out."""
    whole, each = latent_summary(fit), max(1, _MOST_DETAILS // len(fit.latent))
    rows = [
        (label, estimate(mode, se), estimate(se, se))
        for at in Layout.of_dataset(fit.latent).slices.values()
        for label, mode, se in whole[["mode", "se"]].iloc[at].head(each).itertuples()
    ]
    cut = f"Only {len(rows)} of {len(whole):,} rows are shown: see ppmle.latent_summary."
    return PageBlock(
        "Group effects",
        "Predictions of what was integrated out. Their errors include that of the parameters.",
        Table(from_rows(["Effect", "Conditional mode", "SE"], rows)),
        omissions=[cut] * (len(rows) < len(whole)),
    )


def maxima_block(fit: Fit) -> PageBlock:
    shown = fit.maxima.iloc[:10, :10]
    rows = [[int(starts), *rest] for starts, *rest in shown.to_numpy()]
    return PageBlock(
        "Where the searches ended",
        "Searches from different starts did not all end at the same point.",
        Table(from_rows(["Starts", "Log-likelihood", *shown.columns[2:]], rows)),
        omissions=[] if shown.shape == fit.maxima.shape else ["The whole table is fit.maxima."],
    )


def _side_by_side(title: str, comparison: Comparison) -> PageBlock:
    shown = most_shifted(comparison.table, MOST_ROWS)
    table = tables.comparison_table(comparison, comparison.table.iloc[shown])
    caption = f"Each estimate has its interval beside it. {_SHIFT}"
    return PageBlock(title, caption, table, omissions=_cut(shown, comparison.table, _FURTHEST))


def _details(comparison: Comparison, suffix: str) -> Iterator[PageBlock]:
    blocks = [_differences(comparison.table)]
    if comparison.attribution.notna().any(axis=None):
        blocks.append(_attribution(comparison.attribution))
    if comparison.worth.notna().any(axis=None):
        blocks.append(_worth(comparison.worth))
    if comparison.conflict.size and comparison.conflict["prior"].notna().any():
        blocks.append(_conflict(comparison.conflict))
    if comparison.groups.size:
        blocks.append(_groups(comparison.groups))
    return (replace(block, title=block.title + suffix) for block in blocks)


def _differences(whole: pd.DataFrame) -> PageBlock:
    shown = most_shifted(whole, _MOST_DETAILS)
    rows = whole.iloc[shown]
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
        "Why they differ",
        "In standard errors, the shift is the priors' pull (from the MLE to the posterior mode, "
        "MAP) plus skew (from the mode to the mean). MC error is the shift's Monte Carlo error, "
        "and the overlap is that of the two intervals.",
        Table(from_columns(columns | {"Main prior": rows["main_prior"].fillna("")})),
        omissions=_cut(shown, whole, _FURTHEST),
    )


def _attribution(moves: pd.DataFrame) -> PageBlock:
    rows = largest(moves.abs().max(axis=1), _MOST_DETAILS)
    priors = largest(moves.abs().max(axis=0), _MOST_PRIORS)
    return PageBlock(
        "Which prior moves what",
        "How far each estimate moves, in standard errors, when the prior at the head of the "
        "column is the only one.",
        Table(moves.iloc[rows, priors].rename_axis("Parameter"), "+.2f"),
        omissions=_cut(rows, moves, ", those that move most,")
        + _cut(priors, moves.columns, ", the strongest,", "priors"),
    )


def _worth(worth: pd.DataFrame) -> PageBlock:
    shown = largest(worth["share"], _MOST_DETAILS)
    rows = worth.iloc[shown]
    counts = [number(n, ".0f" if abs(n) >= 10 else ".2g") for n in rows["observations"]]
    columns = {"Prior": rows.index, "Observations": counts, "Share": rows["share"]}
    return PageBlock(
        "What each prior is worth",
        "Roughly how many observations would carry as much information as the prior, and its "
        "share of the posterior's precision.",
        Table(from_columns(columns), ".0%"),
        omissions=_cut(shown, worth, ", the strongest,"),
    )


def _conflict(conflict: pd.DataFrame) -> PageBlock:
    shown = largest(conflict["prior"], _MOST_DETAILS)
    rows = conflict.iloc[shown].rename_axis("Parameter").rename(columns=str.capitalize)
    return PageBlock(
        "Conflict between priors and data",
        "How much each posterior changes when the priors or the likelihood are raised to a power "
        "near 1. To be sensitive to both suggests that they disagree.",
        Table(rows, ".2f"),
        omissions=_cut(shown, conflict, ", the most sensitive,"),
    )


def _groups(groups: pd.DataFrame) -> PageBlock:
    shown = most_shifted(groups, _MOST_DETAILS)
    rows = groups.iloc[shown]
    columns = {
        "Effect": rows.index,
        "Conditional mode (SE)": map(with_error, rows["mode"], rows["se"]),
        "Posterior mean (SD)": map(with_error, rows["mean"], rows["sd"]),
        "Shift in SE": rows["shift"],
    }
    table = Table(from_columns(columns), "+.2f")
    return PageBlock("Group effects", table=table, omissions=_cut(shown, groups, _FURTHEST))


def _cut(shown: Indices, whole: Sequence, which: str, noun: str = "rows") -> list[str]:
    if len(shown) == len(whole):
        return []
    return [f"Only {len(shown)} of {len(whole):,} {noun}{which} are shown."]
