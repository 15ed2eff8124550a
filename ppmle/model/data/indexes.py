"""Puts values that carry a pandas index in the order of the data, or refuses them.

PyMC keeps the numbers of a column and drops its index, so the data's order is known only from the
response's coords, or from the frame of a Bambi model.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph import Constant, ancestors

from ppmle.arrays import Array, Mask
from ppmle.errors import ModelError
from ppmle.model.layout import is_count
from ppmle.model.reader import ModelGraph

# A column shows the order of the groups if it would fit them by chance less often than this.
_BY_CHANCE = 1e-6


def in_data_order(graph: ModelGraph, name: str, observed: Mask, given: Any, argument: str) -> Any:
    """``given`` with its labelled axes in the order of those of the observed variable."""
    if not isinstance(given, pd.Series | pd.DataFrame | xr.DataArray):
        return given
    field = graph.field(name, observed.shape)
    if isinstance(given, xr.DataArray):
        if set(given.dims) == set(dims := field.dims[: given.ndim]):
            given = given.transpose(*dims)
        indexes = [given.get_index(dim) for dim in given.dims]
    else:
        indexes = given.axes
    values = given.to_numpy()
    frame_index = getattr(graph.model[name].tag, "row_index", None)
    for axis, (index, labels) in enumerate(zip(indexes, field.coords, strict=False)):
        is_certain = axis == 0 and frame_index is not None and len(frame_index) == len(labels)
        labels = pd.Index(frame_index) if is_certain and frame_index is not None else labels
        if index.equals(labels):
            continue
        needed = np.moveaxis(observed, axis, 0).reshape(len(labels), -1).any(axis=1)
        is_comparable = is_certain or (not is_count(labels) and len(index) <= len(labels))
        is_unique = index.is_unique and labels.is_unique
        if is_comparable and is_unique and (index.get_indexer(labels)[needed] >= 0).all():
            aligned = values.take(index.get_indexer(labels), axis)
            # Coords that only shuffle 0, 1, 2 may be the frame's index, or a column of ids.
            if not is_certain and is_count(index) and not _is_same(aligned, values, argument):
                raise _unknown_order(argument, name)
            values = aligned
        elif axis == 0 and not _is_in_order(graph, index, values, argument):
            raise _unknown_order(argument, name)
    return values


def require_rows_in_order(graph: ModelGraph, frame: pd.DataFrame, argument: str) -> None:
    """Refuses a model that was built from the frame's rows in another order, as far as it shows."""
    columns = [
        column.to_numpy(float, na_value=np.nan)
        for _, column in frame.select_dtypes(["number", "bool"]).items()
    ]

    def is_among(array: Array, arrays: list[Array]) -> bool:
        return any(np.array_equal(array, other, equal_nan=True) for other in arrays)

    responses = (graph.data[term.observed] for term in graph.terms if term.observed is not None)
    if any(is_among(response, columns) for response in responses):
        return
    # Not the columns of a design: a dummy may have as many ones as some other column has.
    vectors = (array for array in _with_rows(graph, len(frame)) if array.ndim == 1)
    others = [array for array in vectors if not is_among(array, columns)]
    ordered = [np.sort(column) for column in columns] if others else []
    if any(is_among(np.sort(array), ordered) for array in others):
        raise ModelError(
            f"{argument}: the model has the rows of the data in another order, so a column of the "
            "data no longer lines up with them. Sort the data before the model is built."
        )


def _is_in_order(graph: ModelGraph, index: pd.Index, values: Array, argument: str) -> bool:
    """Whether the index shows no reordering, or the model's own data are in the same order."""
    if index.is_monotonic_increasing or _is_concatenated(index):
        return True
    unmoved = values[index.factorize(sort=True)[0].argsort(kind="stable")]
    if _is_same(unmoved, values, argument):
        return True

    def shows_order(column: Array) -> bool:
        if _is_same(column, values, argument):
            return True
        is_grouping = argument == "groups" and values.ndim == 1
        return is_grouping and _is_group_level(column, values) > _is_group_level(column, unmoved)

    tables = (array.reshape(len(array), -1) for array in _with_rows(graph, len(values)))
    columns = [column for table in tables for column in table.T]
    return any(map(shows_order, columns)) or _is_made_of(index, columns)


def _is_made_of(index: pd.Index, columns: list[Array]) -> bool:
    """Whether the model's data are the index itself, as with the counts of ``value_counts``."""
    levels = (index.get_level_values(k).to_numpy() for k in range(index.nlevels))
    return index.is_unique and all(
        any(pd.Index(level).equals(pd.Index(column)) for column in columns) for level in levels
    )


def _is_group_level(column: Array, groups: Array) -> bool:
    """Whether it has one value in each group, beyond chance, as a group's treatment has."""
    codes, labels = pd.factorize(groups, use_na_sentinel=False)
    of_group = np.empty(len(labels), column.dtype)
    of_group[codes] = column
    if not np.array_equal(of_group[codes], column):
        return False
    shares = np.unique(column, return_counts=True)[1] / column.size
    return bool((shares @ shares) ** (column.size - len(labels)) < _BY_CHANCE)


def _is_concatenated(index: pd.Index) -> bool:
    """Whether it counts from zero again and again, as ``pd.concat`` leaves it."""
    return index.dtype.kind in "iu" and bool(((np.diff(index) == 1) | (index[1:] == 0)).all())


def _is_same(first: Array, second: Array, argument: str) -> bool:
    """Groups are the same if they join the same rows, whatever their labels."""
    if first.shape != second.shape:
        return False
    if argument == "groups":
        return np.array_equal(pd.factorize(first.ravel())[0], pd.factorize(second.ravel())[0])
    return pd.Index(first.ravel()).equals(pd.Index(second.ravel()))


def _with_rows(graph: ModelGraph, length: int) -> Iterator[Array]:
    """The model's vectors and matrices of data that have this many rows."""
    # Small arrays and masks stay in the graphs, as constants.
    leaves = ancestors([term.logp for term in graph.terms])
    values = [*graph.data.values(), *(v.data for v in leaves if isinstance(v, Constant))]
    arrays = (array for array in values if isinstance(array, np.ndarray))
    return (array for array in arrays if array.ndim in (1, 2) and len(array) == length)


def _unknown_order(argument: str, name: str) -> ModelError:
    return ModelError(
        f"{argument} has a pandas index that may be in another order than the rows of {name}, and "
        "PyMC does not keep the index of the data. If it is a column of the very frame that the "
        f"model was built from, pass {argument}=column.to_numpy(). If not, pass "
        "column.loc[frame.index].to_numpy()."
    )
