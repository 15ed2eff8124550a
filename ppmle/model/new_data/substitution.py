"""A model's graphs at new values of its ``pm.Data``. The model itself is never touched."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable, ancestors

from ppmle.arrays import Array
from ppmle.errors import ModelError
from ppmle.model.labels import name_of
from ppmle.model.layout import Field
from ppmle.model.new_data.predictors import is_index, require_codes
from ppmle.model.reader import ModelGraph
from ppmle.text.wording import listing, suggestion


def containers(graph: ModelGraph) -> dict[str, Variable]:
    """The model's ``pm.Data``, by name."""
    shared = {v.name: v for v in graph.data if isinstance(v, SharedVariable)}
    return {v.name: shared[v.name] for v in graph.model.data_vars if v.name in shared}


def container(graph: ModelGraph, name: str, argument: str) -> Variable:
    if name not in (known := containers(graph)):
        raise ModelError(
            f"{argument}: the model has no pm.Data named {name!r}. A predictor that was given as "
            f"a plain array cannot be changed: declare it with pm.Data. {suggestion(name, known)}"
        )
    return known[name]


def with_new_data(graph: ModelGraph, data: Any, coords: Mapping[str, Any] | None) -> ModelGraph:
    """The graph with these data and labels. Its ``terms`` keep the shapes of the fit."""
    if isinstance(data, pd.DataFrame) and set(data) & set(containers(graph)):
        data = {name: data[name] for name in containers(graph) if name in data}
    if data is not None and not hasattr(data, "items"):
        raise ModelError(f"data takes a dict from names of pm.Data to values, not {data!r}.")
    items = () if data is None else data.items()
    raw = {container(graph, name_of(key), "data"): given for key, given in items}
    changes: dict[Variable, Any] = _with_numbers_spread(graph, raw)
    labels = dict(graph.coords)
    for variable, values in changes.items():
        given = raw[variable]
        dims = graph.model.named_vars_to_dims.get(variable.name, ())
        for axis, (dim, length) in enumerate(zip(dims, values.shape, strict=False)):
            if length != np.shape(graph.data[variable])[axis]:
                labels[dim] = range(length)
        if dims and isinstance(given, pd.Series | pd.DataFrame) and values.ndim == given.ndim:
            labels[dims[0]] = given.index
    _require_used(graph, list(changes))
    for dim, given in (coords or {}).items():
        if dim not in labels:
            raise ModelError(f"coords: the model has no dim {dim!r}. {suggestion(dim, labels)}")
        labels[dim] = given
        _require_length(graph, changes, dim, len(given))
    for dim, length in graph.model.dim_lengths.items():
        if length in graph.data and labels.get(dim) is not None:
            changes[length] = np.int64(len(labels[dim]))
    changes = {v: a for v, a in changes.items() if not np.array_equal(a, graph.data[v])}
    return replace(graph.with_data(changes), coords=labels)


def mismatch(
    fitted: ModelGraph, new: ModelGraph, name: str, outputs: Sequence[Variable], error: Exception
) -> ModelError:
    """Why these graphs cannot be computed at the new data."""
    if isinstance(error, IndexError):
        return ModelError(
            f"The new data of {name} hold a code that the fit has no estimate for: {error}. If it "
            "is a new group of a random effect, predict takes new_groups=True. If that is refused "
            "too, or in simulate, give the code of a fitted group that is like the new one."
        )
    before, after = ({v: np.shape(a) for v, a in graph.data.items()} for graph in (fitted, new))
    resized = {v: shape for v, shape in after.items() if shape != before.get(v, shape)}
    lengths = {before[v][0] for v in resized}
    used = [v for v in ancestors(outputs) if v.owner is None and v not in resized]
    shapes = {v: np.shape(v.data) if isinstance(v, Constant) else before.get(v, ()) for v in used}
    stale = [v for v, shape in shapes.items() if shape[:1] and shape[0] in lengths - {1}]
    known = set(containers(fitted).values())
    facts = [f"{v.name} has shape {shape}" for v, shape in resized.items() if v in known]
    facts += [f"{v.name} still has shape {shapes[v]}" for v in stale if v in known]
    advice = "Give every pm.Data that has a value for each row the same number of rows."
    if baked := [v for v in stale if v not in known]:
        facts.append(f"{baked[0].name or 'a plain array'} of shape {shapes[baked[0]]} is built in")
        advice = "Declare each predictor, offset and limit with pm.Data, and give it new values."
    elif own := [v for v in used if v in fitted.space.inputs and {*v.type.shape[:1]} & lengths]:
        facts.append(f"{own[0].name} has a value for each fitted row")
        advice = "Keep the number of rows (one number sets them all), or index it by a pm.Data."
    return ModelError(f"The data of {name} disagree in length: {listing(facts) or error}. {advice}")


