"""The parameters, Deterministics and functions that ``var_names`` and ``coords`` pick out."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable

from ppmle.arrays import Array, Indices, Vector
from ppmle.errors import ModelError
from ppmle.fitting.delta import derived_estimates
from ppmle.fitting.functions import Named, Names
from ppmle.fitting.quantities import Estimates
from ppmle.fitting.result import Fit
from ppmle.model.layout import Field, Layout
from ppmle.optimize.conditions import Function
from ppmle.wording import listing, suggestion

type VarNames = str | Callable[..., Any] | Mapping[str, Any] | Sequence[Any] | None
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
    # The whole variable as a function of the coordinates, unless it is a parameter.
    function: Function | None = None
    # Whether it depends on random effects. Then only the standard errors mean anything.
    is_random: bool = False


def select(
    fit: Fit,
    var_names: VarNames = None,
    *,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
) -> list[Selected]:
    """As in ArviZ: ``~name`` leaves one out. A label such as ``beta[age]`` picks one element.

    A function of the parameters, or a dict from new names to such functions, adds quantities.
    """
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected the result of ppmle.fit, not a {type(fit).__name__}.")
    keys, functions = _split(var_names)
    chosen = []
    for name, cells in (_resolved(fit, keys, filter_vars) if keys or not functions else {}).items():
        whole = _whole(fit, name)
        wanted = {**(coords or {}), **_label_coords(whole.field, cells)}
        chosen.append(_narrowed(whole, wanted))
    for name, function in functions.items():
        if name in layout_of(chosen).slices:
            raise ModelError(f"var_names: {name!r} names both a variable and a function.")
        names = Names(*fit.engine("A function of the parameters"))
        named = names.quantity(function, name, f"var_names ({name})")
        chosen.append(_derived(fit, replace(named, field=replace(named.field, name=name))))
    if not chosen:
        raise ModelError("var_names leaves no variable.")
    if unknown := set(coords or {}) - {dim for part in chosen for dim in part.field.dims}:
        raise ModelError(f"coords: none of these variables has the dimension {listing(unknown)}.")
    return chosen


def layout_of(chosen: Sequence[Selected]) -> Layout:
    return Layout(tuple(part.field for part in chosen))


def as_dataset(
    chosen: Sequence[Selected], values: Array, leading: Sequence[str] = ()
) -> xr.Dataset:
    """The last axis with its labels. Variables narrowed differently along a dim are padded."""
    slices = layout_of(chosen).slices
    parts = [Layout((p.field,)).dataset(values[..., slices[p.field.name]], leading) for p in chosen]
    return xr.merge(parts, join="outer", compat="no_conflicts")


def _split(var_names: VarNames) -> tuple[list[str], dict[str, Any]]:
    """The names asked for, and the functions with what to call each."""
    keys: list[str] = []
    functions: dict[str, Any] = {}
    is_single = isinstance(var_names, str | Mapping | Variable) or not isinstance(
        var_names, Iterable
    )
    for item in [] if var_names is None else [var_names] if is_single else var_names:  # type: ignore[union-attr]
        if isinstance(item, Mapping):
            functions |= {str(name): function for name, function in item.items()}
        elif isinstance(key := getattr(item, "name", item), str):
            keys.append(key)
        elif callable(item) or isinstance(item, Variable):
            name = getattr(item, "__name__", "")
            is_usable = name.isidentifier() and name not in functions
            functions[name if is_usable else f"g{len(functions) + 1}"] = item
        else:
            raise ModelError(f"var_names takes names and functions, not {item!r}.")
    return keys, functions


def _resolved(fit: Fit, keys: list[str], filter_vars: Filter) -> dict[str, list[str]]:
    """Each chosen variable, with the labels asked for, or none if all of it was."""
    parameters = fit.layout.names
    known = parameters + list(fit.problem.graph.deterministics if fit.problem else _stored(fit))
    if filter_vars not in (None, "like", "regex"):
        raise ModelError(f"filter_vars must be None, 'like' or 'regex', not {filter_vars!r}.")

    def matches(key: str) -> list[str]:
        if filter_vars:
            pattern = re.escape(key) if filter_vars == "like" else key
            try:
                found = [name for name in known if re.search(pattern, name)]
            except re.error as error:
                raise ModelError(f"var_names: {key!r} is no regular expression: {error}.") from None
        else:
            found = [key] if key in known else [n for n in known if key.startswith(f"{n}[")][-1:]
        if not found:
            hint = "" if fit.problem else " A Deterministic needs load(path, model=model)."
            raise ModelError(f"var_names: the fit has no {key!r}. {suggestion(key, known)}{hint}")
        return found

    negated = [key for key in keys if key.startswith("~") and key not in known]
    dropped = {name for key in negated for name in matches(key[1:])}
    chosen: dict[str, list[str]] = {}
    if not (wanted := [key for key in keys if key not in negated]):
        chosen = {name: [name] for name in parameters}
    for key in wanted:
        for name in matches(key):
            chosen.setdefault(name, []).append(name if filter_vars else key)
    return {n: [] if n in cells else cells for n, cells in chosen.items() if n not in dropped}


def _stored(fit: Fit) -> Mapping[str, Any]:
    """The Deterministics that a fit loaded without its model has kept."""
    return {} if fit.stored is None or fit.problem else fit.stored.deterministics


def _whole(fit: Fit, name: str) -> Selected:
    if (kept := _stored(fit).get(name)) is not None:
        everything = np.arange(kept.field.size)
        return Selected(kept.field, everything, kept.estimates, kept.lower, kept.upper, False)
    if name not in fit.layout.slices:
        return _derived(fit, Names(*fit.engine(f"The Deterministic {name}")).variable(name))
    field, where, known = fit.layout[name], fit.layout.slices[name], fit.estimates
    found = Estimates(known.value[where], known.root[where], known.is_undefined[where])
    lower, upper = fit.limits[0][where], fit.limits[1][where]
    return Selected(field, np.arange(field.size), found, lower, upper, True)


def _derived(fit: Fit, named: Named) -> Selected:
    found = derived_estimates(named.function, *fit.engine(named.field.name))
    whole = Selected(
        named.field, np.arange(named.field.size), found, named.lower, named.upper, False
    )
    if named.conditional_variance is None:
        return replace(whole, function=named.function)
    spread = named.conditional_variance(fit.engine(named.field.name)[1].point)
    se = np.sqrt(found.se**2 + np.ravel(spread))
    return replace(whole, estimates=replace(found, root=se[:, None]), is_random=True)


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
        whole.function,
        whole.is_random,
    )
