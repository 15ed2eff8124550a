"""The parameters and Deterministics that ``var_names`` and ``coords`` pick out of a fit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ppmle.arrays import Indices, Vector
from ppmle.errors import ModelError
from ppmle.fitting.deterministics import deterministic
from ppmle.fitting.quantities import Estimates, estimates
from ppmle.fitting.result import Fit
from ppmle.model.layout import Field, Layout
from ppmle.wording import listing, suggestion

type VarNames = str | Sequence[str] | None
type Filter = Literal["like", "regex"] | None


@dataclass(frozen=True, eq=False)
class Selected:
    """Some elements of one variable. ``positions`` are their places in the whole variable."""

    field: Field
    positions: Indices
    estimates: Estimates
    lower: Vector
    upper: Vector
    is_parameter: bool


def select(
    fit: Fit,
    var_names: VarNames = None,
    *,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
) -> list[Selected]:
    """As in ArviZ: ``~name`` leaves one out. A label such as ``beta[age]`` picks one element."""
    chosen = []
    for name, cells in _resolved(fit, var_names, filter_vars).items():
        whole = _whole(fit, name)
        wanted = {**(coords or {}), **_label_coords(whole.field, cells)}
        chosen.append(_narrowed(whole, wanted))
    if unknown := set(coords or {}) - {dim for part in chosen for dim in part.field.dims}:
        raise ModelError(f"coords: none of these variables has the dimension {listing(unknown)}.")
    return chosen


def layout_of(chosen: Sequence[Selected]) -> Layout:
    return Layout(tuple(part.field for part in chosen))


def _resolved(fit: Fit, var_names: VarNames, filter_vars: Filter) -> dict[str, list[str]]:
    """Each chosen variable, with the labels asked for, or none if all of it was."""
    parameters = fit.layout.names
    known = parameters + (list(fit.problem.graph.deterministics) if fit.problem else [])
    if filter_vars not in (None, "like", "regex"):
        raise ModelError(f"filter_vars must be None, 'like' or 'regex', not {filter_vars!r}.")
    given = [var_names] if isinstance(var_names, str) else list(var_names or [])
    keys = [getattr(key, "name", key) for key in given]

    def matches(key: str) -> list[str]:
        if filter_vars:
            pattern = re.escape(key) if filter_vars == "like" else key
            found = [name for name in known if re.search(pattern, name)]
        else:
            found = [key] if key in known else [n for n in known if key.startswith(f"{n}[")][-1:]
        if not found:
            raise ModelError(f"var_names: the fit has no {key!r}. {suggestion(key, known)}")
        return found

    negated = [key for key in keys if key.startswith("~") and key not in known]
    dropped = {name for key in negated for name in matches(key[1:])}
    chosen: dict[str, list[str]] = {}
    for key in [key for key in keys if key not in negated] or [None]:
        for name in parameters if key is None else matches(key):
            is_label = key not in (None, name) and not filter_vars
            chosen.setdefault(name, []).append(key if is_label else name)
    return {n: [] if n in cells else cells for n, cells in chosen.items() if n not in dropped}


def _whole(fit: Fit, name: str) -> Selected:
    if name in fit.layout.slices:
        field, where, known = fit.layout[name], fit.layout.slices[name], fit.estimates
        found = Estimates(known.value[where], known.root[where], known.is_undefined[where])
        lower, upper = fit.limits[0][where], fit.limits[1][where]
    else:
        problem, solution = fit.engine(f"The Deterministic {name}")
        field, quantity = deterministic(problem, name)
        found = estimates(quantity, problem, solution)
        lower, upper = (np.full(field.size, end) for end in problem.graph.range_of(name))
    return Selected(field, np.arange(field.size), found, lower, upper, name in fit.layout.slices)


def _label_coords(field: Field, labels: list[str]) -> dict[str, list]:
    """The smallest block of the variable that holds these elements."""
    if not labels:
        return {}
    layout = Layout((field,))
    cells = np.unravel_index(np.concatenate([layout.locate(x) for x in labels]), field.shape)
    axes = zip(field.dims, field.coords, cells, strict=True)
    return {dim: list(dict.fromkeys(index[cell])) for dim, index, cell in axes}


def _narrowed(whole: Selected, coords: Mapping[str, Any]) -> Selected:
    field = whole.field
    if not set(coords) & set(field.dims):
        return whole
    picks = []
    for dim, index in zip(field.dims, field.coords, strict=True):
        wanted = coords.get(dim, index)
        wanted = list(wanted) if np.ndim(wanted) else [wanted]
        if missing := [value for value in wanted if value not in index]:
            raise ModelError(f"coords: {field.name} has no {listing(missing)} along {dim}.")
        picks.append(index.get_indexer_for(wanted) if dim in coords else np.arange(len(index)))
    kept = whole.positions.reshape(field.shape)[np.ix_(*picks)].ravel()
    indexes = tuple(index[pick] for index, pick in zip(field.coords, picks, strict=True))
    found = whole.estimates
    return Selected(
        Field(field.name, field.dims, indexes),
        kept,
        Estimates(found.value[kept], found.root[kept], found.is_undefined[kept]),
        whole.lower[kept],
        whole.upper[kept],
        whole.is_parameter,
    )
