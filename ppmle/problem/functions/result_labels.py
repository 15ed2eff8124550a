"""The dims and coords of what a user's function returns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Array, Vector
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.layout import Field
from ppmle.problem.functions.quantity import Quantity

_SAME_VALUE = 1e-9  # With labelled arguments, a function must give its values to this error.
_MOST_COMPARED = 2000  # The slopes of a larger result in each element would take too long.


def own_labels(name: str, result: Any, shape: tuple[int, ...]) -> Field | None:
    """Those of a dict of numbers, or of a Series, a DataFrame or a DataArray."""
    if isinstance(result, dict):
        axes: Sequence[pd.Index] = [pd.Index(list(result), tupleize_cols=False)]
    elif isinstance(result, xr.DataArray):
        axes = [result.get_index(dim) for dim in result.dims]
    else:
        axes = getattr(result, "axes", ()) if isinstance(result, pd.Series | pd.DataFrame) else ()
    if not axes or tuple(map(len, axes)) != shape:
        return None
    dims = tuple(str(index.name or f"{name}_dim_{k}") for k, index in enumerate(axes))
    return Field(name, dims, tuple(index.to_flat_index() for index in axes))


def carried_labels(name: str, call: Callable[[], Any], wanted: Array) -> Field | None:
    """Those that xarray carries through a call with labelled arguments, if it gives ``wanted``.

    It does not where xarray pairs by label what NumPy pairs by position, as in ``b[1:] - b[:-1]``.
    """
    with suppress(Exception), np.errstate(all="ignore"):  # A function need not take DataArrays.
        result = call()
        found = own_labels(name, result, wanted.shape)
        if found and np.allclose(result, wanted, _SAME_VALUE, 0, equal_nan=True):
            return found
    return None


def elementwise_labels(
    name: str, function: VectorFunction, shape: tuple, used: Sequence[Quantity], x: Vector
) -> Field | None:
    """Those of a variable each of whose elements moves the result's in the same place, alone."""
    for variable in used:
        if variable.field.shape == shape and variable.size <= _MOST_COMPARED:
            own = variable.function.jacobian(x) != 0
            moved = function.jacobian(x) != 0
            if own.any() and np.array_equal(moved & own.any(axis=0), own) and own.sum(0).max() == 1:
                return Field(name, variable.field.dims, variable.field.coords)
    return None
