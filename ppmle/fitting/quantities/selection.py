"""The parameters, Deterministics and functions that ``var_names`` and ``coords`` pick out."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Array, Indices, Mask, Matrix, Vector
from ppmle.errors import ModelError
from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.quantities.estimable import COMBINATION, ESTIMABLE, Ridge
from ppmle.fitting.quantities.estimates import derived_estimates
from ppmle.fitting.quantities.latents import conditional_estimates
from ppmle.fitting.quantities.nulls import apparent_range
from ppmle.fitting.result import Fit, require_fit
from ppmle.likelihood.function import GraphFunction
from ppmle.model.labels import kept_and_dropped, owner_of
from ppmle.model.layout import Layout
from ppmle.model.support.quantity_ranges import deterministic_range
from ppmle.model.var_names import Filter as Filter
from ppmle.model.var_names import chosen_elements, within_coords
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import Lookup, is_random, natural_variable
from ppmle.problem.functions.quantity import Quantity, random_quantity
from ppmle.problem.functions.user_functions import quantity_of
from ppmle.problem.latent.interface import conditional
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing

type VarNames = str | Callable[..., Any] | Mapping[str, Any] | Sequence[Any] | None


class NothingLeft(ModelError):
    """All that was asked for exists, and was then left out."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Some quantities of a fit, whose elements are laid end to end as the rows of a table."""

    fit: Fit
    quantities: Sequence[Quantity]

    def __iter__(self) -> Iterator[Quantity]:
        return iter(self.quantities)

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(quantity.field for quantity in self))

    @cached_property
    def labels(self) -> list[str]:
        return [label for quantity in self for label in quantity.labels]

    @cached_property
    def elements(self) -> list[Quantity]:
        return [quantity.take(k) for quantity in self for k in np.arange(quantity.size)[:, None]]

    @property
    def size(self) -> int:
        return sum(quantity.size for quantity in self)

    @cached_property
    def mle(self) -> Vector:
        return np.concatenate([quantity.estimates.value for quantity in self])

    @cached_property
    def se(self) -> Vector:
        return np.concatenate([quantity.estimates.se for quantity in self])

    @property
    def cov_factor(self) -> Matrix:
        """The rows' covariance is this times its transpose."""
        self.require_not_random()
        return np.concatenate([quantity.estimates.cov_factor for quantity in self])

    @property
    def limits(self) -> tuple[Vector, Vector]:
        """The lower and the upper end of each row's range."""
        return np.concatenate([q.lower for q in self]), np.concatenate([q.upper for q in self])

    @property
    def is_random(self) -> Mask:
        return np.concatenate([np.full(quantity.size, quantity.is_random) for quantity in self])

    def require_not_random(self) -> None:
        for quantity in self:
            if quantity.is_random:
                raise random_quantity(quantity.name)

    def split(self, rows: Array) -> Iterator[tuple[Quantity, Array]]:
        """Each quantity, with its own part of a last axis that has an entry for each row."""
        ends = np.cumsum([quantity.size for quantity in self])
        return zip(self, np.split(rows, ends[:-1], axis=-1), strict=True)

    def where(self, wanted: Mask) -> Self:
        """These rows alone."""
        kept = [q.take(np.flatnonzero(own)) for q, own in self.split(wanted) if own.any()]
        return replace(self, quantities=kept)

    def values(self, parameters: Array, derive: Callable[[Quantity], Array | float]) -> Array:
        """The rows, given all the fit's parameters along a last axis and a rule for the rest."""
        parts = [
            parameters[..., self.fit.layout.slices[q.name]][..., q.positions]
            if q.is_parameter
            else np.broadcast_to(derive(q), (*parameters.shape[:-1], q.size))
            for q in self
        ]
        return np.concatenate(parts, axis=-1)


def select(
    fit: Fit,
    var_names: VarNames = None,
    *,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
) -> Selection:
    """As in ArviZ: ``~`` leaves out what follows. A label such as ``beta[age]`` is one element.

    A function of the parameters, or a dict from new names to such functions, adds quantities.
    """
    require_fit(fit)
    keys, functions = _split(var_names)
    found = _variables(fit, keys, filter_vars) if keys or not functions else {}
    for name, function in functions.items():
        if name in found:
            raise ModelError(f"var_names: {name!r} names both a variable and a function.")
        whole = function_of(fit, function, name)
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
    return Selection(fit, chosen)


def select_readable(
    fit: Fit,
    var_names: VarNames = None,
    *,
    filter_vars: Filter = None,
    coords: Mapping[str, Any] | None = None,
    sums: bool = True,
) -> Selection:
    """As ``select``, but if nothing is named, the parameters are as a reader wants them.

    A packed Cholesky factor gives way to its standard deviations and correlations, and
    collinear parameters are followed by the ``sums`` of them that the data determine.
    """
    chosen = select(fit, var_names, filter_vars=filter_vars, coords=coords)
    keys, functions = _split(var_names)
    if functions or kept_and_dropped(keys, fit.layout.names)[0]:
        return chosen
    quantities = [shown for quantity in chosen for shown in _readable(fit, quantity)]
    if sums and not (keys or coords) and (found := estimable_sums(fit)):
        quantities.append(found)
    return Selection(fit, quantities)


