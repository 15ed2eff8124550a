"""Records as a JSON tree, with their arrays laid end to end in two pools of numbers.

Every node that is not plain JSON is a list: a tag, then the parts. Reading builds only the
types that are named here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from math import isfinite, prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.basic import Variable

from ppmle.arrays import Array
from ppmle.fitting.result import Fit
from ppmle.fitting.stored import Derived, Stored
from ppmle.io.labels import SCALARS
from ppmle.model.layout import Field, Layout
from ppmle.optimize.findings import Finding, Status
from ppmle.optimize.local.search import Settings
from ppmle.optimize.solution import Peak, Solution, Trouble
from ppmle.problem.constraints import AtLeast, AtMost, Equal
from ppmle.problem.functions.quantity import Estimates

_FIT = (Fit, Stored, Derived, Estimates, Finding, Layout, Field, Solution, Peak, Settings)
RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (*_FIT, Equal, AtLeast, AtMost)}
_ENUMS: dict[str, Any] = {kind.__name__: kind for kind in (Status, Trouble)}


class Unstorable(Exception):
    """The value is no plain data: a function, for example."""


@dataclass
class Encoder:
    floats: list[Array] = field(default_factory=list)
    integers: list[Array] = field(default_factory=list)
    _sizes: dict[bool, int] = field(default_factory=lambda: {True: 0, False: 0})

    def encode(self, value: Any) -> Any:
        name = type(value).__name__
        if _ENUMS.get(name) is type(value):
            return ["enum", name, value.value]
        if RECORDS.get(name) is type(value):
            parts = {part.name: self.encode(getattr(value, part.name)) for part in fields(value)}
            return ["record", name, parts]
        match value:
            case np.datetime64() | np.timedelta64():
                return ["item", self._array(np.asarray(value))]
            case np.generic():
                return self.encode(value.item())
            case None | bool() | int() | str() if not isinstance(value, Enum):
                return value
            case float() if isfinite(value):
                return value
            case Variable() if value.name:
                return value.name
            case np.ndarray():
                return self._array(value)
            case tuple():
                return ["tuple", *map(self.encode, value)]
            case list() | set() | frozenset():
                return ["list", *map(self.encode, value)]
            case xr.Dataset() | xr.DataArray():
                return [name, self.encode(value.to_dict(data="array"))]
            case Mapping():
                return ["dict", *([self._label(k), self.encode(v)] for k, v in value.items())]
        return self._table(value) or self._scalar(value)

    def _table(self, value: Any) -> list[Any] | None:
        match value:
            case pd.RangeIndex():
                steps = range(value.start, value.stop, value.step)
                return ["Index", self.encode(steps), self._label(value.name)]
            case pd.MultiIndex():
                return ["MultiIndex", self._label(list(value)), self._label(list(value.names))]
            case pd.Index():
                return ["Index", self._column(value), self._label(value.name)]
            case pd.Series():
                return [
                    "Series",
                    self._column(value),
                    self.encode(value.index),
                    self._label(value.name),
                ]
            case pd.DataFrame():
                columns = ["list", *(self._column(column) for _, column in value.items())]
                return ["DataFrame", columns, self.encode(value.index), self.encode(value.columns)]
            case pd.Categorical():
                return [
                    "Categorical",
                    *map(self.encode, (value.codes, value.categories, value.ordered)),
                ]
            case pd.api.extensions.ExtensionArray():
                return ["ExtensionArray", self._label(list(value)), str(value.dtype)]
        return None

    def _column(self, column: pd.Index | pd.Series) -> Any:
        return self.encode(
            column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
        )

    def _scalar(self, value: Any) -> list[Any]:
        for tag, scalar in SCALARS.items():
            if isinstance(value, scalar.kind):
                return [tag, *map(self.encode, scalar.parts(value))]
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        raise Unstorable(type(value).__name__)

    def _label(self, value: Any) -> Any:
        """A label of some type of the user's own keeps its text."""
        if isinstance(value, list):
            return ["list", *map(self._label, value)]
        try:
            return self.encode(value)
        except Unstorable:
            return f"{value}"

    def _array(self, array: Array) -> list[Any]:
        if array.dtype.kind not in "fbiumM":
            return [
                "objects",
                self._label(array.ravel().tolist()),
                str(array.dtype),
                ["tuple", *array.shape],
            ]
        is_float = array.dtype.kind == "f"
        pool, kind = (self.floats, np.float64) if is_float else (self.integers, np.int64)
        pool.append(np.asarray(array).astype(kind, copy=False).ravel())
        self._sizes[is_float] += array.size
        return [
            "array",
            self._sizes[is_float] - array.size,
            str(array.dtype),
            ["tuple", *array.shape],
        ]


@dataclass(frozen=True)
class Decoder:
    """Raises ``KeyError``, ``TypeError`` or ``ValueError`` for a tree that it does not know."""

    floats: Array
    integers: Array

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        match node:
            case ["record", name, dict(parts)]:
                return RECORDS[name](**{key: self.decode(part) for key, part in parts.items()})
            case ["dict", *pairs]:
                return {self.decode(key): self.decode(value) for key, value in pairs}
        return self._built(node[0], [self.decode(part) for part in node[1:]])

    def _built(self, tag: str, parts: list[Any]) -> Any:
        node: Any = (tag, *parts)
        match node:
            case "list", *items:
                return items
            case "tuple", *items:
                return tuple(items)
            case "enum", name, value:
                return _ENUMS[name](value)
            case "array", start, dtype, shape:
                pool = self.floats if np.dtype(dtype).kind == "f" else self.integers
                return pool[start : start + prod(shape)].astype(dtype).reshape(shape)
            case "objects", items, dtype, shape:
                return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)
            case "item", array:
                return array[()]
            case (("Dataset" | "DataArray"), description):
                return getattr(xr, tag).from_dict(description)
            case "Index", values, name:
                return pd.Index(
                    values, getattr(values, "dtype", None), name=name, tupleize_cols=False
                )
            case "MultiIndex", items, names:
                return pd.MultiIndex.from_tuples(items, names=names)
            case "Series", values, index, name:
                return pd.Series(values, index, values.dtype, name)
            case "DataFrame", columns, index, names:
                series = {
                    k: pd.Series(column, dtype=column.dtype) for k, column in enumerate(columns)
                }
                return (
                    pd.DataFrame(series, range(len(index))).set_axis(index).set_axis(names, axis=1)
                )
            case "Categorical", codes, categories, ordered:
                return pd.Categorical.from_codes(codes, categories, ordered)
            case "ExtensionArray", items, dtype:
                return pd.array(items, dtype)
        return SCALARS[tag].whole(*parts)
