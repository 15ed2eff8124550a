"""The variance of the total score, estimated from the rows' scores."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.unreplicated import Units, units_of
from ppmle.model.response.declared import data_terms
from ppmle.problem.problem import Problem
from ppmle.problem.rows import first_axis_positions, group_codes, row_counts
from ppmle.problem.weights import require_unweighted_density
from ppmle.text.wording import counted, listing, suggestion

_FEW_CLUSTERS = 30


class Variance(NamedTuple):
    """The variance of the score along some directions, and lines for the printed fit."""

    matrix: Matrix
    notes: tuple[str, ...] = ()
    # For the meat of a sandwich, the units that it sums over: one set for each way of clustering.
    units: tuple[Units, ...] = ()


def scores_along(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """Each row's score along the basis, and how many times the row counts."""
    # A coordinate that is held, or a row that is absent, may have no finite score.
    moving = basis.any(axis=1)
    scores = problem.likelihood.scores(x)
    scores = (scores if moving.all() else scores[:, moving]) @ basis[moving]
    counts = row_counts(problem, len(scores))
    scores[counts == 0] = 0.0
    return scores, counts


def row_scores(problem: Problem, x: Vector, basis: Matrix) -> tuple[Matrix, Vector]:
    """The same, where there are enough rows to show a spread."""
    scores, counts = scores_along(problem, x, basis)
    if np.count_nonzero(counts) < 2 and counts.sum() < 2:
        raise ModelError(
            "This likelihood has a single independent term, as when random effects are crossed, "
            "so the spread of the rows' scores cannot be estimated."
        )
    return scores, counts


def outer_product(problem: Problem, x: Vector, basis: Matrix) -> Variance:
    require_unweighted_density(problem.graph, "The outer product of the scores")
    scores, counts = row_scores(problem, x, basis)
    return Variance(scores.T @ (scores * counts[:, None]))


def clustered(
    problem: Problem, x: Vector, basis: Matrix, *, groups: Any = None, correction: str = "HC0"
) -> Variance:
    """Several ways combine by inclusion and exclusion (Cameron, Gelbach and Miller 2011)."""
    correction = checked_correction(correction, ("HC0", "HC1"))
    scores, counts = row_scores(problem, x, basis)
    ways = cluster_codes(problem, groups, counts)
    total, units = np.zeros((basis.shape[1],) * 2), []
    for order in range(1, len(ways) + 1):
        for chosen in combinations(ways, order):
            cells = np.unique(np.column_stack(chosen), axis=0, return_inverse=True)[1].ravel()
            sums, size = cluster_sums(scores, counts, cells), _occupied(cells, counts)
            own = units_of(problem, x, basis, sums, cells)
            total += (-1) ** (order + 1) * size / (size - 1) * own.outer
            units += [own] if order == 1 else []
    n = counts.sum()
    factor = (n - 1) / residual_df(n, basis) if correction == "HC1" else 1.0
    note = cluster_note([_occupied(codes, counts) for codes in ways])
    return Variance(factor * total, (note,), tuple(units))


def cluster_note(sizes: list[int]) -> str:
    note = f"Clustered in {' by '.join(f'{size:,}' for size in sizes)} groups."
    if min(sizes) < _FEW_CLUSTERS:
        note += " With so few, the standard errors tend to be too small."
    return note


def cluster_codes(problem: Problem, groups: Any, counts: Vector) -> list[Indices]:
    """The cluster of each row, for each way of clustering."""
    if groups is None:
        raise ModelError("Clustering needs groups=, with a label for each observation.")
    ways = [group_codes(problem, labels) for labels in _ways(problem, groups)]
    if not ways or min(_occupied(codes, counts) for codes in ways) < 2:
        raise ModelError("groups puts every observation in one cluster. At least two are needed.")
    return ways


def cluster_sums(scores: Matrix, counts: Vector, codes: Indices) -> Matrix:
    return sparse.csr_array((counts, (codes, np.arange(codes.size)))) @ scores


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
) -> Variance:
    """Newey and West (1987). Rows of the same time are summed first (Driscoll and Kraay 1998)."""
    from scipy.signal import fftconvolve  # Slow to import, and only this needs it.

    correction = checked_correction(correction, ("HC0", "HC1"))
    if not isinstance(kernel, str) or kernel not in _KERNELS:
        raise ModelError(f"There is no kernel {kernel!r}. {suggestion(kernel, _KERNELS)}")
    scores, counts = row_scores(problem, x, basis)
    series = cluster_sums(scores, counts, periods := _periods(problem, time, counts))
    if (length := len(series)) < 2:
        raise ModelError("HAC needs at least two distinct times.")
    lags = min(int(4 * (length / 100) ** (2 / 9)), length - 2) if lags is None else lags
    if not isinstance(lags, Integral) or not 0 <= lags < length:
        raise ModelError(f"lags must be a whole number from 0 to {length - 1}, not {lags!r}.")
    decay = np.trim_zeros(_KERNELS[kernel](np.arange(1, length) / (lags + 1)), "b")
    window = np.concatenate([decay[::-1], [1.0], decay])
    total = series.T @ fftconvolve(series, window[:, None], mode="same", axes=0)
    n = counts.sum()
    factor = n / residual_df(n, basis) if correction == "HC1" else 1.0
    note = f"HAC with the {kernel} kernel and {counted(lags, 'lag')}."
    units = units_of(problem, x, basis, series, periods)
    return Variance(factor * (total + total.T) / 2, (note,), (units,))


def _periods(problem: Problem, time: Any, counts: Vector) -> Indices:
    if time is not None:
        return group_codes(problem, _sortable(time), "time")
    if problem.likelihood.row_of_observation is not None or not np.isin(counts, (0, 1)).all():
        raise ModelError("With weights or random effects the rows have no order: give HAC time=.")
    return first_axis_positions(problem.graph)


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


def _ways(problem: Problem, groups: Any) -> list[Any]:
    if isinstance(groups, pd.DataFrame):
        return [column for _, column in groups.items()]
    if np.shape(_first(groups)) == () and not isinstance(_first(groups), dict):
        return [groups]
    shapes = [term.shape for term in data_terms(problem.graph)]
    if isinstance(groups, np.ndarray):
        is_table = groups.ndim == 2 and groups.shape not in shapes and groups.shape[1] <= 4
        return list(groups.T) if is_table else [groups]
    return list(groups) if len(groups) <= 4 else [groups]


def _first(groups: Any) -> Any:
    return groups[0] if isinstance(groups, list | tuple | np.ndarray) and len(groups) else None


def _occupied(codes: Indices, counts: Vector) -> int:
    return int(np.count_nonzero(np.bincount(codes, counts)))


def residual_df(n: float, basis: Matrix) -> float:
    if n <= basis.shape[1]:
        raise ModelError("The correction HC1 needs more observations than parameters.")
    return n - basis.shape[1]


def checked_correction(correction: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(correction, str) or correction.upper() not in choices:
        raise ModelError(f"correction must be one of {listing(choices)}, not {correction!r}.")
    return correction.upper()
