"""All of a model's variables at points of its parameters, with the rest drawn given those."""

from collections.abc import Collection, Iterator

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import Variable

from ppmle.arrays import Array, Matrix
from ppmle.fitting.datatree import SAMPLE_DIMS
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.named_dims import as_tensors
from ppmle.graph.rebuilding import rebuild
from ppmle.likelihood.batch import BatchFunction
from ppmle.model.reader import ModelGraph
from ppmle.problem.latent.interface import CannotDraw
from ppmle.problem.problem import Problem


def variables_at(
    problem: Problem, points: Matrix, names: Collection[str], rng: np.random.Generator
) -> dict[str, Array]:
    """These free variables and Deterministics, with a row for each point. Raises ``CannotDraw``."""
    model, latents = problem.graph.model, problem.latents
    known = {*problem.space.slices}
    used = {name: _free_names(problem, name) for name in names}
    needs_latents = any(free - known for free in used.values())
    graph = latents.graph if needs_latents and latents.names else problem.graph
    space = graph.space if needs_latents else problem.space
    points = latents.draws(points, rng) if needs_latents else points
    # A variable that the data say nothing of, such as a forecast, is drawn from its distribution.
    is_forward = any(free - {*graph.space.slices} for free in used.values())
    variables = [model[name] for name in names]
    if is_forward:
        return dict(zip(names, _forward(graph, variables, points, rng), strict=True))
    usable = points[np.isfinite(points).all(axis=1).argmax()]
    function = BatchFunction(graph.express(variables), space, usable)
    found = zip(names, variables, function(points), function.shapes, strict=True)
    return {name: _typed(x.reshape(len(x), *shape), v) for name, v, x, shape in found}


def _free_names(problem: Problem, name: str) -> set[str]:
    declared = problem.declared
    return set(declared.free_names_in(name)) if name in declared.deterministics else {name}


def _typed(values: Array, variable: Variable) -> Array:
    is_whole = np.dtype(variable.dtype).kind in "biu" and np.isfinite(values).all()
    return values.astype(variable.dtype) if is_whole else values


def _forward(
    graph: ModelGraph, variables: list[Variable], points: Matrix, rng: np.random.Generator
) -> Iterator[Array]:
    known = {
        old: new for old, new in graph.substitutes.items() if old not in graph.roles.uninformed
    }
    outputs = as_tensors(rebuild(variables, replace=known))
    sources = generators(outputs)
    program = graph.space.program(list(map(pt.as_tensor, outputs)), *sources)
    try:
        with np.errstate(all="ignore"):
            rows = [program(*graph.space.arguments(x), *rng.spawn(len(sources))) for x in points]
    except (NotImplementedError, ValueError, np.linalg.LinAlgError) as error:
        raise CannotDraw(f"a variable that no data inform cannot be drawn ({error})") from None
    return map(np.array, zip(*rows, strict=True))


def as_dataset(graph: ModelGraph, arrays: dict[str, Array], chains: int) -> xr.Dataset:
    """With the model's dims and coords, and the rows cut into chains."""
    found = {}
    for name, values in arrays.items():
        field = graph.field(name, values.shape[1:])
        found[name] = field.labelled(values.reshape(chains, -1, *field.shape), SAMPLE_DIMS)
    dataset = xr.Dataset(found)
    return dataset.assign_coords({dim: np.arange(dataset.sizes[dim]) for dim in SAMPLE_DIMS})
