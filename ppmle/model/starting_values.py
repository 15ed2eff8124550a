"""PyMC's initial point, which a search starts from."""

from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pymc.initial_point import make_initial_point_expression
from pytensor.compile import SharedVariable
from pytensor.graph import Variable, ancestors

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors, has_named_dims
from ppmle.graph.rewrites.library import with_shapes_inferred


def initial_values(model: pm.Model, data: dict[Variable, Any]) -> dict[Variable, Array]:
    """PyMC's initial point on the natural scale, without compiling anything."""
    free, initvals = model.free_RVs, model.rvs_to_initial_values
    given = {rv: x for rv, x in initvals.items() if x is not None and not isinstance(x, str)}
    drawn = {rv: "prior" for rv in free if not _has_support_point(rv)}
    graphs = make_initial_point_expression(
        free_rvs=free, rvs_to_transforms={}, initval_strategies=drawn | given
    )
    # An initval of length 1 may stand for a whole vector.
    vectors = [rv for rv in free if rv in given and rv.type.ndim]
    shapes = [(rv.values if has_named_dims(rv) else rv).shape for rv in vectors]
    graphs = as_tensors([*graphs, *shapes])
    if generators(graphs):
        graphs = with_shapes_inferred(graphs)
    seeds = {rng: np.random.default_rng(0) for rng in generators(graphs)}
    missing = {
        v: deepcopy(v.get_value())
        for v in ancestors(graphs)
        if isinstance(v, SharedVariable) and v not in data
    }
    values = evaluate(graphs, missing | data | seeds)
    starts = dict(zip(free, values, strict=False))
    for rv, shape in zip(vectors, values[len(free) :], strict=True):
        starts[rv] = np.broadcast_to(starts[rv], shape)
    return {rv: np.array(start, dtype=float) for rv, start in starts.items()}


def _has_support_point(rv: Variable) -> bool:
    """Without one PyMC draws from the prior anyway, but warns about tuning a sampler."""
    try:
        support_point(rv)
    # PyMC trips over itself where a CustomDist wraps a mixture.
    except (NotImplementedError, AttributeError):
        return has_named_dims(rv)  # Those get theirs once PyMC has taken the dims off.
    return True
