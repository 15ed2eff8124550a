"""A copy of a PyMC model in which some variables are declared anew. The original is untouched."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pymc as pm
from pymc.logprob.transforms import Transform
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import general_toposort

from ppmle.graph.named_dims import typed_as


class FreeVariable(NamedTuple):
    """A declaration. Its distribution may hold variables of the original model."""

    name: str
    distribution: Variable
    transform: Transform | None = None
    initval: Any = None


def copied_model(
    model: pm.Model,
    declared: Mapping[Variable, FreeVariable],
    potentials: Mapping[str, Variable] | None = None,
    replaced: Mapping[Variable, Variable] | None = None,
) -> pm.Model:
    """The model with free variables in the place of any of its variables or expressions.

    ``potentials`` are added, and ``replaced`` puts expressions in the place of unnamed ones. The
    copy shares the model's ``pm.Data``, and whatever else does not change.
    """
    potentials = potentials or {}
    stand_ins = {old: typed_as(old, new.distribution) for old, new in declared.items()}
    stand_ins |= replaced or {}
    kept = list(model.named_vars.values())
    copies = _copies([*kept, *declared, *potentials.values()], stand_ins)
    copy = pm.Model(model=None, check_bounds=model.check_bounds)
    copy._coords.update(model.coords)
    copy._dim_lengths.update(model.dim_lengths)

    def add(variable: Variable, name: str, group: list[Variable]) -> None:
        variable.name = name
        group.append(variable)
        copy.add_named_variable(variable, model.named_vars_to_dims.get(name))

    def add_free(rv: Variable, name: str, transform: Transform | None, initval: Any) -> None:
        add(rv, name, copy.free_RVs)
        copy.create_value_var(rv, transform=transform, default_transform=None)
        copy.rvs_to_initial_values[rv] = initval

    for old in dict.fromkeys([*kept, *declared]):
        if new := declared.get(old):
            add_free(copies[new.distribution], new.name, new.transform, new.initval)
        elif old in model.free_RVs:
            initval = model.rvs_to_initial_values[old]
            add_free(copies[old], old.name, model.rvs_to_transforms[old], initval)
        elif old in model.observed_RVs:
            add(copies[old], old.name, copy.observed_RVs)
            value = model.rvs_to_values[old]
            copy.create_value_var(
                copies[old], transform=None, default_transform=None, value_var=value
            )
        elif old in model.deterministics:
            add(copies[old], old.name, copy.deterministics)
        else:
            add(
                copies[old],
                old.name,
                copy.potentials if old in model.potentials else copy.data_vars,
            )
    for name, potential in potentials.items():
        add(copies[potential].copy(), name, copy.potentials)
    return copy


def _copies(
    outputs: Sequence[Variable], stand_ins: Mapping[Variable, Variable]
) -> dict[Variable, Variable]:
    """Unlike in ``rebuild``, a stand-in may itself depend on a variable that is replaced."""

    def needs(variable: Variable) -> list[Variable]:
        if variable in stand_ins:
            return [stand_ins[variable]]
        return variable.owner.inputs if variable.owner else []

    copies: dict[Variable, Variable] = {}
    nodes: dict[Apply, Apply] = {}
    for variable in general_toposort(outputs, needs):
        inputs = [copies[v] for v in needs(variable)]
        if variable in stand_ins:
            copies[variable] = inputs[0]
        elif all(copies[v] is v for v in needs(variable)):
            copies[variable] = variable
        else:
            if (node := variable.owner) not in nodes:
                nodes[node] = node.clone_with_new_inputs(inputs, strict=False)
            copies[variable] = nodes[node].outputs[variable.index]
    return copies
