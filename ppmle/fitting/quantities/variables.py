"""A fit's parameters and Deterministics, and functions of them, with their estimates."""

from dataclasses import replace

import numpy as np

from ppmle.fitting.covariance.covariance import Covariance
from ppmle.fitting.quantities.estimates import derived_estimates
from ppmle.fitting.quantities.latent_estimates import conditional_estimates
from ppmle.fitting.quantities.nulls import apparent_range
from ppmle.fitting.result import Fit
from ppmle.likelihood.function import GraphFunction
from ppmle.model.support.quantity_ranges import deterministic_range
from ppmle.optimize.solution import Solution
from ppmle.problem.functions.lookup import Lookup, is_random
from ppmle.problem.functions.parameters import natural_variable
from ppmle.problem.functions.quantity import Quantity
from ppmle.problem.functions.user_functions import quantity_of
from ppmle.problem.latent.interface import conditional
from ppmle.problem.problem import Problem


def variable_of(fit: Fit, name: str) -> Quantity:
    if name in fit.layout.slices:
        return _parameter(fit, name)
    if fit.stored and name in fit.stored.deterministics:
        return fit.stored.deterministics[name]
    problem, solution = fit.engine(f"The Deterministic {name}")
    if is_random(problem, name):
        return _at_modes(name, problem, solution, fit.covariance)
    return estimated(Lookup(problem, solution).variable(name), problem, solution, fit.covariance)


def function_of(fit: Fit, given: object, name: str) -> Quantity:
    """A user's function of the parameters, under this name."""
    problem, solution = fit.engine("A function of the parameters")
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
    variance = function.conditional_variance(solution.point)
    found = conditional_estimates(function, variance, problem, solution, covariance)
    field, limits = graph.field(name, shape), deterministic_range(graph, name)
    given_effects = GraphFunction(graph.express([variable])[0], graph.space)
    return replace(Quantity.of(field, limits, function, found), given_effects=given_effects)
