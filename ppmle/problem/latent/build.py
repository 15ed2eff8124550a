"""Builds the problem of a marginal likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from ppmle.arrays import Vector, masked_names
from ppmle.errors import ModelError
from ppmle.graph.analysis.sparsity import TooDense
from ppmle.likelihood.function import NoDerivative
from ppmle.likelihood.marginal.conjugate import conjugate_kernel
from ppmle.likelihood.marginal.joint import Joint
from ppmle.likelihood.marginal.marginal import MarginalLikelihood
from ppmle.model.data.missing import missing_names
from ppmle.model.labels import name_of, owner_of
from ppmle.model.latent.hierarchy import Hierarchy, build_hierarchy, nonsmooth_terms
from ppmle.model.latent.variances import fixed_effects, latent_variances
from ppmle.model.reader import ModelGraph
from ppmle.optimize.box import Box
from ppmle.problem.latent.quadrature import checked_rule, marginal
from ppmle.problem.latent.random_effects import RandomEffects
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.rows.alignment import first_axis_positions
from ppmle.problem.rows.groups import cluster_sums
from ppmle.problem.rows.weights import term_weights
from ppmle.text.wording import listing, row_numbers


def marginal_problem(graph: ModelGraph, latents: list[str], options: Options) -> Problem:
    """``graph`` holds the joint density. The problem's space lacks the latents."""
    require_not_named(latents, options)
    hierarchy = build_hierarchy(graph, latents)
    effects = fixed_effects(hierarchy) if options.reml else []
    if not (effects or latents):
        raise ModelError(
            "reml=True needs random effects, or a normal response whose mean is linear in some "
            "parameters. This model has neither."
        )
    weights = [] if options.weights is None else term_weights(graph, options)
    joint, space = _joint(hierarchy, effects, weights, options.backend), hierarchy.parameters
    if options.weights is not None:
        _require_shared_latents(graph, joint, options.weights)
        _require_weighted_latents(graph, joint, options.weights)
    kernel = None if options.quadrature else conjugate_kernel(joint)
    likelihood = MarginalLikelihood(
        joint, checked_rule(joint, options.quadrature or 1), kernel=kernel
    )
    # A closed form is searched as the compound distribution would be, were it written as one.
    box, variances = Box(*space.box), () if kernel else latent_variances(hierarchy)
    periods = tuple(p.name for p in space.periods_in(term.logp for term in hierarchy.terms))
    return Problem(
        graph, space, likelihood, box, RandomEffects, graph.nobs, options, variances, periods
    )


def with_reml(problem: Problem) -> Problem:
    """Under ``reml=True``, the likelihood restricted by the fixed effects that are still free."""
    if not problem.options.reml:
        return problem
    likelihood = marginal(problem)
    joint = likelihood.joint
    effects = np.isin(np.arange(joint.size), joint.given) & problem.box.free
    over = listing(masked_names(problem.space.slices, effects), 12) or "no fixed effects"
    note = f"REML: the likelihood is restricted by integrating over {over}."
    restricted = MarginalLikelihood(joint, likelihood.points, effects, kernel=likelihood.kernel)
    return replace(problem, likelihood=restricted, notes=(*problem.notes, note))


def _joint(
    hierarchy: Hierarchy, effects: list[str], weights: Sequence[Vector], backend: str
) -> Joint:
    names = listing([*hierarchy.latents, *effects])
    if terms := nonsmooth_terms(hierarchy, effects):
        raise ModelError(
            f"The density of {listing(terms)} has kinks or edges that move with {names}, so its "
            "curvature cannot stand for the integral over them. Use a smooth distribution, such "
            "as StudentT, or sample the posterior."
        )
    try:
        return Joint(hierarchy, effects, weights, backend=backend)
    except TooDense as size:
        raise too_dense(hierarchy.start.size, names, size) from None
    except NoDerivative as error:
        raise ModelError(
            f"Integrating out {names} needs the second derivatives of the density in them, and "
            f"PyTensor has none here ({error})."
        ) from None


def too_dense(count: int, names: str, size: TooDense) -> ModelError:
    return ModelError(
        f"The {count:,} values of {names} are too densely linked to integrate out: {size}. Use a "
        "sparser form, such as HSGP for a Gaussian process or GaussianRandomWalk for a cumulative "
        "sum, or fewer levels."
    )


def _require_shared_latents(graph: ModelGraph, joint: Joint, weights: Vector) -> None:
    """A weight repeats a row inside the integral, so its copies share the row's latents."""
    if np.isin(weights, (0, 1)).all():
        return
    # Observations side by side that have one weight are one row, such as a pattern of answers.
    rows = np.unique(np.c_[first_axis_positions(graph), weights], axis=0, return_inverse=True)[1]
    reach = sparse.vstack([term.dependence for term in joint.terms], format="csr")[: rows.size]
    n_rows = (cluster_sums(reach, np.ones(rows.size), rows) > 0).sum(axis=0)
    missing, slices = missing_names(graph.model), joint.split.inner.slices
    for name in joint.hierarchy.latents:
        if name in missing or n_rows[slices[name]].max(initial=0) == 1:
            raise ModelError(
                f"weights: each value of {name} belongs to a single row and is integrated out. "
                "The copies of a weighted row would share that value, where separate observations "
                "have one each. Repeat the rows in the data instead."
            )


def _require_weighted_latents(graph: ModelGraph, joint: Joint, weights: Vector) -> None:
    """The missing cells of a multivariate row have no density but the row's, which 0 removes."""
    if weights.all():
        return
    reach = sparse.vstack([term.dependence for term in joint.terms], format="csr")
    # The rows of the latents' own densities follow those of the data.
    counts = np.append(weights, np.ones(reach.shape[0] - weights.size))
    has_no_density = (counts @ reach == 0) & ~joint.is_given
    if (at_fault := reach[: weights.size] @ has_no_density > 0).any():
        names = masked_names(joint.split.inner.slices, has_no_density)
        raise ModelError(
            f"weights: a weight of 0 in {row_numbers(first_axis_positions(graph)[at_fault])} "
            f"leaves the missing values there ({listing(names)}) with no distribution to "
            "integrate over. Drop those rows from the data instead."
        )


def require_not_named(latents: list[str], options: Options) -> None:
    for argument, given in (("fixed", options.fixed), ("bounds", options.bounds)):
        for key in given if isinstance(given, Mapping) else ():
            if owner := owner_of(name_of(key), latents):
                others = [other for other in latents if other != owner]
                raise ModelError(
                    f"{argument}: {owner} is integrated out, so it is no parameter. To "
                    f"estimate it as a fixed effect, pass latent={others!r}."
                )
