"""The marginal prior density of one parameter element, for plots."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ppmle.arrays import Array, Vector, replaced
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.likelihood.function import GraphFunction
from ppmle.model.labels import matching, owner_of
from ppmle.model.priors import DeclaredPriors
from ppmle.model.reader import ModelGraph
from ppmle.posterior.result import Comparison

_DRAWS = 4000  # How many draws of a prior to take for a kernel estimate.
# With fewer left, once those that are infinite or out of order are dropped, there is no estimate.
_FEWEST_DRAWS = 200


def prior_density(source: Fit | Comparison, label: str, grid: ArrayLike) -> Vector:
    """The marginal prior density of one parameter element, on the natural scale.

    It is exact for a prior that stands alone, and a kernel estimate from seeded draws for one
    that is multivariate, ordered or has random parameters.

    Args:
        source: A fit, for its model's priors, or a comparison, for those of its posterior.
        label: The element, such as ``"sigma"`` or ``"beta[age]"``.
        grid: The values at which to evaluate the density.

    Returns:
        The density at each value. All are NaN for a Deterministic, and for a prior that is
        improper, unknown, or altered by a Potential.
    """
    values = np.asarray(grid, dtype=float)
    unknown = np.full(values.shape, np.nan)
    if (priors := _priors_of(source)) is None or _is_derived(source, priors.graph, label):
        return unknown
    layout = priors.graph.space.layout
    if (positions := layout.locate(label, "label")).size != 1:
        raise ModelError(f"label: {label} has several elements. Name one, as the table does.")
    name = next(name for name, where in layout.slices.items() if positions[0] < where.stop)
    element = int(positions[0]) - layout.slices[name].start
    lower, upper = (ends.flat[element] for ends in priors.limits(name))
    if priors.stands_alone(name):
        density = _exact(priors, name, element, values)
    else:
        draws = priors.draws(name, _DRAWS)
        if draws is None or len(draws) < _FEWEST_DRAWS or np.ptp(draws[:, element]) == 0:
            return unknown
        density = _kernel_density(draws[:, element], values, lower, upper)
    return np.where((values < lower) | (values > upper), 0.0, density)


def _priors_of(source: Fit | Comparison) -> DeclaredPriors | None:
    if not isinstance(source, Fit):
        return None if source.priors is None else source.priors.declared
    problem = source.problem
    return DeclaredPriors(problem.graph, problem.space) if problem and problem.has_rows else None


def _is_derived(source: Fit | Comparison, graph: ModelGraph, label: str) -> bool:
    rows = () if isinstance(source, Fit) else source.table.index
    owner = owner_of(label, [*graph.space.layout.names, *graph.deterministics])
    is_known = label in rows or owner in graph.deterministics
    return is_known and not matching(label, graph.space.layout.labels)


def _exact(priors: DeclaredPriors, name: str, element: int, values: Array) -> Vector:
    space = priors.graph.space
    logp = GraphFunction(priors.term(name).logp, space)
    # The other elements stay where the prior allows them, since one bad value can spoil them all.
    start = space.coordinates(priors.graph.initial)
    start[space.slices[name]] = priors.start(name).ravel()
    points = (replaced(start, space.slices[name].start + element, x) for x in values.ravel())
    return np.exp([logp.value(point)[element] for point in points]).reshape(values.shape)


def _kernel_density(draws: Vector, values: Array, lower: float, upper: float) -> Vector:
    """A kernel estimate that is reflected at the bounds, and not widened by heavy tails."""
    spread = min(draws.std(), stats.iqr(draws, scale="normal")) or draws.std()
    kernel = stats.gaussian_kde(draws, 0.9 * spread * draws.size**-0.2 / draws.std())
    flat = values.ravel()
    images = [flat, *(2 * end - flat for end in (lower, upper) if np.isfinite(end))]
    return np.sum([kernel(image) for image in images], axis=0).reshape(values.shape)
