"""A copy of a model with one part stated differently. It shares the model's data and names."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pymc as pm
from pytensor.graph import Variable, ancestors
from pytensor.graph.traversal import toposort

from ppmle.arrays import Array

_GROUPS = ("data_vars", "deterministics", "potentials", "observed_RVs", "free_RVs")


class FreeVariable(NamedTuple):
    """A named random variable that joins the model, or takes the place of one of its name."""

    rv: Variable
    dims: tuple[str | None, ...] | None = None
    transform: Any = None
    initval: Any = None


@dataclass(frozen=True, eq=False)
class Change:
    """Its graphs may use any variable of the model that it leaves as it is.

    Attributes:
        note: What the printed fit says of it.
        replaced: What takes the place of a variable or an expression, under its name.
        dropped: Free variables that go, with all that still depends on them.
        free: The new free variables.
        terms: New Potentials, which are part of the likelihood.
        expressions: Each new parameter as an expression of the model's own variables.
        censored: The lower and upper ends of each variable that stood for censored values.
    """

    note: str
    replaced: Mapping[Variable, Variable] = field(default_factory=dict)
    dropped: Collection[Variable] = ()
    free: tuple[FreeVariable, ...] = ()
    terms: tuple[Variable, ...] = ()
    expressions: Mapping[str, Variable] = field(default_factory=dict)
    censored: Mapping[str, Sequence[Array]] = field(default_factory=dict)


class RestatedModel(pm.Model):
    """It has the likelihood that the ``written`` model means, but need not have its priors.

    ``expressions`` has the parameters that ``written`` lacks, as graphs of its variables, and
    ``added_terms`` names the Potentials that it lacks.
    """

    written: pm.Model
    notes: tuple[str, ...]
    added_terms: tuple[str, ...]
    expressions: Mapping[str, Variable]
    censored: Mapping[str, Sequence[Array]]
    # The variable of the written model that each copied one stands for.
    originals: Mapping[Variable, Variable]


def restated(model: pm.Model, change: Change) -> RestatedModel:
    """The model with the change made. The model itself is left as it was."""
    new = _copies(model.named_vars.values(), change.replaced)
    free = {variable.rv.name: variable for variable in change.free}
    result = RestatedModel(check_bounds=model.check_bounds, model=None)
    result._coords, result._dim_lengths = dict(model.coords), dict(model.dim_lengths)
    groups = {variable: group for group in _GROUPS for variable in getattr(model, group)}
    for name, old in model.named_vars.items():
        variable = new.get(old, old)
        used = set(ancestors([variable]))
        # A parameter's range may depend on earlier ones, so each comes before its first use.
        for own in [own for own in free.values() if own.rv in used]:
            _add_free(result, free.pop(own.rv.name))
        if name in result.named_vars or not used.isdisjoint(change.dropped):
            continue
        if group := groups.get(old):
            getattr(result, group).append(variable)
        result.add_named_variable(variable, model.named_vars_to_dims.get(name))
        if old in model.rvs_to_values:
            transform, value = model.rvs_to_transforms[old], model.rvs_to_values[old]
            result.create_value_var(
                variable, transform=transform, default_transform=None, value_var=value
            )
        if old in model.free_RVs:
            result.rvs_to_initial_values[variable] = model.rvs_to_initial_values[old]
    for term in change.terms:
        result.potentials.append(term)
        result.add_named_variable(term)
    _record(result, model, change, new)
    return result


def unused_name(model: pm.Model, name: str) -> str:
    is_taken = name in model.named_vars or name in model.coords
    return unused_name(model, f"{name}_") if is_taken else name


def _add_free(model: pm.Model, variable: FreeVariable) -> None:
    model.free_RVs.append(variable.rv)
    model.add_named_variable(variable.rv, variable.dims)
    model.create_value_var(variable.rv, transform=variable.transform, default_transform=None)
    model.rvs_to_initial_values[variable.rv] = variable.initval


def _record(
    result: RestatedModel, model: pm.Model, change: Change, new: Mapping[Variable, Variable]
) -> None:
    earlier = model if isinstance(model, RestatedModel) else None
    originals = earlier.originals if earlier else {}
    result.written = earlier.written if earlier else model
    result.notes = (*(earlier.notes if earlier else ()), change.note)
    result.added_terms = (
        *(earlier.added_terms if earlier else ()),
        *(t.name for t in change.terms),
    )
    result.originals = {**originals, **{v: originals.get(old, old) for old, v in new.items()}}
    written = _copies(change.expressions.values(), originals)
    own = {name: written.get(graph, graph) for name, graph in change.expressions.items()}
    result.expressions = {**(earlier.expressions if earlier else {}), **own}
    result.censored = {**(earlier.censored if earlier else {}), **change.censored}


def _copies(
    outputs: Iterable[Variable], replaced: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """The replacements, and a copy of all that depends on them. No two variables are merged."""
    new = dict(replaced)
    for node in toposort(list(outputs), blockers=list(replaced)):
        if any(variable in new for variable in node.inputs):
            copied = node.clone_with_new_inputs([new.get(v, v) for v in node.inputs], strict=False)
            for old, variable in zip(node.outputs, copied.outputs, strict=True):
                variable.name, variable.tag = old.name, copy(old.tag)
                new.setdefault(old, variable)
    return new
