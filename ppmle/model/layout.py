"""Names, dims, coords and labels of the elements of a flat vector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arrays import Array, Indices, Vector
from ppmle.errors import ModelError
from ppmle.model.labels import are_same, matching, name_of, owner_of
from ppmle.text.results import COLUMN_DIMS, Tabulated
from ppmle.text.wording import listing, suggestion


@dataclass(frozen=True, eq=False)
class Field:
    """One named array, with a coordinate index for each of its dims."""

    name: str
    dims: tuple[str, ...]
    coords: tuple[pd.Index, ...]

    @classmethod
    def of(
        cls,
        name: str,
        shape: Sequence[int],
        dims: Sequence[str | None] = (),
        coords: Mapping[str, Any] | None = None,
    ) -> "Field":
        """Fill in what is not given as ArviZ would: ``beta_dim_0``, counted from zero."""
        names, indexes = [], []
        for axis, length in enumerate(shape):
            dim = dims[axis] if axis < len(dims) else None
            names.append(dim if dim and dim not in dims[:axis] else f"{name}_dim_{axis}")
            given = coords.get(dim) if dim and coords else None
            has_labels = given is not None and len(given) == length
            indexes.append(pd.Index(given if has_labels else range(length), tupleize_cols=False))
        return cls(name, tuple(names), tuple(indexes))

    @classmethod
    def of_array(cls, array: xr.DataArray) -> "Field":
        dims = tuple(map(str, array.dims))
        return cls(str(array.name), dims, tuple(map(array.get_index, dims)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(index) for index in self.coords)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def labels(self) -> list[str]:
        if not self.dims:
            return [self.name]
        return [f"{self.name}[{cell}]" for cell in self._cells]

    @property
    def _cells(self) -> list[str]:
        texts = ([f"{value}" for value in index.to_numpy()] for index in self.coords)
        return [", ".join(cell) for cell in product(*texts)]

    def without_axis(self, axis: int) -> "Field":
        dims, coords = ((*part[:axis], *part[axis + 1 :]) for part in (self.dims, self.coords))
        return Field(self.name, dims, coords)

    def take(self, positions: Indices) -> "Field":
        """The elements at these flat positions, in this order and with the same labels."""
        if np.array_equal(positions, np.arange(self.size)):
            return self
        picks = [pd.unique(axis) for axis in np.unravel_index(positions, self.shape)]
        indexes = tuple(index[pick] for index, pick in zip(self.coords, picks, strict=True))
        block = Field(self.name, self.dims, indexes)
        held = np.arange(self.size).reshape(self.shape)[np.ix_(*picks)].ravel()
        if np.array_equal(held, positions):
            return block
        places = pd.Index(held).get_indexer(positions)
        cells = pd.Index(block._cells)[places]
        return Cells(self.name, (f"{self.name}_element",), (cells,), block, places)

    def labelled(self, values: Array, leading: Sequence[str] = ()) -> xr.DataArray:
        """Values in the field's shape, after any leading axes, with its dims and coords."""
        coords = {d: (d, index.to_numpy()) for d, index in zip(self.dims, self.coords, strict=True)}
        return xr.DataArray(values, coords, (*leading, *self.dims), self.name)


@dataclass(frozen=True, eq=False)
class Cells(Field):
    """Elements that do not fill a block of their variable, in a row, and their places in it."""

    block: Field
    places: Indices

    def labelled(self, values: Array, leading: Sequence[str] = ()) -> xr.DataArray:
        padded = np.full((*values.shape[:-1], self.block.size), np.nan)
        padded[..., self.places] = values
        return self.block.labelled(padded.reshape(values.shape[:-1] + self.block.shape), leading)


