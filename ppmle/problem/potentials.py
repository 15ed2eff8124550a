"""The constraints that a model states itself, as Potentials that are only ever 0 or -inf."""

from dataclasses import replace

import numpy as np
from pytensor.graph import Variable

from ppmle.errors import ModelError
from ppmle.graph.analysis.indicators import margins
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.model.labels import keys_of
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.roles import is_constraint, parents
from ppmle.optimize.constrained.conditions import Conditions
from ppmle.problem.functions.lookup import Lookup
from ppmle.problem.problem import Problem
from ppmle.text.wording import listing


def with_potentials(problem: Problem) -> Problem:
    """The problem under those constraints. One that is a term counts as no observation."""
    graph = problem.graph
    stated = [term.name for term in data_terms(graph) if _is_stated(graph, term.name, problem)]
    if stated:
        others = tuple(term for term in graph.terms if term.name not in stated)
        problem = replace(problem, nobs=replace(graph, given_terms=others).nobs)
    if not (names := [*(potential.name for potential in graph.roles.constraints), *stated]):
        return problem
    for name in names:
        _require_no_effects(problem, graph.model[name])
    note = f"Constraints in the model: {listing(names)}."
    conditions = potential_conditions(problem)
    return replace(problem, conditions=conditions, notes=(*problem.notes, note))


def potential_conditions(problem: Problem) -> Conditions:
    """Those of the constraints that are inequalities."""
    graph, lookup, conditions = problem.graph, Lookup(problem), Conditions.none()
    for potential in graph.roles.constraints:
        if not (sides := margins(potential)):
            continue
        function = GraphFunction(joined(graph.express(sides)), problem.space)
        size, name = function.value(problem.box.centre).size, potential.name
        labels = (name,) if size == 1 else tuple(f"{name}[{k}]" for k in range(size))
        ends = np.zeros(size), np.full(size, np.inf)
        conditions += Conditions(lookup.smooth(function), *ends, labels)
    return conditions


def _is_stated(graph: ModelGraph, name: str, problem: Problem) -> bool:
    """Whether a term is a constraint that ``likelihood=`` did not make part of the likelihood."""
    variable, named = graph.model[name], keys_of(problem.options.likelihood)
    is_among_others = len(data_terms(graph)) > 1 and name not in named
    return is_among_others and is_constraint(graph.model, variable)


def _require_no_effects(problem: Problem, potential: Variable) -> None:
    latents, used = problem.latents, parents(problem.graph.model, potential)
    if not latents.are_discrete and (effects := [v.name for v in used if v.name in latents.names]):
        kept = [name for name in latents.names if name not in effects]
        raise ModelError(
            f"The Potential {potential.name} restricts {listing(effects)}, which would be "
            "integrated out, and that integral cannot be cut off at an edge. Give the restriction "
            "as a truncated distribution, or as pm.Censored if the values are censored, or pass "
            f"latent={kept!r} to estimate them as fixed."
        )
