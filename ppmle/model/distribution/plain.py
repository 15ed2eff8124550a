"""A ``pymc.dims`` variable as one of PyMC's ordinary distributions."""

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.xtensor.shape import Transpose

from ppmle.graph.analysis.nodes import operands
from ppmle.graph.named_dims import aligned, as_tensors, has_named_dims


def plain_distribution(distribution: Variable) -> tuple[Variable, tuple[int, ...]]:
    """The distribution without any transposition, and the declared axis of each of its axes."""
    if not has_named_dims(distribution):
        return _untransposed(as_tensors([distribution])[0])
    plain, dims = _without_dims(distribution)
    return plain, tuple(map(distribution.type.dims.index, dims))


def _without_dims(distribution: Variable) -> tuple[Variable, list[str]]:
    # Importing pymc.dims changes PyMC's rewrites, and a model that gets here has already done so.
    from pymc.dims.distributions.censored import DimCensoredRV

    if inner := operands(distribution, Transpose):
        return _without_dims(inner[0])
    if not (inputs := operands(distribution, DimCensoredRV)):
        plain, axes = _untransposed(as_tensors([distribution])[0])
        return plain, [distribution.type.dims[axis] for axis in axes]
    base, dims = _without_dims(inputs[0])
    dims = [*(dim for dim in distribution.type.dims if dim not in dims), *dims]
    limits = [aligned(limit, dims) for limit in inputs[1:3]]
    return pm.Censored.dist(base, *as_tensors(limits)), dims


def _untransposed(distribution: Variable) -> tuple[Variable, tuple[int, ...]]:
    axes = range(distribution.type.ndim)
    if (inner := operands(distribution, DimShuffle)) and distribution.owner.op.is_transpose:
        return inner[0], tuple(map(distribution.owner.op.new_order.index, axes))
    return distribution, tuple(axes)
