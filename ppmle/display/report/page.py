"""Writes a fit, and any comparison with a posterior, as one HTML file."""

from functools import cache
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ppmle.arguments import checked_count
from ppmle.display.report import provenance, sentences
from ppmle.display.report.blocks import attempt, block_or_reason
from ppmle.display.report.contents import Contents, TimeBudget, default_rows
from ppmle.display.report.figures import plot_blocks
from ppmle.display.report.table_blocks import table_blocks
from ppmle.display.sources import Source, results_of
from ppmle.errors import ModelError, collected_warnings
from ppmle.files import destination, replacing
from ppmle.fitting.quantities.selection import VarNames
from ppmle.progress import progress
from ppmle.text.escaping import one_line
from ppmle.text.render import as_html


def report(
    fit: Source,
    idata: Any = None,
    *,
    path: str | PathLike[str],
    title: str | None = None,
    var_names: VarNames = None,
    ci_prob: float | None = None,
    random_seed: int | None = None,
    max_seconds: float = 60.0,
    progressbar: bool = True,
) -> Path:
    """Write one self-contained HTML file: the verdict, tables, plots, findings and the model.

    The page needs no network and no scripts. What cannot be shown is named, with the reason.

    Args:
        fit: A fit, or the result of ``compare_posterior``.
        idata: A posterior, a dict of them, or a comparison that is already made. Without it
            the report is of the fit alone: nothing is sampled.
        path: The file to write. It is replaced only once the new page is complete.
        title: The heading of the page.
        var_names: The parameters, Deterministics or labels to tabulate and plot. By default,
            all parameters and the comparison's Deterministics. A ready comparison keeps its rows.
        ci_prob: The level of all intervals: 0.95, or that of the comparison.
        random_seed: Seeds the simulations in the plots. By default, the seed of the fit, or 0.
        max_seconds: Profiles and plots that would take the report past this are left out.
            The time of ``compare_posterior`` does not count.
        progressbar: Whether a report that takes more than a moment shows its progress.

    Returns:
        The path of the file.
    """
    target = destination(path)
    if not isinstance(max_seconds, Real) or not max_seconds >= 0:
        raise ModelError(f"max_seconds must be a number of at least 0, not {max_seconds!r}.")
    if random_seed is not None:
        checked_count("random_seed", random_seed, least=0)
    options = {"var_names": var_names, "random_seed": random_seed, "progressbar": progressbar}
    results = results_of(fit, idata, ci_prob, **options)
    seed = (results.fit.random_seed or 0) if random_seed is None else random_seed
    with progress("Writing the report", show=progressbar) as advance:
        rows = default_rows(results) if var_names is None else var_names
        page = _render(Contents(results, rows, seed, TimeBudget(max_seconds, advance)), title)
    with replacing(target) as draft:
        draft.write_text(page, encoding="utf-8")
    return target


def _render(contents: Contents, title: str | None) -> str:
    results, fit = contents.results, contents.results.fit
    # The reader of the page needs these warnings more than whoever writes it.
    with collected_warnings() as warned, np.errstate(all="ignore"):
        plots = plot_blocks(contents)
        tables = table_blocks(contents)
    usual = "Maximum likelihood " + ("fit" if results.compared is None else "and the posterior")
    return _template().render(
        title=usual if title is None else one_line(title),
        subtitle=sentences.subtitle(fit),
        alarms=sentences.alarms(results, contents.higher_maxima),
        verdict=sentences.verdict(results, contents.elements, contents.limits),
        tables=tables,
        plots=plots,
        findings=sentences.findings(results, warned),
        model=block_or_reason(attempt(lambda: provenance.model_block(fit))),
        record=provenance.record(results, contents.seed),
    )


@cache
def _template() -> Any:
    import jinja2  # Imported here to keep the import of the package quick.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["as_html"] = as_html
    return environment.get_template("page.html")