def _with_numbers_spread(graph: ModelGraph, raw: Mapping[Variable, Any]) -> dict[Variable, Array]:
    """The new values as arrays. One number sets every row, however many the other data now have."""
    arrays = {v: _converted(graph, v, given) for v, given in raw.items()}
    new_length = {
        len(graph.data[v]): len(array) for v, array in arrays.items() if np.ndim(raw[v]) > 0
    }
    for v, array in arrays.items():
        if array.ndim and np.ndim(raw[v]) == 0:
            arrays[v] = array[:1].repeat(new_length.get(len(array), len(array)), axis=0)
    return arrays


def _converted(graph: ModelGraph, variable: Variable, given: Any) -> Array:
    name, old = variable.name, np.asarray(graph.data[variable])
    given = _in_fitted_order(graph.field(name, old.shape), given)
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"data: {name} needs numbers, coded as they were for the fit.") from None
    if values.ndim == 0:
        values = np.full(old.shape, values)
    if values.ndim != old.ndim or not values.size:
        raise ModelError(f"data: {name} had shape {old.shape}, so it cannot take {values.shape}.")
    if (bad := np.isnan(values)).any() and not np.isnan(old).any():
        row = np.argwhere(np.atleast_1d(bad))[0, 0]
        raise ModelError(f"data: {name} is NaN in row {row} (counting from 0).")
    require_codes(graph, variable, values, "data")
    if old.dtype.kind not in "iu" or not np.array_equal(values, np.round(values)):
        return values
    limits = np.iinfo(old.dtype)
    fits = limits.min <= values.min() and values.max() <= limits.max
    return values.astype(np.int64) if fits or is_index(graph, variable) else values


def _in_fitted_order(field: Field, given: Any) -> Any:
    """A labelled table, with its axes and its columns in the order that the fit had them in."""
    if isinstance(given, xr.DataArray) and set(given.dims) == set(field.dims):
        given = given.transpose(*field.dims)
        # The last axis may be that of new rows, as in a table of sites by days.
        if given.ndim == 2 and set(given.get_index(field.dims[1])) >= set(field.coords[1]):
            given = given.to_pandas()
    if not isinstance(given, pd.DataFrame) or len(field.dims) != 2:
        return given
    columns = field.coords[1]
    if isinstance(columns, pd.RangeIndex) or isinstance(given.columns, pd.RangeIndex):
        return given
    if missing := [column for column in columns if column not in given]:
        raise ModelError(f"data: {field.name} lacks the column {listing(missing)}.")
    return given[list(columns)]


def _require_used(graph: ModelGraph, variables: Sequence[Variable]) -> None:
    model = graph.model
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    used = ancestors([*model.basic_RVs, *model.deterministics, *model.potentials, *observed])
    if variables and set(variables).isdisjoint(used):
        raise ModelError(
            f"data: nothing in the model depends on {listing(v.name for v in variables)}. Build "
            "the model from what pm.Data returns, and not from the array that was passed to it."
        )


def _require_length(graph: ModelGraph, changes: Mapping, dim: str, length: int) -> None:
    for variable, values in changes.items():
        dims = list(graph.model.named_vars_to_dims.get(variable.name, ()))
        if dim in dims and values.shape[dims.index(dim)] != length:
            raise ModelError(
                f"coords has {length} labels along {dim}, but {variable.name} has shape "
                f"{values.shape}."
            )
