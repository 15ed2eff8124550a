"""Turns a model and the arguments of ``fit`` into a problem, without searching."""

from dataclasses import replace

import pymc as pm

from ppmle.model.data import validation
from ppmle.model.latent.detection import read_with_latents
from ppmle.model.roles import current_model
from ppmle.problem.latent.build import marginal_problem, with_reml
from ppmle.problem.options import Options
from ppmle.problem.penalty import with_penalty
from ppmle.problem.plain import plain_problem
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import with_restrictions
from ppmle.problem.weights import observation_weights, with_weighted_count


def build_problem(model: pm.Model | None = None, options: Options | None = None) -> Problem:
    """``build_problem(model, problem.options)`` gives the same problem again."""
    options = options or Options()
    graph, latents = read_with_latents(
        current_model(model), options.latent, options.likelihood, options.bounds
    )
    validation.check_data(graph)
    if options.weights is not None:
        options = replace(options, weights=observation_weights(graph, options.weights))
    if latents or options.reml:
        problem = marginal_problem(graph, latents, options)
    else:
        problem = plain_problem(graph, options)
    problem = with_restrictions(with_weighted_count(problem), options.fixed, options.constraints)
    return with_penalty(with_reml(problem))
