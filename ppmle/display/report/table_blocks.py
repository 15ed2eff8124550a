"""The tables of a report's details. Each is a block, or None if it does not apply.

Several choices of priors share each table, with a row for each.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import starmap

import numpy as np
import pandas as pd

from ppmle.display import tables
from ppmle.display.report import answer
from ppmle.display.report.blocks import PageBlock, cut_note
from ppmle.display.report.contents import MOST_INTERVALS, Contents
from ppmle.display.sources import DATA_ALONE
from ppmle.posterior.result import Comparison
from ppmle.text.numbers import Number, interval, number, percent
from ppmle.text.table import Table, from_rows, largest

type _Columns = Mapping[str, Iterable[object]]

_MOST_ROWS = 200
_MOST_DETAILS = 30
_MOST_GROUPS = 60
_MOST_PRIORS = 3  # For each quantity, the priors that do most to it.
_SLIGHT = 0.05  # A prior that shifts or narrows by less is listed only if no other does more.
_LEAST_WIDTH = 1e-9  # Keeps the logarithm of a width finite.
_CERTAIN = 0.001  # A probability this near to 0 or 1 rests on too few draws to be given in full.


def all_estimates(contents: Contents) -> PageBlock | None:
    """None if the first screen has them all; a fit alone has them in the likelihood's table."""
    results = contents.results
    if results.first is None or len(answer.leading_estimates(contents)) == len(results.first.table):
        return None
    shown = _leading_rows(contents, _MOST_ROWS // len(results.comparisons))
    estimates = answer.estimates_of(contents, shown)
    return PageBlock(
        f"Each estimate has its {percent(results.ci_prob)} interval.",
        answer.estimates_table(results, estimates),
        omissions=answer.footnotes(estimates)
        + cut_note(len(shown), len(results.first.table), "quantities"),
    )


def groups(contents: Contents) -> PageBlock | None:
    """The first few groups of each kind of effect."""
    results = contents.results
    if not (effects := contents.effects):
        return None
    most, rows = max(1, _MOST_GROUPS // len(effects)), []
    for each in effects:
        absent = np.full_like(each.modes, np.nan)
        series = [each.modes, *(each.posteriors.get(name, absent) for name in results.comparisons)]
        # One number of digits for the whole kind lets its groups be compared.
        length = np.median(each.modes[:, 2] - each.modes[:, 1])
        cell = partial(tables.with_interval, length=length)
        for group, numbers in zip(each.groups[:most], np.stack(series, 1), strict=False):
            rows.append([group, *[each.label] * (len(effects) > 1), *starmap(cell, numbers)])
    labels = ["Group", "Effect"] if len(effects) > 1 else [effects[0].label]
    header = [*labels, DATA_ALONE, *map(results.plain_name, results.comparisons)]
    return PageBlock(
        "On the data alone, each is a conditional mode, whose interval includes the uncertainty of "
        "the parameters." + " With priors, it is a posterior median." * bool(results.comparisons),
        Table(from_rows(header, rows)),
        omissions=cut_note(len(rows), sum(len(each.groups) for each in effects)),
    )


def prior_effects(contents: Contents) -> PageBlock | None:
    def columns(rows: pd.DataFrame) -> _Columns:
        chances = map(_chance_above, rows["p_above"], rows["null"])
        conflicts = ["yes" if found is True else "" for found in rows["in_conflict"].tolist()]
        return {**tables.prior_effects(rows), "Conflict": conflicts, "Probability": chances}

    caption = (
        "Each posterior is set against the one that neutral priors would give. The shift is how "
        "far the priors moved it, in standard deviations, and a width below 1 means that they "
        "narrowed it. The main prior does most of that. In a conflict, the data are surprising "
        "under the quantity's own prior."
    )
    return _by_quantity(contents, caption, columns)


def sampling(contents: Contents) -> PageBlock | None:
    def columns(rows: pd.DataFrame) -> _Columns:
        return {
            "Effective draws": [number(count, ".0f") for count in rows["ess"]],
            "R-hat": [number(ratio, ".2f") for ratio in rows["r_hat"]],
            "Monte Carlo error of the mean": [number(error, ".2g") for error in rows["mcse"]],
        }

    caption = "There should be some hundreds of effective draws, and R-hat should be near 1."
    return _by_quantity(contents, caption, columns)


def attribution(contents: Contents) -> PageBlock | None:
    def rows(comparison: Comparison) -> Iterable[list[object]]:
        shifts, widths = comparison.attribution, comparison.attribution_width
        if shifts.shape[1] < 2:
            return
        sizes = np.fmax(shifts.abs(), np.log(widths.clip(lower=_LEAST_WIDTH)).abs())
        refits = comparison.refits, comparison.refits_lower, comparison.refits_upper
        # A shift that is too large to measure is NaN, though its posterior is known.
        sizes = sizes.mask(shifts.isna().to_numpy() & comparison.refits.notna().to_numpy(), np.inf)
        for k in _leading_rows(contents, _MOST_DETAILS // _MOST_PRIORS):
            own = sizes.iloc[k]
            strongest = [
                j for j in largest(own, _MOST_PRIORS) if own.iloc[j] >= min(_SLIGHT, own.max())
            ]
            found = np.column_stack([each.iloc[k, strongest] for each in refits]).astype(float)
            for j, cell in zip(strongest, starmap(tables.with_interval, found), strict=True):
                effects = number(shifts.iloc[k, j], "+.2f"), number(widths.iloc[k, j], ".2f")
                yield [shifts.index[k], shifts.columns[j], cell, *effects]

    caption = (
        "The posterior if one prior is kept and the others are neutral, for the leading quantities "
        "and the priors that do most to them."
    )
    header = ["Quantity", "Only the prior on", "Estimate", "Prior shift", "Prior width"]
    return _by_choice(contents, caption, header, rows)


def worth(contents: Contents) -> PageBlock | None:
    def rows(comparison: Comparison) -> Iterable[list[object]]:
        known = comparison.worth.dropna(subset="observations") if comparison.worth.size else None
        if known is None:
            return
        for row in known.iloc[largest(known["share"], _MOST_DETAILS)].itertuples():
            count = number(row.observations, ".0f" if abs(row.observations) >= 10 else ".2g")
            yield [row.Index, count, row.unit, number(row.share, ".0%")]

    caption = (
        "Roughly how much data would carry as much information as the prior, and its share of the "
        f"posterior's precision, for at most {_MOST_DETAILS} priors."
    )
    return _by_choice(contents, caption, ["Prior on", "Worth", "Unit", "Share"], rows)


def sensitivity(contents: Contents) -> PageBlock | None:
    def rows(comparison: Comparison) -> Iterable[list[object]]:
        if not comparison.conflict.size:
            return
        known = comparison.conflict.dropna(subset="prior")
        for row in known.iloc[largest(known["prior"], _MOST_DETAILS)].itertuples():
            yield [row.Index, number(row.prior, ".2f"), number(row.likelihood, ".2f")]

    caption = (
        "How much each posterior changes when the priors or the likelihood are raised to a power "
        f"near 1, for at most {_MOST_DETAILS} quantities. Below 0.05 is slight."
    )
    return _by_choice(contents, caption, ["Quantity", "To the priors", "To the likelihood"], rows)


def likelihood_estimates(contents: Contents) -> PageBlock:
    shown, level = contents.leading(_MOST_ROWS), contents.results.ci_prob
    rows, limits = contents.summary.iloc[shown], contents.limits
    profiled, label, quick = {}, contents.kind.label, contents.quick_kind
    caption = f"The p-value is that of the {quick.label} test of the null value."
    if any(map(contents.is_profiled, shown)):
        profiled[f"{percent(level)} {label} interval"] = [
            interval(lower, upper, se) if contents.is_profiled(k) else ""
            for k, (lower, upper), se in zip(shown, limits[shown], rows["se"], strict=True)
        ]
        caption = f"Where the two intervals differ, trust the {label} one. {caption}"
    table = tables.estimates_table(rows, level, quick.name, profiled)
    omissions = contents.reasons(contents.profile_limits, f"No {label} interval for")
    omissions += contents.unadjusted
    if profiled and not set(shown) <= set(contents.profile_limits):
        omissions.append(f"At most {MOST_INTERVALS} rows are profiled.")
    return PageBlock(
        caption, table, omissions=omissions + cut_note(len(shown), len(contents.elements))
    )


def statistics(contents: Contents) -> PageBlock:
    facts = tables.statistics(contents.results.fit).items()
    return PageBlock(table=Table(from_rows(["Quantity", "Value"], facts), ".2f"))


def maxima(contents: Contents) -> PageBlock | None:
    if len(whole := contents.results.fit.maxima) < 2:
        return None
    shown = whole.iloc[:10, :10]
    rows = [[int(starts), *rest] for starts, *rest in shown.to_numpy()]
    return PageBlock(
        "Searches from different starts did not all end at the same point.",
        Table(from_rows(["Starts", "Log-likelihood", *shown.columns[2:]], rows)),
        omissions=cut_note(len(shown), len(whole), "maxima")
        + cut_note(shown.shape[1] - 2, whole.shape[1] - 2, "parameters"),
    )


def _leading_rows(contents: Contents, most: int) -> list[int]:
    """The positions in the comparisons' tables of the leading rows, in the tables' order."""
    return sorted([*contents.chief_rows, *contents.other_rows][:most])


def _chance_above(probability: float, null: float) -> str:
    if np.isnan(probability):
        return ""
    text = f"{probability:.1%}"
    if not _CERTAIN <= probability <= 1 - _CERTAIN:
        text = f"<{_CERTAIN:.1%}" if probability < _CERTAIN else f">{1 - _CERTAIN:.1%}"
    return Number(f"{text} (above {null:g})")


def _by_quantity(
    contents: Contents, caption: str, columns: Callable[[pd.DataFrame], _Columns]
) -> PageBlock | None:
    """A table of these columns of the comparisons' leading rows."""
    if (first := contents.results.first) is None:
        return None
    shown = _leading_rows(contents, _MOST_DETAILS)

    def rows(comparison: Comparison) -> Iterable[list[object]]:
        own = comparison.table.iloc[shown]
        return map(list, zip(own.index, *columns(own).values(), strict=True))

    header = ["Quantity", *columns(first.table.iloc[:0])]
    return _by_choice(contents, caption, header, rows, cut_note(len(shown), len(first.table)))


def _by_choice(
    contents: Contents,
    caption: str,
    header: list[str],
    rows: Callable[[Comparison], Iterable[list[object]]],
    omissions: Iterable[str] = (),
) -> PageBlock | None:
    """One table of every comparison's rows, in which those of one label stand together."""
    results, by_label = contents.results, dict[object, list[list[object]]]()
    is_several = len(results.comparisons) > 1
    for name, comparison in results.comparisons.items():
        for label, *cells in rows(comparison):
            choice = [results.plain_name(name)] * is_several
            by_label.setdefault(label, []).append([label, *choice, *cells])
    if not by_label:
        return None
    headings = [header[0], *["Choice"] * is_several, *header[1:]]
    frame = from_rows(headings, (row for some in by_label.values() for row in some))
    # A column with nothing in it would only raise questions.
    table = Table(frame.loc[:, (frame != "").any().to_numpy()])
    return PageBlock(caption, table, omissions=list(omissions))
