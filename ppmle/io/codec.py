"""Labels and arguments, which may be of any type, as netCDF variables and JSON.

An array becomes a variable. JSON holds only what netCDF cannot: the nesting of an argument, and
labels such as tuples. Each node that is not plain JSON is a list of a tag and its parts, and
reading builds only the types that are named here.
"""

import datetime as dt
import json
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum
from math import isfinite
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.extensions import ExtensionArray
from pytensor.graph import Variable

from ppmle.arrays import Array
from ppmle.problem.restrictions import AtLeast, AtMost, Equal


class _Type(NamedTuple):
    """A type, the parts of one of its values, and the value that has such parts."""

    kind: type
    parts: Callable[[Any], list[Any]]
    whole: Callable[..., object]


def _timestamp(text: str, zone: str | None, unit: Any) -> pd.Timestamp:
    moment = pd.Timestamp(text).as_unit(unit)
    return moment.tz_convert(zone) if zone else moment


def _index(values: Array | ExtensionArray, name: Hashable = None) -> pd.Index:
    return pd.Index(values, getattr(values, "dtype", None), name=name, tupleize_cols=False)


def _frame(columns: list[Array], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    series = {k: pd.Series(column, dtype=column.dtype) for k, column in enumerate(columns)}
    return pd.DataFrame(series, range(len(index))).set_axis(index).set_axis(names, axis=1)


def _values(column: pd.Index | pd.Series) -> Array | ExtensionArray:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _iso(kind: type[dt.date | dt.time]) -> _Type:
    return _Type(kind, lambda value: [value.isoformat()], kind.fromisoformat)


def _constraint(kind: type[Equal | AtLeast | AtMost]) -> _Type:
    return _Type(kind, lambda given: [given.quantity, given.value, given.name], kind)


# The tags belong to the format. A subclass comes before its base.
_TYPES = {
    "tuple": _Type(tuple, list, lambda *items: items),
    "list": _Type(list, list, lambda *items: list(items)),
    "set": _Type(set, list, lambda *items: set(items)),
    "frozenset": _Type(frozenset, list, lambda *items: frozenset(items)),
    "range": _Type(range, lambda steps: [steps.start, steps.stop, steps.step], range),
    "omitted": _Type(EllipsisType, lambda _: [], lambda: ...),
    "Equal": _constraint(Equal),
    "AtLeast": _constraint(AtLeast),
    "AtMost": _constraint(AtMost),
    "MultiIndex": _Type(
        pd.MultiIndex,
        lambda index: [list(index), list(index.names)],
        lambda items, names: pd.MultiIndex.from_tuples(items, names=names),
    ),
    "RangeIndex": _Type(
        pd.RangeIndex, lambda index: [index.start, index.stop, index.step], pd.RangeIndex
    ),
    "Index": _Type(pd.Index, lambda index: [_values(index), index.name], _index),
    "Series": _Type(
        pd.Series,
        lambda series: [_values(series), series.index, series.name],
        lambda values, index, name: pd.Series(values, index, values.dtype, name),
    ),
    "DataFrame": _Type(
        pd.DataFrame,
        lambda frame: [[_values(column) for _, column in frame.items()], *frame.axes],
        _frame,
    ),
    "Categorical": _Type(
        pd.Categorical, lambda c: [c.codes, c.categories, c.ordered], pd.Categorical.from_codes
    ),
    "DataArray": _Type(xr.DataArray, lambda a: [a.to_dict(data="array")], xr.DataArray.from_dict),
    # JSON has no NaN or infinity.
    "float": _Type(float, lambda value: [str(value)], float),
    "na": _Type(type(pd.NA), lambda _: [], lambda: pd.NA),
    "nat": _Type(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": _Type(
        pd.Timestamp, lambda t: [t.isoformat(), getattr(t.tz, "key", None), t.unit], _timestamp
    ),
    "duration": _Type(pd.Timedelta, lambda span: [span.isoformat()], pd.Timedelta),
    "period": _Type(pd.Period, lambda period: [str(period), period.freqstr], pd.Period),
    "interval": _Type(pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "datetime": _iso(dt.datetime),
    "date": _iso(dt.date),
    "time": _iso(dt.time),
    "timedelta": _Type(dt.timedelta, lambda d: [d.days, d.seconds, d.microseconds], dt.timedelta),
    "bytes": _Type(bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": _Type(Decimal, lambda value: [str(value)], Decimal),
}


class _Unstorable(Exception):
    """The value is no plain data: a function, for example."""


@dataclass
class Encoder:
    """Collects in ``arrays`` the variables that its JSON refers to."""

    arrays: dict[str, xr.Variable] = field(default_factory=dict)

    def text(self, value: object, name: str, otherwise: object = ...) -> str:
        """The value as JSON, or ``otherwise`` if it is no plain data."""
        try:
            return json.dumps(self._node(value, name), allow_nan=False)
        except _Unstorable:
            return self.text(otherwise, name)

    def store(self, values: Array | ExtensionArray | pd.Index, name: str) -> str:
        """Keep the values as a variable, and give its name, which is like this one if it can be."""
        values = _values(values) if isinstance(values, pd.Index) else values
        attrs = {"type": str(values.dtype)}
        if isinstance(values.dtype, pd.DatetimeTZDtype):
            data = pd.DatetimeIndex(values).tz_convert(None).to_numpy()
            # No name makes a zone of dateutil's again. The instants stay the same without it.
            if "(" in attrs["type"]:
                attrs["type"] = f"datetime64[{values.dtype.unit}, UTC]"
        elif isinstance(values, np.ndarray) and values.dtype.kind in "biufmM":
            data = values.astype(float, copy=False) if values.dtype.kind == "f" else values
        else:
            data = np.asarray(values, dtype=object)
            if not all(isinstance(item, str) and item.isprintable() for item in data.flat):
                texts = [self.text(item, name, f"{item}") for item in data.flat]
                data, attrs["content"] = np.reshape(texts, data.shape), "json"
        stem = name if re.fullmatch(r"[A-Za-z]\w{0,60}", name, re.ASCII) else "array"
        key = f"{stem}_{len(self.arrays)}"
        self.arrays[key] = xr.Variable([f"{key}_axis{k}" for k in range(data.ndim)], data, attrs)
        return key

    def _key(self, key: object, name: str) -> object:
        """A label of a class of the user's own keeps its text."""
        return json.loads(self.text(key, name, f"{key}"))

    def _node(self, value: object, name: str) -> object:
        match value:
            case np.datetime64():
                return self._node(pd.Timestamp(value), name)
            case np.timedelta64():
                return self._node(pd.Timedelta(value), name)
            case np.generic():
                return self._node(value.item(), name)
            case None | bool() | int() | str() if not isinstance(value, Enum):
                return value
            case float() if isfinite(value):
                return value
            case Mapping():
                pairs = ([self._key(k, name), self._node(v, name)] for k, v in value.items())
                return ["dict", *pairs]
        for tag, known in _TYPES.items():
            if isinstance(value, known.kind):
                return [tag, *(self._node(part, name) for part in known.parts(value))]
        if isinstance(value, Variable) and value.name:
            return value.name
        if isinstance(value, Variable) or not hasattr(value, "__array__"):
            raise _Unstorable
        array = value if isinstance(value, ExtensionArray) else np.asarray(value)
        if array.ndim and array.size:
            return ["array", self.store(array, name)]
        return self._node(array.tolist(), name)


@dataclass(frozen=True)
class Decoder:
    """Raises ``KeyError``, ``TypeError`` or ``ValueError`` for what it does not know."""

    arrays: Mapping[Hashable, xr.Variable]

    def from_text(self, text: str | bytes) -> Any:
        return self.value(json.loads(text))

    def value(self, node: Any) -> Any:
        match node:
            case ["array", name]:
                return self._array(name)
            case ["dict", *pairs]:
                return {self.value(key): self.value(item) for key, item in pairs}
            case [tag, *parts]:
                return _TYPES[tag].whole(*map(self.value, parts))
        return node

    def index(self, name: str) -> pd.Index:
        return _index(self._array(name))

    def _array(self, name: str) -> Array | ExtensionArray:
        data, attrs = self.arrays[name].to_numpy(), self.arrays[name].attrs
        if attrs.get("content") == "json":
            data = np.fromiter(map(self.from_text, data.flat), object).reshape(data.shape)
        dtype = pd.api.types.pandas_dtype(attrs["type"])
        if isinstance(dtype, pd.DatetimeTZDtype):
            return pd.DatetimeIndex(data, tz="UTC").astype(dtype).array
        return data.astype(dtype) if isinstance(dtype, np.dtype) else pd.array(data, dtype)
