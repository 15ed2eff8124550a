"""Builds the problem of a likelihood with nothing integrated out."""

from ppmle.likelihood.dense_limits import require_dense_information
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.latent.variances import summed_variances
from ppmle.model.reader import ModelGraph
from ppmle.optimize.box import Box
from ppmle.problem.latent.interface import Latents
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem


def plain_problem(graph: ModelGraph, options: Options) -> Problem:
    space = graph.space
    require_dense_information(space)
    likelihood = ModelLikelihood(graph, backend=options.backend)
    if options.weights is not None:
        likelihood = likelihood.weighted(options.weights)
    variances = summed_variances(space, graph.terms)
    return Problem(
        graph, space, likelihood, Box(*space.box), Latents, graph.nobs, options, variances
    )


def joint_problem(problem: Problem) -> Problem:
    """The joint density, in which the latents are parameters, without weights or restrictions."""
    graph, space = problem.graph, problem.graph.space
    return Problem(graph, space, ModelLikelihood(graph), Box(*space.box), Latents, graph.nobs)
