"""Profile likelihood curves and two-parameter regions, as data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from ppmle.arguments import checked_count, critical_z
from ppmle.arrays import Matrix, Vector
from ppmle.errors import ModelError, warn
from ppmle.fitting.quantities.selection import Filter, Selection, VarNames, select
from ppmle.fitting.result import Fit
from ppmle.inference.higher_maximum import report_higher_maximum
from ppmle.inference.intervals.likelihood_ratio import Profiling
from ppmle.model.labels import matching, names_before_labels
from ppmle.optimize.confidence_sets import pieces_of, profile_extent
from ppmle.optimize.profile import Profile, Target
from ppmle.optimize.profile_limit import can_vary
from ppmle.progress import progress
from ppmle.text.wording import counted, listing, suggestion
from ppmle.workers import Workers

type Grids = Mapping[str, ArrayLike] | ArrayLike | None


def profile(
    fit: Fit,
    var_names: VarNames = None,
    *,
    values: Mapping[str, ArrayLike] | ArrayLike | None = None,
    points: int = 25,
    ci_prob: float = 0.99,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    workers: Workers = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The profile likelihood of each element: the highest likelihood at each of its values.

    Args:
        fit: The fit.
        var_names: Parameters, Deterministics, labels or functions, as in ``confint``.
        values: The values to try: one array for all, or a dict of them by label or name.
        points: How many values to try where ``values`` gives none. The estimate is added.
        ci_prob: The level of the profile interval that those values span.
        filter_vars: ``"like"`` or ``"regex"`` makes ``var_names`` patterns.
        coords: The coordinates to keep along some dims.
        workers: Local processes or a Dask client for the elements, as in ``fit``.
        progressbar: Whether long work shows its progress.

    Returns:
        A row for each value of each element, with the columns ``parameter`` (its label),
        ``value``, ``loglik`` (-inf at an impossible value; with any penalty), ``deviance``
        (twice the fall from the maximum, rescaled if the fit has another covariance),
        ``signed_root`` and ``converged``. Where a search failed the numbers are NaN.

    Raises:
        HigherMaximumError: A profile rose above the fit. The error carries the better fit.
    """
    chosen = select(fit, var_names, filter_vars=filter_vars, coords=coords)
    return profile_table(chosen, values, points, ci_prob, workers, progressbar)


