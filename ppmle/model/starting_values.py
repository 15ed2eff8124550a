"""PyMC's initial point, which a search starts from."""

from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pymc.initial_point import make_initial_point_expression
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppmle.arrays import Array
from ppmle.graph.analysis.dependence import generators
from ppmle.graph.evaluation.program import evaluate
from ppmle.graph.named_dims import as_tensors, has_named_dims
from ppmle.graph.rewrites.library import with_shapes_inferred


def initial_values(model: pm.Model, data: dict[Variable, Any]) -> dict[Variable, Array]:
    """PyMC's initial point on the natural scale, without compiling anything."""
    strategies = {
        rv: value for rv, value in model.rvs_to_initial_values.items() if not isinstance(value, str)
    }
    drawn = {rv: "prior" for rv in model.free_RVs if not _has_support_point(rv)}
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms={},
        initval_strategies=drawn | {rv: x for rv, x in strategies.items() if x is not None},
    )
    given = [rv.shape for rv in model.free_RVs if _needs_shape(rv, strategies)]
    graphs = as_tensors([*graphs, *given])
    if generators(graphs):
        graphs = with_shapes_inferred(graphs)
    seeds = {rng: np.random.default_rng(0) for rng in generators(graphs)}
    missing = {
        v: deepcopy(v.get_value())
        for v in ancestors(graphs)
        if isinstance(v, SharedVariable) and v not in data
    }
    values = evaluate(graphs, missing | data | seeds)
    shapes = iter(values[len(model.free_RVs) :])
    starts = {}
    for rv, value in zip(model.free_RVs, values, strict=False):
        shape = tuple(next(shapes)) if _needs_shape(rv, strategies) else np.shape(value)
        starts[rv] = np.broadcast_to(value, shape).astype(float)
    return starts


def _has_support_point(rv: Variable) -> bool:
    """Without one PyMC draws from the prior anyway, but warns about tuning a sampler."""
    try:
        support_point(rv)
    # PyMC trips over itself where a CustomDist wraps a mixture.
    except (NotImplementedError, AttributeError):
        return has_named_dims(rv)  # Those get theirs once PyMC has taken the dims off.
    return True


def _needs_shape(rv: Variable, strategies: dict[Variable, Any]) -> bool:
    """An ``initval`` may be one number for a whole vector."""
    return rv.type.ndim > 0 and strategies.get(rv) is not None
