"""Turns a model and the arguments of ``fit`` into a problem, without searching."""

from dataclasses import replace

import pymc as pm

from ppmle.likelihood.dense_limits import require_dense_information
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.data import validation
from ppmle.model.latent.detection import read_with_latents
from ppmle.model.latent.variances import summed_variances
from ppmle.model.roles import current_model
from ppmle.optimize.box import Box
from ppmle.problem.latent.build import marginal_problem, with_reml
from ppmle.problem.options import Options
from ppmle.problem.penalty import with_penalty
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import with_restrictions
from ppmle.problem.weights import with_weights


def build_problem(model: pm.Model | None = None, options: Options | None = None) -> Problem:
    """``build_problem(model, problem.options)`` gives the same problem again."""
    options = options or Options()
    graph, latents = read_with_latents(
        current_model(model), options.latent, options.likelihood, options.bounds
    )
    validation.check_data(graph)
    if latents or options.reml:
        problem = marginal_problem(graph, latents, options)
        return with_penalty(
            with_reml(with_restrictions(problem, options.fixed, options.constraints))
        )
    box = Box(*graph.space.box)
    require_dense_information(graph.space)
    plain = ModelLikelihood(graph, backend=options.backend)
    problem = Problem(graph, graph.space, plain, box, graph.nobs, options=options)
    problem = replace(problem, variances=summed_variances(graph.space, graph.terms))
    problem = with_weights(problem, options.weights)
    problem = with_restrictions(problem, options.fixed, options.constraints)
    return with_penalty(problem)
