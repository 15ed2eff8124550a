"""Turns a model and the arguments of ``fit`` into a problem, without searching."""

from dataclasses import replace

import pymc as pm

from ppmle.errors import ModelError
from ppmle.likelihood.plain import ModelLikelihood, require_dense_information
from ppmle.model.data import validation
from ppmle.model.latent.variances import summed_variances
from ppmle.model.roles import current_model
from ppmle.optimize.box import Box
from ppmle.problem.discrete.build import has_discrete, summed_problem
from ppmle.problem.discrete.detection import discrete_latents
from ppmle.problem.latent.build import marginal_problem, with_reml
from ppmle.problem.latent.interface import Latents
from ppmle.problem.latent.reading import read_with_latents
from ppmle.problem.options import Options
from ppmle.problem.penalty import NO_EXACT_INFORMATION, with_firth_penalty
from ppmle.problem.potentials import with_potentials
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import with_restrictions
from ppmle.problem.rows.weights import observation_weights, with_weighted_count


def build_problem(model: pm.Model | None = None, options: Options | None = None) -> Problem:
    """``build_problem(model, problem.options)`` gives the same problem again."""
    options = options or Options()
    model = current_model(model)
    graph, latents = read_with_latents(model, options, discrete_latents(model, options))
    validation.check_data(graph)
    if options.weights is not None:
        options = replace(options, weights=observation_weights(graph, options.weights))
    if has_discrete(graph, latents):
        return _restricted(summed_problem(graph, latents, options))
    if latents or options.reml:
        if options.penalty:
            raise ModelError(NO_EXACT_INFORMATION)
        return with_reml(_restricted(marginal_problem(graph, latents, options)))
    space = graph.space
    require_dense_information(space)
    likelihood = ModelLikelihood(graph, backend=options.backend)
    if options.weights is not None:
        likelihood = likelihood.weighted(options.weights)
    box, variances = Box(*space.box), summed_variances(space, graph.terms)
    periods = tuple(p.name for p in space.periods_in(term.logp for term in graph.terms))
    problem = Problem(
        graph, space, likelihood, box, Latents, graph.nobs, options, variances, periods
    )
    problem = _restricted(problem)
    return with_firth_penalty(problem, likelihood) if options.penalty else problem


def _restricted(problem: Problem) -> Problem:
    """With the model's own constraints first, and then the weights and restrictions of ``fit``."""
    return with_restrictions(with_weighted_count(with_potentials(problem)))
