"""Tables for papers and spreadsheets."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import xarray as xr

from ppmle.display import tables
from ppmle.display.summary import summary
from ppmle.errors import ModelError
from ppmle.files import destination, replacing
from ppmle.fitting.quantities.selection import Filter, NothingLeft, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.derived import Derived
from ppmle.inference.hypotheses.significance import NullValues
from ppmle.inference.intervals.kinds import kind_or_quick
from ppmle.inference.means.marginal_means import MarginalMeans
from ppmle.model.labels import kept_and_dropped
from ppmle.posterior.result import Comparison, Comparisons
from ppmle.text.render import as_csv, as_latex, as_markdown
from ppmle.text.results import NOTES, as_frame, result_table
from ppmle.text.table import Table

type Format = Literal["markdown", "latex", "csv"]

type Result = Comparison | Comparisons | MarginalMeans | Derived | pd.DataFrame | xr.Dataset

_FORMATS = {".md": "markdown", ".markdown": "markdown", ".tex": "latex", ".csv": "csv"}
_RENDERERS = {"markdown": as_markdown, "latex": as_latex, "csv": as_csv}


def export_table(
    source: Fit | Mapping[Any, Fit] | Result,
    path: str | PathLike[str] | None = None,
    *,
    format: Format | None = None,
    var_names: VarNames = None,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    ci_kind: str | None = None,
    null: NullValues = None,
) -> str:
    """A table as Markdown, LaTeX or CSV.

    Markdown and LaTeX round each estimate by its standard error, and note any status other
    than ``converged``. CSV keeps every digit. Labels stay text in all three.

    Args:
        source: A fit; a dict from names to fits, to set them side by side; the result of
            ``compare_posterior``, ``confint``, ``predict``, ``delta_method`` or ``marginal_means``;
            or any DataFrame, such as that of ``anova`` or ``compare_models``.
        path: A file to write as well.
        format: ``"markdown"``, ``"latex"`` or ``"csv"``. By default, what the path's suffix
            says (``.md``, ``.tex``, ``.csv``), or Markdown if there is no path.
        var_names: The variables of fits to show, as in ``summary``. Of several fits, each
            shows those that it has.
        filter_vars: ``"like"`` or ``"regex"``, to match names as ArviZ does.
        coords: The coordinates to keep.
        ci_prob: The level of a single fit's intervals.
        ci_kind: The kind of a single fit's intervals, as in ``summary``.
        null: The values that a single fit's rows are tested at, as in ``summary``.
    """
    target = None if path is None else destination(path)
    chosen = _format(format, target)
    if isinstance(source, Fit):
        selection: dict[str, Any] = {"filter_vars": filter_vars, "coords": coords}
        frame = summary(source, var_names, **selection, ci_prob=ci_prob, ci_kind=ci_kind, null=null)
        frame = frame.rename_axis("parameter")
        robust = [] if source.cov_kind == "observed" else [f"Covariance: {source.cov_kind}."]
        table = tables.estimates_table(frame, ci_prob, kind_or_quick(source, ci_kind).name, {})
        table = replace(table, notes=tables.caveats(source) + robust)
    elif isinstance(source, Result.__value__):
        if var_names is not None or coords is not None:
            raise ModelError("var_names and coords choose among a fit's rows, not a table's.")
        frame, table = _of_table(source)
    else:
        fits = _named_fits(source)
        frame, table = _of_fits(fits, _summaries(fits, var_names, filter_vars, coords or {}))
    # CSV has the result's own columns, unrounded.
    text = _RENDERERS[chosen](Table(frame) if chosen == "csv" else table)
    if isinstance(source, MarginalMeans) and len(pairs := source.contrasts):
        text += "\n" + _RENDERERS[chosen](Table(pairs) if chosen == "csv" else result_table(pairs))
    if target:
        with replacing(target) as draft:
            draft.write_text(text, encoding="utf-8", newline="")
    return text


def _format(format: str | None, target: Path | None) -> str:
    if format is None and target and target.suffix.lower() not in _FORMATS:
        raise ModelError(f"{target.name} does not end in .md, .tex or .csv: give format=.")
    chosen = format or (_FORMATS[target.suffix.lower()] if target else "markdown")
    if chosen not in _RENDERERS:
        raise ModelError(f"format must be 'markdown', 'latex' or 'csv', not {format!r}.")
    return chosen


def _of_table(source: Result) -> tuple[pd.DataFrame, Table]:
    """The unrounded cells for CSV, and the table for the other formats."""
    if isinstance(source, MarginalMeans | Derived):
        source = source.table if isinstance(source, MarginalMeans) else source.to_frame()
    if isinstance(source, xr.Dataset):
        if (frame := as_frame(source)) is None:
            raise ModelError(
                "A Dataset must be one of confint or predict. Pass any other as .to_dataframe()."
            )
        source = frame
    if isinstance(source, pd.DataFrame):
        return source, result_table(source) if NOTES in source.attrs else Table(source)
    notes = [*source.warnings, *tables.caveats(source.fit)]
    if isinstance(source, Comparisons):
        table = tables.several_table(source)
        return source.table, replace(table, notes=[*table.notes, *notes])
    table = tables.comparison_table(source)
    return source.table.rename_axis("parameter"), replace(table, notes=notes)


def _named_fits(source: Any) -> dict[str, Fit]:
    if not (isinstance(source, Mapping) and source):
        raise ModelError(
            "export_table takes a fit, a dict from names to fits, another result or a DataFrame, "
            f"not {'an empty dict' if isinstance(source, Mapping) else type(source).__name__}."
        )
    for name, fit in source.items():
        if not isinstance(fit, Fit):
            raise ModelError(f"{name!r} is a {type(fit).__name__}, not a fit.")
    return {str(name): fit for name, fit in source.items()}


def _of_fits(
    fits: dict[str, Fit], summaries: dict[str, pd.DataFrame]
) -> tuple[pd.DataFrame, Table]:
    columns = {f"{name} {x}": rows[x] for name, rows in summaries.items() for x in ("mle", "se")}
    facts = {f"{name} mle": tables.statistics(fit) for name, fit in fits.items()}
    frame = pd.concat([tables.aligned(columns, None), pd.DataFrame(facts, dtype=object)])
    return frame.rename_axis("parameter"), tables.side_by_side(fits, summaries)


def _summaries(
    fits: dict[str, Fit], var_names: VarNames, filter_vars: Filter, coords: Mapping[str, Any]
) -> dict[str, pd.DataFrame]:
    """Each fit's share of the selection. A name or a dim is an error only if no fit has it."""

    def lacking(**selection: Any) -> set[str]:
        """The names of the fits that refuse this selection."""
        errors = {}
        for name, fit in fits.items():
            try:
                with suppress(NothingLeft):
                    select(fit, filter_vars=filter_vars, **selection)
            except ModelError as error:
                errors[name] = error
        if len(errors) == len(fits):
            raise next(iter(errors.values()))
        return set(errors)

    var_names = var_names or []
    keys = list(var_names) if isinstance(var_names, list | tuple) else [var_names]
    without_key = [lacking(var_names=key) for key in keys]
    without_dim = {dim: lacking(coords={dim: values}) for dim, values in coords.items()}

    def rows(name: str, fit: Fit) -> pd.DataFrame:
        names = [key for key, without in zip(keys, without_key, strict=True) if name not in without]
        dims = {dim: values for dim, values in coords.items() if name not in without_dim[dim]}
        # A fit that has none of what was asked for shows no rows, and not its default of all.
        if _includes(names) or not _includes(keys):
            with suppress(NothingLeft):
                return summary(
                    fit, names or None, filter_vars=filter_vars, coords=dims, ci_kind="wald"
                )
        return summary(fit, ci_kind="wald").iloc[:0]

    return {name: rows(name, fit) for name, fit in fits.items()}


def _includes(keys: list[Any]) -> bool:
    """Whether the keys name something to keep, and not only things to leave out."""
    return bool(kept_and_dropped(list(map(str, keys)), ())[0])
