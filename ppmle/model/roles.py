"""Which variables of a model are its likelihood, its parameters, or neither."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pymc as pm
from pymc.data import MinibatchOp
from pymc.distributions.distribution import PartialObservedRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Variable

from ppmle.errors import ModelError
from ppmle.graph.analysis.dependence import value_ancestors
from ppmle.graph.analysis.indicators import is_log_indicator, margins
from ppmle.graph.analysis.nodes import is_real, nodes_of
from ppmle.model.bambi import as_pymc_model, is_bambi_model
from ppmle.model.data.missing import complete_rows, split_variables
from ppmle.model.labels import keys_of
from ppmle.text.wording import choices, listing, suggestion


@dataclass(frozen=True)
class Roles:
    # Observed variables and Potentials, then any priors that were asked for.
    terms: tuple[Variable, ...]
    # The free variables that those depend on.
    parameters: tuple[Variable, ...]
    # The other free variables, of which the data say nothing.
    uninformed: tuple[Variable, ...]
    # The Potentials that only restrict the parameters, and are not among the terms.
    constraints: tuple[Variable, ...] = ()


def current_model(model: Any) -> pm.Model:
    """The model that was passed, or that of the enclosing ``with`` block. Bambi's is converted."""
    found = pm.Model.get_context(error_if_none=False) if model is None else model
    if found is None:
        raise ModelError("No model: pass one, or make the call inside its `with` block.")
    if is_bambi_model(found):
        return as_pymc_model(found)
    if not isinstance(found, pm.Model):
        raise ModelError(f"Expected a pymc.Model, not {type(found).__name__}.")
    return found


def assign_roles(model: pm.Model, likelihood: Any = None, priors: Sequence[str] = ()) -> Roles:
    data, densities = likelihood_terms(model, likelihood), [model[name] for name in priors]
    terms = [*data, *densities]
    reached = {parent for term in terms for parent in parents(model, term)} | set(terms)
    # One that involves a variable of which the data say nothing is part of that variable's prior.
    held = [
        potential
        for potential in model.potentials
        if potential not in data
        and is_constraint(model, potential)
        and reached.issuperset(parents(model, potential) or [potential])
    ]
    # A search follows the edge of one on real values. One on whole numbers is a term, of 0 or -inf.
    constraints = [p for p in held if all(map(is_real, parents(model, p)))]
    terms = [*data, *(potential for potential in held if potential not in constraints), *densities]
    parameters = [rv for rv in model.free_RVs if rv in reached]
    if not parameters:
        raise ModelError(
            f"There is nothing to estimate: the likelihood of {listing(t.name for t in terms)} "
            "depends on no free variable."
        )
    for term in terms:
        graphs = [term, model.rvs_to_values.get(term, term)]
        if nodes_of(graphs, (MinibatchOp, MinibatchRandomVariable)):
            raise ModelError(
                f"{term.name} uses pm.Minibatch or total_size, which make the likelihood random "
                "or rescale it. Declare the model on the full data, without them."
            )
    if single := [rv.name for rv in parameters if rv.type.dtype in ("float32", "float16")]:
        raise ModelError(
            f"{listing(single)} would be estimated in single precision, which is too coarse for "
            'standard errors. Declare the model with pytensor.config.floatX = "float64".'
        )
    uninformed = [rv for rv in model.free_RVs if rv not in reached]
    return Roles(tuple(terms), tuple(parameters), tuple(uninformed), tuple(constraints))


def likelihood_terms(model: pm.Model, likelihood: Any = None) -> list[Variable]:
    """The observed variables and Potentials that make up the likelihood."""
    available = {term.name: term for term in [*model.observed_RVs, *model.potentials]}
    if not available:
        raise ModelError(
            "The model has no observed variable, so it has no likelihood. "
            "Give the response its data with observed=."
        )
    if likelihood is None:
        unclear = [p for p in model.potentials if not is_constraint(model, p)]
        terms = [*model.observed_RVs, *unclear]
        if unclear and len(terms) > 1:
            raise ModelError(_potential_advice(model, unclear))
        return terms or list(available.values())
    if not (names := keys_of(likelihood)):
        raise ModelError(f"likelihood= is empty. {choices(available)}")
    split, chosen = split_variables(model), set()
    for name in names:
        # PyMC renames a response that has missing values.
        if (match := split[name].observed if name in split else available.get(name)) is None:
            raise ModelError(
                f"likelihood: {name!r} is no observed variable or Potential of the model. "
                + suggestion(name, available)
            )
        chosen.add(match)
    return [term for term in available.values() if term in chosen]


def parents(model: pm.Model, variable: Variable) -> list[Variable]:
    """The free variables whose values enter this variable's density or expression directly."""
    if variable.owner and isinstance(variable.owner.op, PartialObservedRV):
        # Unless whole rows are missing, the density needs the missing values too.
        siblings = [] if complete_rows(variable) is not None else variable.owner.outputs
        return free_variables_in(model, [*variable.owner.inputs, *siblings])
    is_random = variable in model.rvs_to_values
    return free_variables_in(model, variable.owner.inputs if is_random else [variable])


def free_variables_in(model: pm.Model, graphs: Iterable[Variable]) -> list[Variable]:
    """The free variables whose values enter the graphs other than through a random variable."""
    found = value_ancestors(graphs, {rv.owner for rv in model.rvs_to_values})
    return [rv for rv in model.free_RVs if rv in found]


def is_constraint(model: pm.Model, variable: Variable) -> bool:
    """Whether it is a Potential of only 0 and -inf, on whole numbers or made of inequalities."""
    if variable not in model.potentials or not is_log_indicator(variable):
        return False
    return not all(map(is_real, parents(model, variable))) or margins(variable) is not None


def _potential_advice(model: pm.Model, unclear: list[Variable]) -> str:
    potentials = listing(potential.name for potential in unclear)
    observed = [rv.name for rv in model.observed_RVs]
    everything = [*observed, *(potential.name for potential in unclear)]
    alternative = f"likelihood={observed!r} if it is a prior" if observed else "only those that are"
    return (
        f"The model has a Potential ({potentials}), and its graph cannot show whether that is "
        f"part of the likelihood or of the prior. Pass likelihood={everything!r} if it is part of "
        f"the likelihood, or {alternative}."
    )
