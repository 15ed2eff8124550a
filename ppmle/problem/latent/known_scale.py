"""Decides whether a long vector whose distribution has no free parameter is integrated out.

Maximising over a value for each of many units biases the parameters that they share (Neyman and
Scott 1948). So a distribution that supplies a real part of each value's precision is taken as the
units' population. One that supplies next to nothing is a vague prior.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ppmle.arrays import Vector
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.model.families import is_improper
from ppmle.model.latent.units import MANY_UNITS, has_many_units, partners
from ppmle.model.reader import ModelGraph
from ppmle.model.response.declared import data_terms
from ppmle.model.roles import parents
from ppmle.model.space import Parameter
from ppmle.optimize.box import Box
from ppmle.optimize.solve import approach, nearest_peak
from ppmle.problem.discrete.build import summed_problem
from ppmle.problem.latent.build import marginal_problem
from ppmle.problem.latent.interface import Latents
from ppmle.problem.latent.quadrature import marginal
from ppmle.problem.latent.refinement import marginal_start
from ppmle.problem.options import Options
from ppmle.problem.problem import Problem
from ppmle.problem.restrictions import with_restrictions
from ppmle.problem.rows.weights import observation_weights
from ppmle.problem.starts import usable_start

POPULATION_SHARE = 0.05  # The median share of the precision from which a vector is integrated out.
# With fewer rows for each element, its estimates as a fixed effect are too poor to judge by.
_LEAST_ROWS = 3
_MOST_FIXED = 1000  # A longer vector is quicker to integrate out than to maximise over.


def candidates(graph: ModelGraph, excluded: Collection[str]) -> list[Parameter]:
    """The vectors of known scale that have many units and share parameters, longest first."""
    model, found = graph.model, []
    for p in graph.space.parameters:
        rv = model[p.name]
        if p.name in excluded or getattr(rv.tag, "is_fixed_effect", False):
            continue
        is_known = p.field.size >= MANY_UNITS and not is_improper(rv) and not parents(model, rv)
        if is_known and has_many_units(graph, p) and partners(graph, p):
            found.append(p)
    return sorted(found, key=lambda p: -p.field.size)


@np.errstate(all="ignore")
def share_if_fixed(
    graph: ModelGraph, vector: Parameter, options: Options, summed: list[str]
) -> float:
    """The prior's share at the maximum over the vector, or NaN where that is no guide."""
    space, size, rows = graph.space, vector.field.size, _rows(graph)
    # A bounded vector is integrated on another scale, where its prior has another curvature.
    if np.isfinite(vector.chart.box).any() or rows < _LEAST_ROWS * size or size > _MOST_FIXED:
        return np.nan
    problem = with_restrictions(_maximising(graph, options, summed))
    x = nearest_peak(problem.objective, usable_start(problem, None)).point
    prior = ModelLikelihood(graph.with_terms_of([graph.model[vector.name]]))
    expansion, where = problem.likelihood.expand(x), problem.space.slices[vector.name]
    whole, among = graph.some_point.copy(), space.slices[vector.name]
    whole[among] = x[where]
    own, data = prior.expand(whole).information.diagonal(), expansion.information.diagonal()
    # The vector may fit some rows exactly, and then their noise is still on its way to zero.
    if not (expansion.score**2 <= np.abs(data))[problem.box.free].all():
        return np.nan
    # The noise is underestimated by the share of the rows that the vector uses up.
    return _median_share(own[among], data[where] * (1 - size / rows))


def share_by_rows(graph: ModelGraph, vector: Parameter) -> float:
    """Where it cannot be measured, the distribution counts as one more row for each element."""
    return vector.field.size / (vector.field.size + _rows(graph))


def _rows(graph: ModelGraph) -> int:
    return sum(term.nobs or 0 for term in data_terms(graph))


def _maximising(graph: ModelGraph, options: Options, summed: list[str]) -> Problem:
    weights = None if options.weights is None else observation_weights(graph, options.weights)
    if summed:
        return summed_problem(graph, summed, replace(options, weights=weights))
    likelihood, space = ModelLikelihood(graph, backend=options.backend), graph.space
    likelihood = likelihood if weights is None else likelihood.weighted(weights)
    return Problem(graph, space, likelihood, Box(*space.box), Latents, graph.nobs, options)


@np.errstate(all="ignore")
def share_if_integrated(
    graph: ModelGraph, latents: list[str], name: str, options: Options
) -> float:
    """The share of this latent's distribution, near the maximum of the marginal likelihood."""
    weights = None if options.weights is None else observation_weights(graph, options.weights)
    options = replace(options, weights=weights, reml=False, quadrature=None)
    problem = with_restrictions(marginal_problem(graph, latents, options))
    x, _ = approach(problem.objective, marginal_start(problem, None)).path[-1]
    likelihood = marginal(problem)
    if (mode := likelihood.mode(x)) is None:
        return np.nan
    joint = likelihood.joint
    own = [
        t for t, term in zip(mode.terms, joint.hierarchy.terms, strict=True) if term.name == name
    ]
    others = [term for term in mode.terms if term not in own]
    slots = joint.plan.diagonal[joint.split.inner.slices[name]]
    return _median_share(*(joint.expand(terms, mode.u)[2][slots] for terms in (own, others)))


def _median_share(own: Vector, data: Vector) -> float:
    """Among the elements that have any data. Heavy tails can make a curvature negative."""
    own, data = np.abs(own[data != 0]), np.abs(data[data != 0])
    return float(np.median(own / (own + data))) if data.size else np.nan
