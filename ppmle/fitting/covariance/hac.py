"""The sandwich for rows that are correlated over time."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppmle.arguments import require_choice
from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.covariance import ScoreVariance, Units
from ppmle.fitting.covariance.scores import checked_correction, residual_df, row_scores
from ppmle.problem.problem import Problem
from ppmle.problem.rows.alignment import first_axis_positions
from ppmle.problem.rows.groups import cluster_sums, group_codes
from ppmle.text.wording import counted


def _parzen(u: Vector) -> Vector:
    return np.where(u <= 0.5, 1 - 6 * u**2 + 6 * u**3, 2 * np.maximum(1 - u, 0) ** 3)


def _quadratic_spectral(u: Vector) -> Vector:
    z = 6 * np.pi * u / 5
    return 3 * (np.sin(z) / z - np.cos(z)) / z**2


_KERNELS: dict[str, Callable[[Vector], Vector]] = {
    "bartlett": lambda u: np.maximum(1 - u, 0),
    "parzen": _parzen,
    "quadratic-spectral": _quadratic_spectral,
    "uniform": lambda u: (u < 1).astype(float),
}


def autocorrelated(
    problem: Problem,
    x: Vector,
    basis: Matrix,
    *,
    lags: int | None = None,
    kernel: str = "bartlett",
    time: Any = None,
    correction: str = "HC0",
) -> ScoreVariance:
    """Newey and West (1987). Rows of the same time are summed first (Driscoll and Kraay 1998)."""
    from scipy.signal import fftconvolve  # Slow to import, and only this needs it.

    if not problem.has_rows:
        raise ModelError(
            '"hac" needs all the rows in order, and those of this fit lie in partitions. Use '
            '"cluster", with a column that labels long blocks of time.'
        )
    correction = checked_correction(correction)
    require_choice("kernel", kernel, _KERNELS)
    scores, counts = row_scores(problem, x, basis)
    series = cluster_sums(scores, counts, periods := _periods(problem, time, counts))
    if (length := len(series)) < 2:
        raise ModelError("HAC needs at least two distinct times.")
    # The default is Newey and West's (1994) rule of thumb.
    lags = min(int(4 * (length / 100) ** (2 / 9)), length - 2) if lags is None else lags
    if not isinstance(lags, Integral) or not 0 <= lags < length:
        raise ModelError(f"lags must be a whole number from 0 to {length - 1}, not {lags!r}.")
    decay = np.trim_zeros(_KERNELS[kernel](np.arange(1, length) / (lags + 1)), "b")
    window = np.concatenate([decay[::-1], [1.0], decay])
    total = series.T @ fftconvolve(series, window[:, None], mode="same", axes=0)
    n = counts.sum()
    factor = n / residual_df(n, basis) if correction == "HC1" else 1.0
    note = f"HAC with the {kernel} kernel and {counted(lags, 'lag')}."
    units = Units(series.T @ series, lambda _: periods)
    return ScoreVariance(factor * (total + total.T) / 2, (note,), (units,))


def _periods(problem: Problem, time: Any, counts: Vector) -> Indices:
    if time is not None:
        return group_codes(problem.graph, problem.likelihood, _sortable(time), "time")
    if problem.likelihood.row_of_observation is not None or not np.isin(counts, (0, 1)).all():
        raise ModelError("With weights or random effects the rows have no order: give HAC time=.")
    return np.resize(first_axis_positions(problem.graph), counts.size)


def _sortable(time: Any) -> Any:
    """Times whose sorted order is their order in time, which that of text need not be."""
    if isinstance(time, Mapping):
        return {name: _sortable(own) for name, own in time.items()}
    if np.ndim(time) != 1 or np.ma.is_masked(time):
        return time
    column = time.to_series() if isinstance(time, xr.DataArray) else pd.Series(time)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return column.cat.codes.where(column.notna())
    if pd.api.types.infer_dtype(text := column.astype(object)) != "string":
        return time
    for parse in (pd.to_numeric, partial(pd.to_datetime, format="ISO8601", utc=True)):
        with suppress(ValueError):
            return parse(text)
    if not text.dropna().drop_duplicates().is_monotonic_increasing:
        raise ModelError(
            "time is text whose alphabetical order may not be its order in time. Give numbers, "
            "dates or an ordered Categorical."
        )
    return time
