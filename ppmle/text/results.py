"""Results that are a DataFrame or a Dataset, as tables that are rounded for a reader."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.text import printout
from ppmle.text.numbers import estimate, number, p_value
from ppmle.text.table import MOST_PRINTED_ROWS, Table

NOTES = "ppmle_notes"  # The attribute that marks a DataFrame as a result, and holds its notes.
# The last dimension of a Dataset of intervals, and that of one of predictions.
COLUMN_DIMS = ("ci_bound", "statistic")
_FORMATS = {"statistic": ".2f", "t": ".2f", "z": ".2f", "df": ".4g", "df_resid": ".4g"}
_LIMITS_APART = 4  # A 95% interval is about this many standard errors long.


def result_table(frame: pd.DataFrame) -> Table:
    """Each row is rounded by its standard error, or else by the length of its interval."""
    if not frame.columns.is_unique:  # It was made from several results.
        return Table(frame)
    unit = frame["se"] if "se" in frame else pd.Series(np.nan, frame.index)
    if "se" not in frame and {"lower", "upper"} <= set(frame.columns):
        unit = (frame["upper"] - frame["lower"]) / _LIMITS_APART

    def written(name: Any, column: pd.Series) -> list:
        if column.dtype.kind != "f":
            return column.tolist()
        if name in _FORMATS:
            return [number(x, _FORMATS[name] if x < 1e4 else ".0f") for x in column]
        return list(map(p_value, column) if name == "p" else map(estimate, column, unit))

    # An infinite number of degrees of freedom in every row says only that there are none.
    shown = {
        k: x for k, x in frame.items() if not (k in ("df", "df_resid") and (x == np.inf).all())
    }
    cells = {name: np.array(written(name, x), dtype=object) for name, x in shown.items()}
    return Table(pd.DataFrame(cells, frame.index, dtype=object), notes=frame.attrs.get(NOTES, ()))


def as_frame(dataset: xr.Dataset) -> pd.DataFrame | None:
    """Intervals or predictions with a row for each element; None for any other Dataset."""
    dims = (dim for dim in COLUMN_DIMS if len(dataset.indexes.get(dim, ())))
    dim, arrays = next(dims, None), list(dataset.data_vars.values())
    if not arrays or any(dim not in array.dims or array.dtype.kind != "f" for array in arrays):
        return None
    labels = [label for a in arrays for label in _labels(a.isel({dim: 0}))]
    values = [a.transpose(..., dim).to_numpy().reshape(-1, a.sizes[dim]) for a in arrays]
    frame = pd.DataFrame(np.vstack(values), labels, dataset.indexes[dim].tolist())
    if any("method" in array.attrs for array in arrays):
        methods = [array.attrs.get("method", "") for array in arrays]
        frame["method"] = np.repeat(methods, list(map(len, values)))
    facts = dataset.attrs
    words = {"ci_prob": "confidence", "pi_prob": "prediction"}
    notes = [f"{100 * facts[k]:g}% {kind} intervals." for k, kind in words.items() if k in facts]
    if facts.get("cov_kind", "observed") != "observed":
        notes.append(f"Covariance: {facts['cov_kind']}.")
    frame.attrs[NOTES] = tuple(filter(None, [" ".join(notes), facts.get("notes")]))
    return frame


def _labels(array: xr.DataArray) -> list[str]:
    cells = product(*(array.get_index(dim).to_numpy() for dim in array.dims))
    return [
        f"{array.name}[{', '.join(map(str, own))}]" if own else f"{array.name}" for own in cells
    ]


class Tabulated(xr.Dataset):
    """A Dataset of intervals or predictions, which prints as a table for as long as it is one."""

    __slots__ = ()

    def __repr__(self) -> str:
        return printout.as_text([table]) if (table := self._table()) else super().__repr__()

    def _repr_html_(self) -> str:
        return printout.as_html([table]) if (table := self._table()) else super()._repr_html_()

    def _table(self) -> Table | None:
        if (frame := as_frame(self)) is None:
            return None
        shown = frame.iloc[:MOST_PRINTED_ROWS]
        if omitted := len(frame) - len(shown):
            more = f"and {omitted:,} more rows: see ppmle.export_table, or .to_dataframe()"
            shown.attrs[NOTES] = (more, *frame.attrs[NOTES])
        return result_table(shown)