def profile_table(
    chosen: Selection,
    values: Grids,
    points: int = 25,
    ci_prob: float = 0.99,
    workers: Workers = None,
    progressbar: bool = False,
) -> pd.DataFrame:
    """The result of ``profile`` for rows that are already chosen."""
    profiling, tables = Profiling(chosen), []
    given, top = _given_grids(values, chosen), _top(profiling)
    roots = profiling.critical_roots(ci_prob)

    def curve(k: int) -> tuple[Vector, Vector]:
        target, grid = profiling.targets[k], given[k]
        if grid is None:
            grid = _spanning(profiling, target, roots[k] * profiling.inflation[k], points)
            grid = np.union1d(grid, target.estimate) if np.isfinite(target.estimate) else grid
        return grid, _logliks(profiling, [target], grid[:, None], show=False)

    curves = profiling.map(curve, range(chosen.size), workers, progressbar)
    for k, (grid, loglik) in enumerate(curves):
        _warn_of_gaps(chosen.labels[k], loglik)
        deviance = 2 * np.maximum(top - loglik, 0) / profiling.inflation[k] ** 2
        columns = {
            "parameter": chosen.labels[k],
            "value": grid,
            "loglik": loglik,
            "deviance": deviance,
            "signed_root": np.sign(grid - chosen.mle[k]) * np.sqrt(deviance),
            "converged": ~np.isnan(loglik),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def profile_region(
    fit: Fit,
    first: str | Mapping[str, Any] | Callable[..., Any],
    second: str | Mapping[str, Any] | Callable[..., Any],
    *,
    values: Mapping[str, ArrayLike] | Sequence[ArrayLike | None] | None = None,
    points: int = 21,
    ci_prob: float = 0.99,
    progressbar: bool = True,
) -> xr.Dataset:
    """The profile likelihood of two quantities together, on a grid.

    Args:
        fit: The fit.
        first: The name or label of one element, or a function, as in ``confint``.
        second: Another.
        values: The values along each side: a pair of arrays, or a dict of them by label.
        points: How many values to try along a side where ``values`` gives none.
        ci_prob: The level of the joint region that those values span.
        progressbar: Whether long work shows its progress.

    Returns:
        ``loglik``, ``deviance`` and ``level`` over two dims named by the labels. The 95% region
        is where ``level <= 0.95``. Where a search failed they are NaN.

    Raises:
        HigherMaximumError: The profile rose above the fit. The error carries the better fit.
    """
    named = [
        {f"g{k}": item} if getattr(item, "__name__", "") == "<lambda>" else item
        for k, item in enumerate((first, second), 1)
    ]
    pair = Selection(fit, [quantity for item in named for quantity in select(fit, [item])])
    return region_dataset(pair, values, points, ci_prob, progressbar)


def region_dataset(
    pair: Selection,
    values: Mapping[str, ArrayLike] | Sequence[ArrayLike | None] | None,
    points: int = 21,
    ci_prob: float = 0.99,
    progressbar: bool = False,
) -> xr.Dataset:
    """The result of ``profile_region`` for two rows that are already chosen."""
    profiling, labels = Profiling(pair), pair.labels
    _require_independent(profiling)
    if values is not None and not isinstance(values, Mapping):
        if not isinstance(values, Sequence | np.ndarray) or len(values) != 2:
            raise ModelError("values takes a pair of arrays, or a dict of them by label.")
        values = {label: v for label, v in zip(labels, values, strict=True) if v is not None}
    critical_z(ci_prob)
    roots, top = np.sqrt(stats.chi2.ppf(ci_prob, 2)) * profiling.inflation, _top(profiling)
    with report_higher_maximum(pair.fit, f"The profile of {listing(labels)}"):
        given = zip(profiling.targets, roots, _given_grids(values, pair), strict=True)
        sides = [_spanning(profiling, t, z, points) if g is None else g for t, z, g in given]
        cells = np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1)
        loglik = _logliks(profiling, profiling.targets, cells, progressbar)
    _warn_of_gaps(listing(labels), loglik)
    deviance = 2 * np.maximum(top - loglik, 0) * _rescaling(profiling, cells)
    found = {"loglik": loglik, "deviance": deviance, "level": stats.chi2.cdf(deviance, 2)}
    variables = {name: (labels, array) for name, array in found.items()}
    coords = dict(zip(labels, sides, strict=True))
    return xr.Dataset(variables, coords, {"cov_kind": pair.fit.cov_kind})


def _top(profiling: Profiling) -> float:
    if not np.isfinite(top := profiling.solution.loglik):
        raise ModelError("The likelihood has no finite maximum, so it has no profile.")
    return top


def _require_independent(profiling: Profiling) -> None:
    problem, solution, targets = profiling.problem, profiling.solution, profiling.targets
    labels = listing(target.label for target in targets)
    if len(targets) != 2:
        raise ModelError(f"A region takes two single elements, not {labels}.")
    first, second = targets
    if first.label == second.label and first.estimate != second.estimate:
        raise ModelError(f"var_names: {first.label!r} is ambiguous, because its coords repeat.")
    points = problem.box.interior(solution.point), solution.path[0][0]
    if can_vary(problem.objective, profiling.function, points):
        return
    if all(t.coordinate is None or problem.box.free[t.coordinate] for t in targets):
        raise ModelError(f"{labels} cannot vary independently.")
    raise ModelError(f"One of {labels} is fixed, so they have no region.")


