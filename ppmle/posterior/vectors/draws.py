"""A vector's draws, the centre that it is shrunk towards, and the draws as coordinates."""

import numpy as np
import xarray as xr
from pymc.distributions.distribution import support_point

from ppmle.arrays import Matrix, Vector
from ppmle.graph.rebuilding import rebuild
from ppmle.model.latent.coefficients import PooledVector
from ppmle.model.layout import Field, Layout
from ppmle.model.priors import DeclaredPriors
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import free_variables_in
from ppmle.posterior.draws.reading import draws_of
from ppmle.posterior.draws.written import in_each_draw
from ppmle.problem.problem import Problem

# Draws are turned into coordinates one at a time if any variable is tied, so at most this many.
_MOST_CONVERTED = 1000
_PRIOR_DRAWS = 4000  # How many draws of a prior to take for its centre.
# The median of a prior's draws is taken for zero within this many of its standard errors.
_ZERO_WITHIN = 5


def flat_draws(samples: xr.Dataset, field: Field) -> Matrix:
    return draws_of(samples, Layout((field,))).reshape(-1, field.size)


def pooled_draws(graph: ModelGraph, vector: PooledVector, samples: xr.Dataset) -> Matrix | None:
    field = vector.field
    if field.name in samples and field.name in graph.model.named_vars:
        return flat_draws(samples, field)
    draws = in_each_draw(graph, graph.model, vector.value, samples)
    return None if draws is None else draws.reshape(-1, field.size)


def points_of(problem: Problem, field: Field, draws: Matrix, samples: xr.Dataset) -> Matrix | None:
    """The draws in the problem's coordinates, unless the posterior lacks a parameter."""
    space = problem.space
    if any(name != field.name and name not in samples for name in space.slices):
        return None
    fields = space.layout.fields
    natural = np.hstack([draws if f.name == field.name else flat_draws(samples, f) for f in fields])
    if all(parameter.is_plain for parameter in space.parameters):
        return natural
    points = np.array(
        [space.coordinates(row) for row in natural[:: -(-len(natural) // _MOST_CONVERTED)]]
    )
    points = points[np.isfinite(points).all(axis=1)]
    return points if len(points) > 1 else None


def prior_centre(priors: DeclaredPriors, name: str) -> Vector:
    """Each element's prior median, or zero if that is not known."""
    if (draws := priors.draws(name, _PRIOR_DRAWS)) is None:
        return np.zeros(priors.graph.space.layout[name].size)
    margin = _ZERO_WITHIN * 0.5 / np.sqrt(len(draws))
    low, median, high = np.quantile(draws, np.clip([0.5 - margin, 0.5, 0.5 + margin], 0, 1), axis=0)
    return np.where((low <= 0) & (high >= 0), 0.0, median)


def pooled_centre(graph: ModelGraph, vector: PooledVector, samples: xr.Dataset) -> Vector:
    """What the coefficients are pooled towards: zero, unless they have a common mean."""
    model, field = graph.model, vector.field
    free = free_variables_in(model, [vector.value])
    layout = graph.space.layout
    try:
        centres = {rv: support_point(rv) for rv in free if layout[rv.name].size == field.size}
    except NotImplementedError:
        return np.zeros(field.size)
    kept = {rv: rv for rv in model.free_RVs}
    draws = in_each_draw(
        graph, graph.model, rebuild([vector.value], replace=kept | centres)[0], samples
    )
    return np.zeros(field.size) if draws is None else np.median(draws, axis=0).ravel()
