"""The shapes of a graph's arrays, where their types leave them open."""

import numpy as np
import pytensor.scalar as ps
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import walk

from ppmle.arrays import Array
from ppmle.graph.analysis.nodes import REARRANGING, operands, scalar_op
from ppmle.graph.evaluation.program import IMPOSSIBLE, Values, evaluate, evaluate_node


def shape_of(graph: Variable, values: Values) -> tuple[int, ...]:
    """Its shape. Elementwise steps only broadcast, so just the arrays beneath them are computed."""

    def is_open(variable: Variable) -> bool:
        return None in variable.type.shape

    def beneath(variable: Variable) -> list[Variable]:
        return variable.owner.inputs if scalar_op(variable) and is_open(variable) else []

    leaves = [v for v in walk([graph], beneath) if not beneath(v)]
    arrays = evaluate([v for v in leaves if is_open(v)], values)
    shapes = [*map(np.shape, arrays), *(v.type.shape for v in leaves if not is_open(v))]
    return np.broadcast_shapes(*shapes)


def is_single(variable: Variable) -> bool:
    """Whether its type says that it has one element."""
    return all(getattr(variable.type, "broadcastable", ()))


def has_one_value(variable: Variable) -> bool:
    """Whether it only repeats a single element, however large it is."""
    while inner := operands(variable, REARRANGING) or operands(variable, ps.Second)[1:]:
        variable = inner[0]
    return is_single(variable)


def shapes_if_resized(
    node: Apply, values: Values, length: int, new_length: int
) -> list[tuple[int, ...]] | None:
    """The shapes of its outputs if each axis of this length had the new one. None if that fails."""

    def resized(array: Array) -> Array:
        for axis in np.flatnonzero(np.equal(getattr(array, "shape", ()), length)):
            array = array[(slice(None),) * axis + (np.arange(new_length) % length,)]
        return array

    arrays = {variable: resized(values[variable]) for variable in node.inputs}
    try:
        return [np.shape(result) for result in evaluate_node(node, arrays)]
    except IMPOSSIBLE:
        return None