def _readable(fit: Fit, parameter: Quantity) -> list[Quantity]:
    # These are the names that pm.LKJCholeskyCov gives them.
    names = f"{parameter.name}_stds", f"{parameter.name}_corr"
    if not set(fit.deterministic_names).issuperset(names):
        return [parameter]
    deviations, correlations = (variable_of(fit, name) for name in names)
    order = deviations.size
    if correlations.field.shape != (order, order) or 2 * parameter.size != order * (order + 1):
        return [parameter]
    above = np.flatnonzero(np.triu(np.ones((order, order)), 1))
    return [deviations, correlations.take(above)][: 1 + bool(above.size)]


def estimable_sums(fit: Fit) -> Quantity | None:
    """The sums of collinear parameters that the data determine, labelled by their formulas."""
    collinear = next((each.parameters for each in fit.findings if each.kind == "collinearity"), ())
    if not collinear or ESTIMABLE in fit.layout.slices:
        return None
    if fit.stored:
        found = fit.stored.deterministics.get(ESTIMABLE)
        return found if found and found.variable.dims == (COMBINATION,) else None
    problem, solution = fit.require_model("What is estimable")
    sums = Ridge(problem, solution, np.isin(fit.layout.labels, collinear)).sums
    if sums is None or ESTIMABLE in fit.deterministic_names:
        return None
    return replace(estimated(sums, problem, solution, fit.covariance), null=np.zeros(sums.size))


def _split(var_names: VarNames) -> tuple[list[str], dict[str, Any]]:
    """The names asked for, and the functions with what to call each."""
    keys: list[str] = []
    functions: dict[str, Any] = {}
    items: Iterable[object] = [] if var_names is None else [var_names]
    if isinstance(var_names, Iterable) and not isinstance(var_names, str | Mapping | Variable):
        items = var_names
    for item in items:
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
) -> dict[str, tuple[Quantity, Indices]]:
    """Each chosen variable as a whole, and the positions asked for."""
    whole = cache(partial(variable_of, fit))
    is_asked = any(owner_of(key, [ESTIMABLE]) for key in keys) and fit.has_model
    sums = [ESTIMABLE] if is_asked and estimable_sums(fit) else []
    hint = "" if fit.has_model else " A Deterministic needs load(path, model=model)."
    found = chosen_elements(
        keys,
        [*fit.layout.names, *fit.deterministic_names, *sums],
        lambda name: whole(name).variable,
        "var_names: the fit has no {key}. {hint}" + hint,
        default=fit.layout.names,
        filter_vars=filter_vars,
    )
    return {name: (whole(name), positions) for name, positions in found.items()}


def variable_of(fit: Fit, name: str) -> Quantity:
    if name in fit.layout.slices:
        return _parameter(fit, name)
    if fit.stored and name in fit.stored.deterministics:
        return fit.stored.deterministics[name]
    if name == ESTIMABLE and (sums := estimable_sums(fit)):
        return sums
    problem, solution = fit.require_model(f"The Deterministic {name}")
    if is_random(problem, name):
        return _at_modes(name, problem, solution, fit.covariance)
    return estimated(Lookup(problem, solution).variable(name), problem, solution, fit.covariance)


def function_of(fit: Fit, given: object, name: str) -> Quantity:
    """A user's function of the parameters, under this name."""
    problem, solution = fit.require_model("A function of the parameters")
    found = quantity_of(Lookup(problem, solution), given, name, f"var_names ({name})")
    if np.isnan(found.lower).any():
        lower, upper = apparent_range(found.function, problem, solution)
        found = replace(found, lower=lower, upper=upper)
    found = replace(found, variable=replace(found.variable, name=name))
    return estimated(found, problem, solution, fit.covariance)


def estimated(
    quantity: Quantity, problem: Problem, solution: Solution, covariance: Covariance | None
) -> Quantity:
    found = derived_estimates(quantity.function, problem, solution, covariance)
    return replace(quantity, estimates=found)


def _parameter(fit: Fit, name: str) -> Quantity:
    where = fit.layout.slices[name]
    limits = fit.limits[0][where], fit.limits[1][where]
    function = natural_variable(fit.problem.space, name) if fit.problem else None
    found = Quantity.of(fit.layout[name], limits, function, fit.estimates[where])
    return replace(found, is_parameter=True, null=np.zeros(found.size))


def _at_modes(
    name: str, problem: Problem, solution: Solution, covariance: Covariance | None
) -> Quantity:
    """A Deterministic of random effects, whose error includes what the data leave of theirs."""
    graph, variable = problem.graph, problem.graph.deterministics[name]
    shape, function = conditional(problem.latents, variable)
    found = conditional_estimates(function, solution, covariance)
    field, limits = graph.field(name, shape), deterministic_range(graph, name)
    given_effects = GraphFunction(graph.express([variable])[0], graph.space)
    return replace(Quantity.of(field, limits, function, found), given_effects=given_effects)
