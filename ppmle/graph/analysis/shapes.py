"""The shape of a graph's value, without most of the arithmetic."""

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from ppmle.graph.analysis.nodes import scalar_op
from ppmle.graph.evaluation.program import Values, evaluate


def shape_of(graph: Variable, values: Values) -> tuple[int, ...]:
    """Elementwise steps only broadcast, so just the arrays beneath them are computed."""

    def is_open(variable: Variable) -> bool:
        return None in variable.type.shape

    def beneath(variable: Variable) -> list[Variable]:
        return variable.owner.inputs if scalar_op(variable) and is_open(variable) else []

    leaves = [v for v in walk([graph], beneath) if not beneath(v)]
    arrays = evaluate([v for v in leaves if is_open(v)], values)
    shapes = [*map(np.shape, arrays), *(v.type.shape for v in leaves if not is_open(v))]
    return np.broadcast_shapes(*shapes)
