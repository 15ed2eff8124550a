"""Names, dims, coords and labels of the elements of a flat vector."""

from collections.abc import Iterator, Mapping, Sequence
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
from ppmle.wording import listing, suggestion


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
        padded = [*dims, *[None] * len(shape)][: len(shape)]
        names = [
            dim if dim and dim not in padded[:axis] else f"{name}_dim_{axis}"
            for axis, dim in enumerate(padded)
        ]
        indexes = []
        for dim, length in zip(padded, shape, strict=True):
            given = (coords or {}).get(dim) if dim else None
            usable = given is not None and len(given) == length
            indexes.append(
                pd.Index(given, tupleize_cols=False) if usable else pd.RangeIndex(length)
            )
        return cls(name, tuple(names), tuple(indexes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(index) for index in self.coords)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def labels(self) -> list[str]:
        if not self.dims:
            return [self.name]
        cells = product(*([f"{value}" for value in index.to_numpy()] for index in self.coords))
        return [f"{self.name}[{', '.join(cell)}]" for cell in cells]


@dataclass(frozen=True, eq=False)
class Layout:
    """Named arrays laid end to end in one vector."""

    fields: tuple[Field, ...]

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

    def locate(self, key: str, argument: str = "var_names") -> Indices:
        """The positions of a variable's elements, or of the one element with this label."""
        if key in self.slices:
            return np.arange(self.size)[self.slices[key]]
        wanted = str(key).replace(", ", ",")
        found = [k for k, label in enumerate(self.labels) if label.replace(", ", ",") == wanted]
        if len(found) > 1:
            raise ModelError(f"{argument}: {key!r} is ambiguous, because its coords repeat.")
        if not found:
            owner = next((f for f in self.fields if wanted.startswith(f"{f.name}[")), None)
            hint = suggestion(key, owner.labels if owner else self.names)
            raise ModelError(f"{argument}: the model has no parameter {key!r}. {hint}")
        return np.array(found, dtype=np.intp)

    def assignments(
        self, values: Mapping[Any, Any], argument: str
    ) -> Iterator[tuple[Indices, Vector]]:
        """Positions and numbers from ``{name, label or variable: value}``."""
        if not hasattr(values, "items"):
            raise ModelError(f"{argument} takes a dict from names to values, not {values!r}.")
        for given, value in values.items():
            key = getattr(given, "name", given)
            positions = self.locate(key, argument)
            field = self[key] if key in self.slices else Field(key, (), ())
            yield positions, _numbers(value, field, argument).ravel()

    def fill(self, vector: Vector, values: Mapping[Any, Any], argument: str) -> Vector:
        """A copy of the vector with these named values written in."""
        filled = np.array(vector, dtype=float)
        for positions, numbers in self.assignments(values, argument):
            filled[positions] = numbers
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
        """The vector with its labels. ``leading`` names any axes before the last."""
        arrays = self.split(np.array(vector))
        coords = {d: index for f in self.fields for d, index in zip(f.dims, f.coords, strict=True)}
        variables = {f.name: ((*leading, *f.dims), arrays[f.name]) for f in self.fields}
        return xr.Dataset(variables, {d: (d, index.to_numpy()) for d, index in coords.items()})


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
        value = pd.Series(value)
    if isinstance(value, pd.Series) and len(field.dims) == 1:
        if isinstance(value.index, pd.RangeIndex):
            return value
        value = xr.DataArray(value.to_numpy(), {field.dims[0]: value.index.to_numpy()}, field.dims)
    if not isinstance(value, xr.DataArray) or set(value.dims) != set(field.dims):
        return value
    for dim, index in zip(field.dims, field.coords, strict=True):
        if dim in value.indexes and not value.indexes[dim].equals(index):
            if len(missing := index.difference(value.indexes[dim])):
                raise ModelError(f"{argument}: {field.name} lacks {listing(missing)} along {dim}.")
            value = value.sel({dim: index.to_numpy()})
    return value.transpose(*field.dims)
