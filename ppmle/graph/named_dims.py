"""Converts between plain tensors and the tensors with named dims of ``pymc.dims``."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.xtensor.type import XTensorType, as_xtensor

from ppmle.graph.rewrites.library import without_named_dims


def has_named_dims(variable: Variable) -> bool:
    return isinstance(variable.type, XTensorType)


def as_tensors(graphs: Sequence[Variable]) -> list[Variable]:
    """The graphs in plain tensors, if any part of them has the named dims of ``pymc.dims``."""
    if not any(map(has_named_dims, ancestors(graphs))):
        return list(graphs)
    plain = [graph.values if has_named_dims(graph) else graph for graph in graphs]
    return without_named_dims(plain)


def aligned(variable: Variable, dims: Sequence[str]) -> Variable:
    """A variable with named dims as a tensor that broadcasts against one with these."""
    own = variable.type.dims
    return variable.values.dimshuffle([own.index(dim) if dim in own else "x" for dim in dims])


def typed_as(rv: Variable, value: Variable) -> Variable:
    """A tensor that can stand in for this variable, whether or not that has named dims."""
    if has_named_dims(rv):
        return as_xtensor(value, dims=rv.type.dims)
    return value if rv.type.is_super(value.type) else pt.specify_shape(value, rv.type.shape)
