"""Lets data that were integers take fractions, which a typed graph would cut off."""

from collections.abc import Iterable, Mapping

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from ppmle.graph.analysis.nodes import is_real, scalar_op
from ppmle.graph.named_dims import as_tensors, has_named_dims, typed_as


def float_symbols(data: Iterable[Variable]) -> dict[Variable, Variable]:
    """Inputs to put in the place of the data, in which a graph can be differentiated."""
    return {variable: pt.TensorType("float64", variable.type.shape)() for variable in data}


def with_floats(output: Variable, floats: Mapping[Variable, Variable]) -> Variable:
    """The graph with floats in the place of some variables, in every Op that can take them."""
    if not floats:
        return output
    new = {v: typed_as(v, x) if has_named_dims(v) else x for v, x in floats.items()}
    for node in toposort([output], blockers=list(new)):
        inputs = [new.get(v, v) for v in node.inputs]
        if inputs == node.inputs:
            continue
        result = node.outputs[0]
        # PyTensor adds casts between integers itself, as when it joins those of two sizes.
        is_recast = isinstance(scalar_op(result), ps.Cast) and not is_real(node.inputs[0])
        if is_recast and is_real(inputs[0]) and result.dtype != "bool":
            new[result] = inputs[0]
            continue
        if isinstance(node.op, AdvancedSubtensor):
            inputs[1:] = map(_as_index, inputs[1:])
        try:
            copied = node.clone_with_new_inputs(inputs, strict=False)
        except (TypeError, IndexError, NotImplementedError):
            pairs = zip(node.inputs, inputs, strict=True)
            typed = [b if getattr(a, "dtype", 0) == getattr(b, "dtype", 0) else a for a, b in pairs]
            copied = node.clone_with_new_inputs(typed, strict=False)
        new.update(zip(node.outputs, copied.outputs, strict=True))
    return as_tensors([new.get(output, output)])[0]


def _as_index(variable: Variable) -> Variable:
    """Whole numbers that pick elements, as in ``effect[day % 7]``, must stay whole."""
    return pt.floor(variable).astype("int64") if is_real(variable) else variable
