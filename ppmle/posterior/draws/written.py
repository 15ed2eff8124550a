"""Adds to a posterior the variables that only the user's model has, or only its restated copy."""

from collections.abc import Callable, Collection

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable, vectorize_graph

from ppmle.arrays import Array
from ppmle.fitting.datatree import SAMPLE_DIMS
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.evaluation.program import Program
from ppmle.graph.named_dims import as_tensors, typed_as
from ppmle.graph.rebuilding import building, new_input, rebuild, skip_views
from ppmle.model.data.original import original_data
from ppmle.model.reader import ModelGraph
from ppmle.model.restating.restated import RestatedModel
from ppmle.model.roles import free_variables_in
from ppmle.posterior.draws.reading import aligned

# A censored value is sought as sinh(t), with t in this range, to about nine digits.
_REACH, _HALVINGS = 50.0, 37


def with_restated(graph: ModelGraph, samples: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """Draws of the user's model, with the parameters that the fit has in place of its variables."""
    expressions = graph.model.expressions if isinstance(graph.model, RestatedModel) else {}
    for name, expression in expressions.items():
        if name not in samples:
            values = in_each_draw(graph, graph.written, expression, samples, rng)
            samples = samples if values is None else _with(graph, samples, name, values)
    return samples


def with_censored(
    graph: ModelGraph, samples: xr.Dataset, names: Collection[str] | None, rng: np.random.Generator
) -> xr.Dataset:
    """Draws of the restated model, with the censored values and the Deterministics of those."""
    if not isinstance(model := graph.model, RestatedModel) or not model.censored:
        return samples
    written = model.written
    lost = [v for v in written.deterministics if v.name not in model.named_vars]
    if names is not None and set(names).isdisjoint([*model.censored, *(v.name for v in lost)]):
        return samples
    for name, (lower, upper) in model.censored.items():
        if name not in samples:
            drawn = _within(graph, written[name], lower, upper, samples, rng)
            samples = _with(graph, samples, name, drawn)
    for variable in (v for v in lost if v.name not in samples):
        if (values := in_each_draw(graph, written, variable, samples, rng)) is not None:
            samples = _with(graph, samples, variable.name, values)
    return samples


def in_each_draw(
    graph: ModelGraph,
    model: pm.Model,
    expression: Variable,
    samples: xr.Dataset,
    rng: np.random.Generator | None = None,
) -> Array | None:
    """An expression of the model's variables, with a row for each draw. None if any is lacking."""
    if any(rv.name not in samples for rv in free_variables_in(model, [expression])):
        return None
    return np.asarray(_over_draws(graph, model, expression, samples, rng)(), dtype=float)


def _over_draws(
    graph: ModelGraph,
    model: pm.Model,
    expression: Variable,
    samples: xr.Dataset,
    rng: np.random.Generator | None,
    *arguments: Variable,
) -> Callable[..., Array]:
    """The expression as a function of its other arguments, which also have a row for each draw."""
    count, symbols = samples.sizes["chain"] * samples.sizes["draw"], dict[Variable, Variable]()
    stacks = {v: new_input(v.name, v.dtype, (count, *v.type.shape)) for v in arguments}
    values = dict(graph.data)
    for rv in (rv for rv in model.free_RVs if rv.name in samples):
        shape = [n for dim, n in samples[rv.name].sizes.items() if dim not in SAMPLE_DIMS]
        layout = graph.space.layout
        field = layout[rv.name] if rv.name in layout.slices else graph.field(rv.name, shape)
        symbol = new_input(rv.name, rv.type.dtype, field.shape)
        symbols[rv] = typed_as(rv, symbol)
        stacks[symbol] = stack = new_input(rv.name, rv.type.dtype, (count, *field.shape))
        values[stack] = aligned(samples, field, SAMPLE_DIMS).reshape(stack.type.shape)
        values[stack] = values[stack].astype(stack.dtype)
    with original_data(graph), building():
        [single] = as_tensors(rebuild([expression], skip_views, symbols))
        output = pt.atleast_Nd(vectorize_graph(single, stacks), n=single.ndim + 1)
        sources = generators([output])
        program = Program([*(stacks[v] for v in arguments), *sources], [output]).bind(values)

    def function(*given: Array) -> Array:
        [found] = program(*given, *(rng.spawn(len(sources)) if rng else ()))
        return np.broadcast_to(found, (count, *found.shape[1:]))

    return function


@np.errstate(all="ignore")
def _within(
    graph: ModelGraph,
    rv: Variable,
    lower: Array,
    upper: Array,
    samples: xr.Dataset,
    rng: np.random.Generator,
) -> Array:
    """Draws of the variable within its range, by inverting the tail that the range lies in."""
    value, is_right = new_input("value", "float64", lower.shape), np.isfinite(lower)
    tails = [f(rv, value, warn_rvs=False) for f in (pm.logccdf, pm.logcdf)]
    tail = tails[0] if is_right.all() else pt.where(is_right, *tails)
    log_tail = _over_draws(graph, graph.written, tail, samples, rng, value)
    shape = samples.sizes["chain"] * samples.sizes["draw"], *lower.shape

    def at(t: Array) -> Array:
        return np.clip(np.sinh(t), lower, upper)

    first, last = (log_tail(at(np.full(shape, end))) for end in (-_REACH, _REACH))
    share = rng.random(shape)
    target = np.logaddexp(np.log(share) + first, np.log1p(-share) + np.fmax(last, -np.inf))
    t = np.zeros(shape)
    for k in range(1, _HALVINGS + 1):
        t += np.where((log_tail(at(t)) > target) == is_right, 1, -1) * _REACH / 2**k
    return at(t)


def _with(graph: ModelGraph, samples: xr.Dataset, name: str, values: Array) -> xr.Dataset:
    field, sizes = graph.field(name, values.shape[1:]), samples.sizes
    shaped = values.reshape(sizes["chain"], sizes["draw"], *field.shape)

    return samples.assign({name: field.labelled(shaped, SAMPLE_DIMS)})
