"""Writes a fit, and any comparison with a posterior, as one HTML file."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ppmle.arguments import checked_count
from ppmle.display.report import answer, figures, provenance, sentences, table_blocks
from ppmle.display.report.blocks import PageBlock, attempt, block_or_reason
from ppmle.display.report.contents import Contents, TimeBudget, default_rows
from ppmle.display.report.images import report_style
from ppmle.display.report.markup import template
from ppmle.display.report.notebook import ReportPath
from ppmle.display.sources import Results, Source, results_of
from ppmle.errors import ModelError, collected_warnings
from ppmle.files import destination, replacing
from ppmle.fitting.quantities.selection import VarNames, select
from ppmle.inference.hypotheses.significance import NullValues
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.progress import progress
from ppmle.text.escaping import one_line

_SECONDS = 60.0

type _Layout = Mapping[str, Callable[[Contents], PageBlock | None]]

# What follows the first screen, by heading.
_SECTIONS: _Layout = {
    "Each choice of priors": sentences.choices,
    "What if the prior were different?": figures.sweep,
    "How far the coefficients were shrunk": figures.vectors,
    "The model and the data": figures.curves,
    "The groups": figures.groups,
}
# What is folded away. The plots that need refits are last, so that they get the time that is left.
_DETAILS: Mapping[str, _Layout] = {
    "All the estimates": {
        "Parameters and derived quantities": table_blocks.all_estimates,
        "Side by side": figures.forest,
        "Random effects": table_blocks.groups,
        "Effects that belong to no group": figures.other_effects,
    },
    "Checks of the model": {
        "Observed against fitted": figures.fitted,
        "Residuals": figures.residuals,
    },
    "What each prior did": {
        "How the priors moved each quantity": table_blocks.prior_effects,
        "Each prior by itself": table_blocks.attribution,
        "What each prior is worth": table_blocks.worth,
        "Sensitivity to the weight of the priors": table_blocks.sensitivity,
        "Prior, likelihood and posterior": figures.overlays,
        "Quality of the draws": table_blocks.sampling,
    },
    "The likelihood": {
        "Maximum likelihood estimates": table_blocks.likelihood_estimates,
        "The fit as a whole": table_blocks.statistics,
        "Where the searches ended": table_blocks.maxima,
        "Profile log-likelihood": figures.profiles,
        "Two parameters together": figures.joint_region,
    },
}


def report(
    fit: Source,
    idata: Any = None,
    *,
    path: str | PathLike[str],
    title: str | None = None,
    var_names: VarNames = None,
    ci_prob: float | None = None,
    null: NullValues = None,
    random_seed: int | None = None,
    max_seconds: float | None = None,
    progressbar: bool = True,
) -> Path:
    """Write one self-contained HTML file: the answer first, then plots, and the details folded.

    The page needs no network and no scripts. What cannot be shown is named, with the reason.

    Args:
        fit: A fit, or the result of ``compare_posterior``.
        idata: Whatever ``compare_posterior`` takes, such as a posterior, a dict of other priors or
            a dict of choices; or a comparison that is already made. Without it the report is of
            the fit alone: nothing is sampled.
        path: The file to write. It is replaced only once the new page is complete.
        title: The heading of the page.
        var_names: The parameters, Deterministics or labels to tabulate and plot. By default,
            all parameters and the comparison's Deterministics. A ready comparison keeps its rows.
        ci_prob: The level of all intervals: 0.95, or that of the comparison.
        null: The values that conclusions are held against, as in ``compare_posterior``. A ready
            comparison keeps its own.
        random_seed: Seeds any sampling, and the simulations in the plots. For the plots it is by
            default the seed of the fit, or 0.
        max_seconds: The sweep, profiles and plots that would take the whole report past this are
            left out. A comparison that it has to make counts, but is always finished. By default
            they have 60 seconds from the end of that comparison.
        progressbar: Whether a report that takes more than a moment shows its progress.

    Returns:
        The path of the file. A notebook displays it as the page itself.
    """
    target = destination(path)
    if max_seconds is not None and not (isinstance(max_seconds, Real) and max_seconds >= 0):
        raise ModelError(f"max_seconds must be a number of at least 0, not {max_seconds!r}.")
    if random_seed is not None:
        checked_count("random_seed", random_seed, least=0)
    if null is not None and any(isinstance(x, Comparison | Comparisons) for x in (fit, idata)):
        raise ModelError(
            "This comparison is already made. Give null= to compare_posterior instead."
        )
    options = {"var_names": var_names, "random_seed": random_seed, "progressbar": progressbar}
    called = time.monotonic()
    results = results_of(fit, idata, ci_prob, null=null, **options)
    seed = (results.fit.random_seed or 0) if random_seed is None else random_seed
    with progress("Writing the report", show=progressbar) as advance:
        rows = default_rows(results) if var_names is None else var_names
        limit = (_SECONDS, time.monotonic()) if max_seconds is None else (max_seconds, called)
        budget = TimeBudget(*limit, advance)
        page = _render(Contents(results, rows, seed, budget, _nulls(results, rows, null)), title)
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8")
    return ReportPath(target)


def _nulls(results: Results, rows: VarNames, given: NullValues) -> NullValues:
    """The fit's own tests are of the values that a comparison's conclusions are held against."""
    if results.first is None:
        return given
    nulls, labels = results.first.table["null"].dropna(), select(results.fit, rows).labels
    is_one_row = ~nulls.index.duplicated(keep=False) & nulls.index.isin(labels)
    return nulls[is_one_row & (nulls != 0)].to_dict() or None


def _render(contents: Contents, title: str | None) -> str:
    results, fit = contents.results, contents.results.fit
    _ = contents.summary  # A wrong name or null value is an error, and not a gap in the page.

    def made(layout: _Layout) -> dict[str, PageBlock | None]:
        found = {}
        for heading, make in layout.items():
            contents.budget.advance(heading)
            found[heading] = block_or_reason(
                attempt(partial(make, contents), contents.higher_maxima)
            )
        return found

    # The reader of the page needs these warnings more than whoever writes it.
    with collected_warnings() as warned, np.errstate(all="ignore"), report_style():
        sections = made(_SECTIONS)
        leading = answer.leading_estimates(contents)
        picture = block_or_reason(attempt(lambda: answer.picture(leading)))
        numbers = answer.numbers(contents, leading)
        details = {heading: made(layout) for heading, layout in _DETAILS.items()}
        verdict = sentences.verdict(results, contents.elements, contents.limits)
    method = {
        **sentences.findings(results, warned),
        "The model": block_or_reason(attempt(lambda: provenance.model_block(fit))),
        "Settings and versions": provenance.record(results, contents.seed),
    }
    usual = "Maximum likelihood fit" if results.compared is None else "What the priors did"
    return template().render(
        title=usual if title is None else one_line(title),
        subtitle=sentences.subtitle(fit),
        alarms=sentences.alarms(results, contents.higher_maxima),
        verdict=verdict,
        picture=picture,
        numbers=numbers,
        sections=sections,
        details={**details, "Notes and method": method},
    )
