"""The data of ``fit_distribution``: each observation as the range that it is known to lie in."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ppmle.arrays import Indices, Mask, Vector
from ppmle.errors import ModelError
from ppmle.text.wording import counted, listing, row_numbers

_SIDES = {"left": -1, "none": 0, "right": 1, -1: -1, 0: 0, 1: 1}
_NUMERIC = ("floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclass(frozen=True, eq=False)
class Sample:
    """Observation i is censored to [lower, upper], and truncated to [floor, ceiling].

    ``rows`` are the positions in the user's data, which may also have held missing values.
    ``index`` is that of the user's data, if they came from pandas.
    """

    lower: Vector
    upper: Vector
    floor: Vector
    ceiling: Vector
    weights: Vector | None
    rows: Indices
    n_given: int
    n_missing: int
    name: str
    index: pd.Index | None

    @cached_property
    def is_exact(self) -> Mask:
        return self.lower == self.upper

    @property
    def has_intervals(self) -> bool:
        return bool((np.isfinite(self.upper - self.lower) & ~self.is_exact).any())

    @property
    def is_truncated(self) -> bool:
        return bool(np.isfinite(self.floor).any() or np.isfinite(self.ceiling).any())

    @cached_property
    def counts(self) -> Vector:
        return np.ones(self.lower.size) if self.weights is None else self.weights

    @cached_property
    def values(self) -> Vector:
        """A finite value in each range: its middle, or its one end."""
        lower = np.where(np.isfinite(self.lower), self.lower, self.upper)
        upper = np.where(np.isfinite(self.upper), self.upper, self.lower)
        with np.errstate(invalid="ignore"):  # An infinite value is refused by name later.
            return lower + (upper - lower) / 2

    def refuse(self, wrong: Mask, message: str) -> None:
        if wrong.any():
            shown = listing(str(value).removesuffix(".0") for value in self.values[wrong])
            raise ModelError(f"{message}: see {row_numbers(self.rows[wrong])}, with {shown}.")


def read_sample(
    data: Any, censored: Any = None, upper: Any = None, truncation: Any = None, weights: Any = None
) -> Sample:
    values = as_floats(data, "data")
    size = values.size
    index = data.index if isinstance(data, pd.Series | pd.DataFrame) else None
    low, high = _censoring_limits(values, censored, upper, index)
    floor, ceiling = _truncation_limits(truncation, size, index)
    counts = np.ones(size) if weights is None else as_floats(weights, "weights", size, index)
    if (wrong := ~(np.isfinite(counts) & (counts >= 0))).any():
        raise ModelError(f"weights must be finite and at least 0: see {row_numbers(wrong)}.")
    is_missing = np.isnan(low) | (np.isneginf(low) & np.isposinf(high))
    kept = np.flatnonzero(~is_missing & (counts > 0))
    if not kept.size:
        raise ModelError("data holds no observations.")
    name = getattr(data, "name", None)
    sample = Sample(
        lower=low[kept],
        upper=high[kept],
        floor=floor[kept],
        ceiling=ceiling[kept],
        weights=None if weights is None else counts[kept],
        rows=kept,
        n_given=size,
        n_missing=int(is_missing.sum()),
        name=name if isinstance(name, str) and name else "value",
        index=index,
    )
    sample.refuse(~np.isfinite(sample.values), "data must be finite")
    sample.refuse(sample.lower > sample.upper, "upper must not be below data")
    outside = (sample.upper < sample.floor) | (sample.lower > sample.ceiling)
    sample.refuse(outside, "No observation can lie outside the truncation")
    return sample


def as_floats(
    column: Any, argument: str, size: int | None = None, index: pd.Index | None = None
) -> Vector:
    """A list, array, or pandas or Polars column as floats, with NaN for what is missing."""
    cells = _cells(_aligned(column, index, argument), argument, size)
    if pd.api.types.infer_dtype(cells.dropna()) not in _NUMERIC:
        first = next((c for c in cells.dropna() if not isinstance(c, Real)), cells.iloc[0])
        raise ModelError(f"{argument} must hold numbers, not values such as {first!r}.")
    return cells.to_numpy(dtype=float, na_value=np.nan)


def _aligned(column: Any, index: pd.Index | None, argument: str) -> Any:
    """A pandas column in the order of the data's index, if it has the same labels in another."""
    if index is None or not isinstance(column, pd.Series | pd.DataFrame):
        return column
    has_same_labels = len(column) == len(index) and index.isin(column.index).all()
    if column.index.equals(index) or not has_same_labels:
        return column
    if not index.is_unique:
        raise ModelError(
            f"The index of {argument} is in another order than that of data, and its labels "
            "repeat. Take both from one frame."
        )
    return column.loc[index]


def _cells(column: Any, argument: str, size: int | None) -> pd.Series:
    if not hasattr(column, "__array__"):
        is_many = pd.api.types.is_list_like(column) and not isinstance(column, dict | set)
        column = np.array(list(column) if is_many else column, dtype=object)
    array = np.asanyarray(column)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        shape = f"shape {array.shape}" if array.ndim else f"a single {type(array.item()).__name__}"
        raise ModelError(f"{argument} must be one column of values, not {shape}.")
    if size is not None and array.size != size:
        raise ModelError(f"{argument} has {counted(array.size, 'value')}, but data has {size:,}.")
    return pd.Series(array)


def _censoring_limits(
    values: Vector, censored: Any, upper: Any, index: pd.Index | None
) -> tuple[Vector, Vector]:
    if upper is not None:
        if censored is not None:
            raise ModelError(
                "Give censored= or upper=, not both. With upper=, an end at -inf or inf says "
                "that an observation is censored on that side."
            )
        ends = as_floats(upper, "upper", values.size, index)
        # Some programs write NaN for an exact value here, and others for an open end.
        if (wrong := np.isnan(ends) != np.isnan(values)).any():
            raise ModelError(
                f"One of data and upper is missing in {row_numbers(wrong)}. Write -inf or inf for "
                "an open end, and the same value in both for an exact observation."
            )
        return values, ends
    if censored is None:
        return values, values
    marks = _cells(_aligned(censored, index, "censored"), "censored", values.size)
    sides = np.array([_SIDES.get(mark, np.nan) for mark in marks])
    if (wrong := np.isnan(sides) & ~np.isnan(values)).any():
        raise ModelError(
            'censored takes "right", 1 or True; "left" or -1; and "none", 0 or False, not '
            f"{marks[wrong].tolist()[0]!r}: see {row_numbers(wrong)}."
        )
    sides[np.isnan(values)] = 0
    return np.where(sides < 0, -np.inf, values), np.where(sides > 0, np.inf, values)


def _truncation_limits(truncation: Any, size: int, index: pd.Index | None) -> tuple[Vector, Vector]:
    if truncation is None:
        truncation = (None, None)
    if not isinstance(truncation, tuple | list) or len(truncation) != 2:
        raise ModelError("truncation takes a pair (lower, upper), with None for an open end.")

    def end(given: Any, absent: float) -> Vector:
        given = absent if given is None else given
        column = np.full(size, given) if np.isscalar(given) else given
        return as_floats(column, "truncation", size, index)

    floor, ceiling = end(truncation[0], -np.inf), end(truncation[1], np.inf)
    if (wrong := ~(floor < ceiling)).any():
        raise ModelError(f"truncation needs a lower end below the upper: see {row_numbers(wrong)}.")
    return floor, ceiling
