"""Poses the problem of a marginal likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.errors import ModelError
from ppmle.graph.analysis.size_limits import TooDense
from ppmle.likelihood.function import NoDerivative
from ppmle.likelihood.marginal import panels
from ppmle.likelihood.marginal.elimination import SMALL_BLOCK
from ppmle.likelihood.marginal.joint import Joint
from ppmle.likelihood.marginal.marginal import MarginalLikelihood, Rule
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.labels import name_of, owner_of
from ppmle.model.latent.fixed_effects import fixed_effects
from ppmle.model.latent.hierarchy import Hierarchy, build_hierarchy
from ppmle.model.latent.nonsmooth import nonsmooth_terms
from ppmle.model.latent.variances import latent_variances
from ppmle.model.reader import ModelGraph
from ppmle.optimize.box import Box
from ppmle.problem.latent import reml
from ppmle.problem.latent.separation import infinite_variance
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.weights import with_weights
from ppmle.text.wording import counted, listing

MOST_NODES = 20_000
_NOTE = "Integrated out:"


def marginal_problem(graph: ModelGraph, latents: list[str], options: Options) -> Problem:
    """``graph`` holds the joint density. The problem's space lacks the latents."""
    _require_not_named(latents, options)
    problem = Problem(graph, graph.space, None, Box(*graph.space.box), graph.nobs, options=options)  # type: ignore[arg-type]
    hierarchy, weights = build_hierarchy(graph, latents), []
    if options.weights is not None:
        problem = replace(problem, likelihood=ModelLikelihood(graph))
        problem = with_weights(problem, options.weights)
        ends = np.cumsum([term.n_rows for term in graph.terms[: hierarchy.n_data_terms]])
        weights = np.split(np.asarray(problem.likelihood.weights), ends)[:-1]
    effects = _fixed_effects(hierarchy) if options.reml else []
    likelihood = MarginalLikelihood(_joint(hierarchy, effects, weights, options.backend))
    space = hierarchy.parameters
    problem = replace(problem, space=space, likelihood=likelihood, box=Box(*space.box))
    problem = replace(problem, variances=latent_variances(hierarchy), limit=infinite_variance)
    return with_points(problem, options.quadrature or 1)


def with_points(problem: Problem, points: Rule) -> Problem:
    """The problem with this many points of quadrature, and a note that says so."""
    likelihood = problem.likelihood
    assert isinstance(likelihood, MarginalLikelihood)
    joint, layout = likelihood.joint, problem.graph.space.layout
    if not joint.hierarchy.latents:
        return problem
    method = "the Laplace approximation"
    if joint.is_quadratic:
        method, points = "an exact formula, since the model is Gaussian in them", 1
    elif points == panels.LEGENDRE:
        if joint.largest_block > 1 or joint.effects:
            raise ModelError(
                f"quadrature={points!r} needs a single effect in each group, and reml=False."
            )
        method = f"adaptive Gauss-Legendre quadrature with {panels.POINTS} points"
    elif (points := int(points)) > 1:
        _require_small_blocks(joint, points)
        method = f"adaptive Gauss-Hermite quadrature with {points} points"
    sizes = (f"{name} ({counted(layout[name].size, 'value')})" for name in joint.hierarchy.latents)
    notes = [note for note in problem.notes if not note.startswith(_NOTE)]
    notes.insert(0, f"{_NOTE} {listing(sizes, 12)}, by {method}.")
    return replace(problem, likelihood=likelihood.with_points(points), notes=tuple(notes))


def with_reml(problem: Problem) -> Problem:
    """Under ``reml=True``, the likelihood restricted by the fixed effects that are still free."""
    likelihood = problem.likelihood
    if not problem.options.reml or not isinstance(likelihood, MarginalLikelihood):
        return problem
    joint = likelihood.joint
    effects = np.isin(np.arange(joint.size), joint.given) & problem.box.free
    names = [name for name, where in problem.space.slices.items() if effects[where].any()]
    note = f"{reml.NOTE} {listing(names, 12) or 'no fixed effects'}."
    restricted = MarginalLikelihood(joint, likelihood.points, effects)
    return replace(problem, likelihood=restricted, notes=(*problem.notes, note))


def _joint(
    hierarchy: Hierarchy, effects: list[str], weights: Sequence[Vector], backend: str
) -> Joint:
    names = listing([*hierarchy.latents, *effects])
    if rough := nonsmooth_terms(hierarchy, effects):
        raise ModelError(
            f"The density of {listing(rough)} has kinks or edges that move with {names}, so its "
            "curvature cannot stand for the integral over them. Use a smooth distribution, such "
            "as StudentT, or sample the posterior."
        )
    try:
        return Joint(hierarchy, effects, weights, backend=backend)
    except TooDense as size:
        raise ModelError(
            f"The {hierarchy.start.size:,} values of {names} are too densely linked to integrate "
            f"out: {size}. Use a sparser form, such as HSGP for a Gaussian process or "
            "GaussianRandomWalk for a cumulative sum, or fewer levels."
        ) from None
    except NoDerivative as error:
        raise ModelError(
            f"Integrating out {names} needs the second derivatives of the density in them, and "
            f"PyTensor has none here ({error})."
        ) from None


def _fixed_effects(hierarchy: Hierarchy) -> list[str]:
    if not (effects := fixed_effects(hierarchy)) and not hierarchy.latents:
        raise ModelError(
            "reml=True needs random effects, or a normal response whose mean is linear in some "
            "parameters. This model has neither."
        )
    return effects


def _require_not_named(latents: list[str], options: Options) -> None:
    for argument, given in (("fixed", options.fixed), ("bounds", options.bounds)):
        for key in given if isinstance(given, Mapping) else ():
            if owner := owner_of(name_of(key), latents):
                others = [other for other in latents if other != owner]
                raise ModelError(
                    f"{argument}: {owner} is integrated out, so it is no parameter. To "
                    f"estimate it as a fixed effect, pass latent={others!r}."
                )


def _require_small_blocks(joint: Joint, points: int) -> None:
    size = joint.largest_block
    if joint.effects:
        raise ModelError(
            "reml=True ties all the groups together through the fixed effects, so it cannot be "
            "combined with quadrature above 1."
        )
    if size > SMALL_BLOCK or points**size > MOST_NODES:
        most = int(MOST_NODES ** (1 / size) + 1e-9) if size <= SMALL_BLOCK else 1
        raise ModelError(
            f"quadrature={points} needs effects that fall into small independent blocks, but "
            f"{size:,} values of {listing(joint.hierarchy.latents)} are tied together. The most "
            f"for this model is quadrature={most}; 1 is the Laplace approximation."
        )
