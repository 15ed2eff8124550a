"""The model's data and starting values as they stand when it is read."""

from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pymc.initial_point import make_initial_point_expression
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.variable import TensorConstant

from ppmle.arrays import Array
from ppmle.model.graph.program import evaluate
from ppmle.model.terms import as_tensors

# PyTensor hashes and folds constants as it builds a graph, so large ones are lifted out of it.
_LIFTED_FROM = 32
_COPIED_UP_TO = 2**25


def take_data(model: pm.Model) -> tuple[dict[Variable, Any], dict[Variable, Variable]]:
    """The values of the graph's inputs, and the inputs that stand in for large constants."""
    data: dict[Variable, Any] = {}
    stand_ins = {}
    graphs = [*model.named_vars.values(), *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
    for variable in ancestors(graphs):
        if isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType):
            data[variable] = kept(variable.get_value(borrow=True))
        elif isinstance(variable, TensorConstant) and _is_lifted(variable.data):
            stand_ins[variable] = variable.type(name=variable.name)
            data[stand_ins[variable]] = kept(variable.data)
    return data, stand_ins


def kept(value: Any) -> Any:
    """An array that no later change to the user's reaches, unless it is too large to copy."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind == "f" and value.dtype != np.float64:
        return value.astype(np.float64)
    return np.array(value) if value.nbytes <= _COPIED_UP_TO else value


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
    if _generators(graphs):
        graphs = rewrite_graph(graphs, include=("ShapeOpt", "canonicalize"), clone=True)
    seeds = {rng: np.random.default_rng(0) for rng in _generators(graphs)}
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
        support_point(as_tensors([rv])[0])
    except NotImplementedError:
        return False
    return True


def _needs_shape(rv: Variable, strategies: dict[Variable, Any]) -> bool:
    """An ``initval`` may be one number for a whole vector."""
    return rv.type.ndim > 0 and strategies.get(rv) is not None


def _generators(graphs: list[Variable]) -> list[Variable]:
    return [v for v in ancestors(graphs) if v.owner is None and isinstance(v.type, RandomType)]


def _is_lifted(array: Array) -> bool:
    # Masks stay constant, because PyMC derives shapes from them.
    return array.size >= _LIFTED_FROM and array.dtype != bool