def _given_grids(values: Grids, chosen: Selection) -> list[Vector | None]:
    if not isinstance(values, Mapping):
        return [None if values is None else _grid(values, "values")] * chosen.size
    grids: dict[int, Vector] = {}
    names = [element.name for element in chosen.elements]
    for key, given in names_before_labels(values, names).items():
        rows = [k for k, name in enumerate(names) if name == key] or matching(key, chosen.labels)
        if not rows:
            hint = suggestion(key, chosen.labels)
            raise ModelError(f"values: {key!r} is not among what is profiled. {hint}")
        grids |= dict.fromkeys(rows, _grid(given, key))
    return [grids.get(k) for k in range(chosen.size)]


def _grid(values: ArrayLike, name: str) -> Vector:
    try:
        grid = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        grid = np.array([np.nan])
    if grid.ndim != 1 or not grid.size or not np.isfinite(grid).all():
        raise ModelError(f"The grid for {name} must be a list of finite numbers.")
    return grid


def _spanning(profiling: Profiling, target: Target, z: float, points: int) -> Vector:
    """Values across the profile interval. An endless side is drawn twice as long as the other."""
    points = checked_count("points", points, 2)
    problem, solution = profiling.problem, profiling.solution
    z = z if z > 0 else critical_z(0.99)
    pieces = pieces_of(problem.objective, solution, z)
    low, high, _ = profile_extent(pieces, target, z)
    if not np.isfinite(low + high):
        middle = target.estimate
        if np.isinf(middle):
            middle = profile_extent(pieces, target, 0.5)[int(middle < 0)]
        if not np.isfinite(middle):
            middle = target.function.value(solution.path[0][0])[0]
        known = [abs(end - middle) for end in (low, high) if np.isfinite(end)]
        width = 2 * (max(known, default=0.0) or max(abs(middle), 1.0))
        low = low if np.isfinite(low) else max(middle - width, target.lower)
        high = high if np.isfinite(high) else min(middle + width, target.upper)
    grid = np.linspace(low, high, points)
    is_whole = target.coordinate is not None and problem.space.discrete[target.coordinate]
    return np.unique(np.round(grid) if is_whole else grid)


def _logliks(profiling: Profiling, targets: Sequence[Target], grid: Matrix, show: bool) -> Matrix:
    """Work outward from the maximum, so that each search starts beside a finished one."""
    walker = Profile(profiling.problem.objective, profiling.solution, targets)
    cells = grid.reshape(-1, len(targets))
    spread, loglik = np.ptp(cells, axis=0), np.empty(len(cells))
    distance = np.linalg.norm((cells - walker.origin.values) / np.where(spread, spread, 1), axis=1)
    with progress("Profiling", len(cells), show=show) as advance, np.errstate(all="ignore"):
        for k in np.argsort(distance):
            found = walker.at(cells[k])
            loglik[k] = found.loglik if found.is_certain else np.nan
            advance("")
    return loglik.reshape(grid.shape[:-1])


def _warn_of_gaps(labels: str, loglik: Vector) -> None:
    if failed := np.isnan(loglik).sum():
        warn(f"The profile of {labels} did not converge at {counted(failed, 'point')}, left NaN.")


def _rescaling(profiling: Profiling, cells: Matrix) -> Matrix | float:
    """In each direction, the fit's Wald statistic over the plain one (Chandler and Bate 2007)."""
    fit, solution, targets = profiling.fit, profiling.solution, profiling.targets
    if fit.cov_kind == "observed":
        return 1.0
    if not all(target.se > 0 for target in targets):
        raise ModelError(f"A region needs {fit.cov_kind} standard errors by which to rescale it.")
    gaps = cells - [target.estimate for target in targets]

    def wald(cov_factor: Matrix) -> Matrix:
        factor = profiling.function.jacobian(solution.point, cov_factor)
        return np.einsum("...i,ij,...j", gaps, np.linalg.inv(factor @ factor.T), gaps)

    plain, robust = wald(solution.cov_factor), wald((fit.covariance or solution).cov_factor)
    return np.divide(robust, plain, out=np.ones_like(plain), where=plain > 0)