@dataclass(frozen=True, eq=False)
class Layout:
    """Named arrays laid end to end in one vector."""

    fields: tuple[Field, ...]

    @classmethod
    def of_dataset(cls, dataset: xr.Dataset) -> "Layout":
        return cls(tuple(map(Field.of_array, dataset.data_vars.values())))

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = list(accumulate((field.size for field in self.fields), initial=0))
        return {field.name: slice(*ends[k : k + 2]) for k, field in enumerate(self.fields)}

    @cached_property
    def labels(self) -> list[str]:
        return [label for field in self.fields for label in field.labels]

    @property
    def names(self) -> list[str]:
        return list(self.slices)

    @property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    def __getitem__(self, name: str) -> Field:
        return self.fields[self.names.index(name)]

    def matches(self, other: "Layout") -> bool:
        """Whether it has the same variables, whose labels have the same values."""
        return self.names == other.names and all(
            ours.shape == theirs.shape and all(map(are_same, ours.coords, theirs.coords))
            for ours, theirs in zip(self.fields, other.fields, strict=True)
        )

    def locate(self, key: str, argument: str = "var_names") -> Indices:
        """The positions of a variable's elements, or of the one element with this label."""
        if key in self.slices:
            return np.arange(self.size)[self.slices[key]]
        owner = owner_of(key, self.names)
        found = [] if owner is None else matching(key, self[owner].labels)
        if len(found) > 1:
            raise ModelError(f"{argument}: {key!r} is ambiguous, because its coords repeat.")
        if owner is None or not found:
            hint = suggestion(key, self.names if owner is None else self[owner].labels)
            raise ModelError(f"{argument}: the model has no parameter {key!r}. {hint}")
        return self.slices[owner].start + np.array(found, dtype=np.intp)

    def fill(self, vector: Vector, values: Mapping[Any, Any], argument: str) -> Vector:
        """A copy of the vector with ``{name, label or variable: value}`` written in."""
        if not hasattr(values, "items"):
            raise ModelError(f"{argument} takes a dict from names to values, not {values!r}.")
        filled = np.array(vector, dtype=float)
        for given, value in values.items():
            key = name_of(given)
            positions = self.locate(key, argument)
            field = self[key] if key in self.slices else Field(key, (), ())
            filled[positions] = _numbers(value, field, argument).ravel()
        return filled

    def split(self, vector: Array) -> dict[str, Array]:
        """The named arrays in the last axis of ``vector``."""
        batch = vector.shape[:-1]
        return {
            f.name: vector[..., self.slices[f.name]].reshape(batch + f.shape) for f in self.fields
        }

    def join(self, arrays: Mapping[Any, Any] | xr.Dataset) -> Vector:
        """The inverse of ``split``, for one point."""
        parts = [np.asarray(arrays[name], dtype=float).ravel() for name in self.names]
        return np.concatenate([np.empty(0), *parts])

    def dataset(self, vector: Array, leading: Sequence[str] = ()) -> xr.Dataset:
        """The vector with its labels. ``leading`` names any axes before the last.

        Variables that hold different parts of one dim are padded with NaN. With a leading
        axis of limits or of statistics, the result prints as a table.
        """
        kind = xr.Dataset if set(leading).isdisjoint(COLUMN_DIMS) else Tabulated
        arrays = self.split(np.array(vector))
        coords: dict[str, pd.Index] = {}
        is_plain = all(
            not isinstance(f, Cells) and coords.setdefault(dim, index).equals(index)
            for f in self.fields
            for dim, index in zip(f.dims, f.coords, strict=True)
        )
        if not is_plain:
            parts = [f.labelled(arrays[f.name], leading) for f in self.fields]
            return kind(xr.merge(parts, join="outer", compat="no_conflicts").data_vars)
        variables = {f.name: ((*leading, *f.dims), arrays[f.name]) for f in self.fields}
        return kind(variables, {d: (d, index.to_numpy()) for d, index in coords.items()})


def is_count(index: pd.Index) -> bool:
    """Whether it is 0, 1, 2 and so on, as pandas and ArviZ label what has no labels."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def _numbers(value: Any, field: Field, argument: str) -> Array:
    value = _aligned(value, field, argument)
    try:
        numbers = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"{argument}: {field.name} needs numbers, not {value!r}.") from None
    if numbers.ndim and numbers.shape != field.shape:
        raise ModelError(
            f"{argument}: {field.name} has shape {field.shape}, "
            f"but the value given has shape {numbers.shape}."
        )
    if np.isnan(numbers).any():
        raise ModelError(f"{argument}: the value of {field.name} is NaN.")
    return np.broadcast_to(numbers, field.shape)


def _aligned(value: Any, field: Field, argument: str) -> Any:
    """Labelled input goes by its labels, not by its order."""
    if isinstance(value, Mapping):
        keys = pd.Index(list(value), tupleize_cols=False)
        value = pd.Series(list(value.values()), keys)
    if isinstance(value, pd.Series | pd.DataFrame) and value.ndim == len(field.dims):
        axes = zip(field.dims, value.axes, strict=True)
        coords = {dim: index.to_numpy() for dim, index in axes if not is_unlabelled(index)}
        value = xr.DataArray(value.to_numpy(), coords, field.dims)
    if not isinstance(value, xr.DataArray) or set(value.dims) != set(field.dims):
        return value
    for dim, index in zip(field.dims, field.coords, strict=True):
        if dim in value.indexes and not value.indexes[dim].equals(index):
            if len(missing := index.difference(value.indexes[dim])):
                raise ModelError(f"{argument}: {field.name} lacks {listing(missing)} along {dim}.")
            value = value.sel({dim: index.to_numpy()})
    return value.transpose(*field.dims)


def is_unlabelled(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and is_count(index)
