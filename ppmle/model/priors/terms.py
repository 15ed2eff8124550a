"""The terms of a model that are not in its likelihood, and what each depends on."""

from collections.abc import Mapping

from pytensor.graph import Variable, ancestors

from ppmle.model.reader import ModelGraph
from ppmle.model.space import Space
from ppmle.model.terms import Term


def prior_terms(graph: ModelGraph, space: Space) -> list[Term]:
    """The priors of the space's variables, then whatever ``likelihood=`` left out."""
    return [*(graph.term(graph.model[name]) for name in space.slices), *left_out_terms(graph)]


def left_out_terms(graph: ModelGraph) -> list[Term]:
    """The observed variables and Potentials that ``likelihood=`` counts among the priors."""
    model = graph.model
    observed = [rv for rv in model.observed_RVs if rv in graph.substitutes]
    left_out = [graph.term(v) for v in [*observed, *model.potentials] if v not in graph.roles.terms]
    return [term for term in left_out if variables_in(term, graph.space)]


def variables_in(term: Term, space: Space) -> list[str]:
    """The variables of the space whose values enter the term."""
    return [p.name for p in space.parameters_in([term.logp])]


def hyperparameters(graph: ModelGraph, terms: list[Term]) -> Mapping[str, Variable]:
    """The input that stands for each variable that these terms need and the likelihood does not."""
    used = set(ancestors([term.logp for term in terms]))
    return {
        rv.name: root
        for rv in graph.roles.uninformed
        for root in ancestors([graph.substitutes[rv]])
        if root in graph.data and root in used
    }
