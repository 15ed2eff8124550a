"""A function in plain Python as a node of a PyTensor graph. It has no derivatives."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op


class BlackBox(Op):
    """``function(values, *parameters)`` of a vector and numbers: one number each, or a total."""

    def __init__(self, function: Callable[..., Any], *, is_total: bool = False) -> None:
        self.function, self.is_total = function, is_total

    def make_node(self, values: Any, *parameters: Any) -> Apply:
        inputs = [pt.as_tensor(x).astype("float64") for x in (values, *parameters)]
        return Apply(self, inputs, [pt.dscalar() if self.is_total else inputs[0].type()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[list[Any]]) -> None:
        values, *parameters = inputs
        # A copy, because the function may write to its argument.
        result = self.function(np.array(values), *(np.ravel(p)[0] for p in parameters))
        outputs[0][0] = np.asarray(result, dtype=float)

    def infer_shape(self, *arguments: Any) -> list[tuple[Variable, ...]]:
        shapes = arguments[-1]
        return [() if self.is_total else shapes[0]]
