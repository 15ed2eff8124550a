"""The marginal prior density of one parameter element, for plots."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ppmle.arrays import Array, Vector, replaced
from ppmle.errors import ModelError
from ppmle.fitting.result import Fit
from ppmle.likelihood.function import GraphFunction
from ppmle.model.families import is_improper
from ppmle.model.labels import matching, owner_of
from ppmle.model.priors import prior_draws, prior_terms, variables_in
from ppmle.model.reader import ModelGraph
from ppmle.model.roles import parents
from ppmle.model.space import Parameter
from ppmle.model.support import charts
from ppmle.posterior.result import Comparison

_DRAWS = 4000  # How many draws of a prior to take for a kernel estimate.
# With fewer left, once those that are infinite or out of order are dropped, there is no estimate.
_FEWEST_DRAWS = 200
# Two elements have the same prior unless a test on their draws gives a p-value below this.
_DIFFERENT_PRIORS_P = 1e-4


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
    if (graph := _graph_of(source)) is None or _is_derived(source, graph, label):
        return unknown
    layout = graph.space.layout
    if (positions := layout.locate(label, "label")).size != 1:
        raise ModelError(f"label: {label} has several elements. Name one, as the table does.")
    name = next(name for name, where in layout.slices.items() if positions[0] < where.stop)
    parameter = graph.space.parameter(name)
    element = int(positions[0]) - layout.slices[name].start
    added = [term for term in prior_terms(graph, graph.space) if term.name not in layout.slices]
    if is_improper(graph.model[name]) or any(name in variables_in(t, graph.space) for t in added):
        return unknown
    is_elementwise = graph.term(graph.model[name]).shape == parameter.field.shape
    if parameter.is_plain and is_elementwise and not parents(graph.model, graph.model[name]):
        return _exact(graph, name, element, values)
    with suppress(ModelError):
        draws = _in_order(parameter, prior_draws(graph, name, _DRAWS))[:, element]
        if (draws := draws[np.isfinite(draws)]).size >= _FEWEST_DRAWS and np.ptp(draws) > 0:
            limits = [ends[positions[0]] for ends in graph.space.limits]
            return _kernel_density(draws, values, *limits)
    return unknown


def _graph_of(source: Fit | Comparison) -> ModelGraph | None:
    if isinstance(source, Fit):
        return source.problem.graph if source.problem and source.problem.has_rows else None
    if source.priors is None:
        return None
    return source.priors.problem.graph.with_data(source.priors.settings)


def _is_derived(source: Fit | Comparison, graph: ModelGraph, label: str) -> bool:
    rows = () if isinstance(source, Fit) else source.table.index
    owner = owner_of(label, [*graph.space.layout.names, *graph.deterministics])
    is_known = label in rows or owner in graph.deterministics
    return is_known and not matching(label, graph.space.layout.labels)


def _exact(graph: ModelGraph, name: str, element: int, values: Array) -> Vector:
    logp = GraphFunction(graph.term(graph.model[name]).logp, graph.space)
    # The other elements stay where PyMC starts them, since one bad value can spoil them all.
    start = graph.space.coordinates(graph.initial)
    points = (replaced(start, graph.space.slices[name].start + element, x) for x in values.ravel())
    return np.exp([logp.value(point)[element] for point in points]).reshape(values.shape)


def _in_order(parameter: Parameter, draws: Array) -> Array:
    """Random draws ignore an ordering, which for identical priors is the same as sorting."""
    if isinstance(chart := parameter.chart, charts.Ordered):
        sense = 1 if chart.ascending else -1
        is_ordered = (sense * np.diff(draws) >= 0).reshape(len(draws), -1).all(axis=1)
        first, *others = np.moveaxis(draws, -1, 0).reshape(draws.shape[-1], -1)
        is_iid = all(stats.ks_2samp(first, other).pvalue > _DIFFERENT_PRIORS_P for other in others)
        draws = sense * np.sort(sense * draws) if is_iid else draws[is_ordered]
    return draws.reshape(len(draws), parameter.field.size)


def _kernel_density(draws: Vector, values: Array, lower: float, upper: float) -> Vector:
    """A kernel estimate that is reflected at the bounds, and not widened by heavy tails."""
    spread = min(draws.std(), stats.iqr(draws, scale="normal")) or draws.std()
    kernel = stats.gaussian_kde(draws, 0.9 * spread * draws.size**-0.2 / draws.std())
    flat = values.ravel()
    images = [flat, *(2 * end - flat for end in (lower, upper) if np.isfinite(end))]
    density = np.sum([kernel(image) for image in images], axis=0)
    return np.where((lower <= flat) & (flat <= upper), density, 0.0).reshape(values.shape)
