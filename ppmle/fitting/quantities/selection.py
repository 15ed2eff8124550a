"""The parameters, Deterministics and functions that ``var_names`` and ``coords`` pick out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppmle.arrays import Indices, Vector
from ppmle.errors import ModelError
from ppmle.fitting.quantities.delta import derived_estimates
from ppmle.fitting.quantities.estimates import Estimates
from ppmle.fitting.quantities.nulls import apparent_range
from ppmle.fitting.result import Fit
from ppmle.likelihood.vector_function import VectorFunction
from ppmle.model.layout import Field, Layout
from ppmle.model.var_names import Filter as Filter
from ppmle.model.var_names import chosen_elements, within_coords
from ppmle.problem.functions.lookup import Named, Names
from ppmle.text.wording import listing

type VarNames = str | Callable[..., Any] | Mapping[str, Any] | Sequence[Any] | None


class NothingLeft(ModelError):
    """All that was asked for exists, and was then left out."""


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
    function: VectorFunction | None = None
    # Whether it depends on random effects. Then only the standard errors mean anything.
    is_random: bool = False

    def take(self, kept: Indices) -> "Selected":
        """Those at these places among its own."""
        if (field := self.field.take(kept)) is self.field:
            return self
        found = self.estimates
        return replace(
            self,
            field=field,
            positions=self.positions[kept],
            estimates=Estimates(found.value[kept], found.root[kept], found.is_undefined[kept]),
            lower=self.lower[kept],
            upper=self.upper[kept],
        )


def select(
    fit: Fit,
    var_names: VarNames = None,
    *,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
) -> list[Selected]:
    """As in ArviZ: ``~`` leaves out what follows. A label such as ``beta[age]`` is one element.

    A function of the parameters, or a dict from new names to such functions, adds quantities.
    """
    if not isinstance(fit, Fit):
        raise ModelError(f"Expected the result of ppmle.fit, not a {type(fit).__name__}.")
    keys, functions = _split(var_names)
    found = _variables(fit, keys, filter_vars) if keys or not functions else {}
    for name, function in functions.items():
        if name in found:
            raise ModelError(f"var_names: {name!r} names both a variable and a function.")
        names = Names(*fit.engine("A function of the parameters"))
        named = names.quantity(function, name, f"var_names ({name})")
        if named.is_black_box:
            lower, upper = apparent_range(named.function, *fit.engine(name))
            named = replace(named, lower=lower, upper=upper)
        whole = _derived(fit, replace(named, field=replace(named.field, name=name)))
        found[name] = whole, whole.positions
    dims = {dim for whole, _ in found.values() for dim in whole.field.dims}
    if found and (unknown := set(coords or {}) - dims):
        raise ModelError(f"coords: none of these variables has the dimension {listing(unknown)}.")
    chosen = [
        whole.take(kept)
        for whole, positions in found.values()
        if (kept := within_coords(whole.field, positions, coords or {})).size or not positions.size
    ]
    if not chosen:
        raise NothingLeft(f"var_names {'and coords leave' if coords else 'leaves'} no variable.")
    return chosen


def layout_of(chosen: Sequence[Selected]) -> Layout:
    return Layout(tuple(part.field for part in chosen))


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


def _variables(
    fit: Fit, keys: list[str], filter_vars: Filter
) -> dict[str, tuple[Selected, Indices]]:
    """Each chosen variable as a whole, and the positions asked for."""
    parameters, whole = fit.layout.names, cache(partial(_whole, fit))
    known = parameters + list(fit.problem.graph.deterministics if fit.problem else _stored(fit))
    unknown = "var_names: the fit has no {key}. {hint}"
    if not fit.problem:
        unknown += " A Deterministic needs load(path, model=model)."
    found = chosen_elements(
        keys,
        known,
        lambda name: whole(name).field,
        unknown,
        default=parameters,
        filter_vars=filter_vars,
    )
    return {name: (whole(name), positions) for name, positions in found.items()}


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
