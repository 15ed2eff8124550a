"""Keeps a walk that is written as ``cumsum`` of its steps sparse.

Every position depends on all the steps before it. With the positions as coordinates and the steps
as their differences, each depends on one, and the change of variables has a determinant of 1.
"""

from typing import NamedTuple

import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import SpecifyShape

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import is_affine, is_running_sum
from ppmle.graph.analysis.nodes import operands
from ppmle.graph.rebuilding import rebuild

_SHIFTING = (ps.Add, ps.Sub, ps.Neg, ps.Identity, ViewOp, SpecifyShape)


class RunningSum(NamedTuple):
    """A running sum in the model, and a latent's coordinates as positions and as steps."""

    node: Apply
    positions: Variable
    steps: Variable

    def shortcut(self, substitutes: dict[Variable, Variable]) -> dict[Variable, Variable]:
        """The sum without the summing, if all its steps have the same scale."""
        [summed], axis = rebuild(self.node.inputs, replace=substitutes), self.node.op.axis
        if not _is_rescaled(summed, self.steps, axis):
            return {}
        [drift] = rebuild([summed], replace={self.steps: pt.zeros(self.positions.type.shape)})
        [moved] = rebuild([summed], replace={self.steps: self.positions})
        return {self.node.outputs[0]: moved - drift + pt.cumsum(drift, axis=axis)}


def running_sum(model: pm.Model, rv: Variable, positions: Variable) -> RunningSum | None:
    """The model's first running sum of this variable, scaled or shifted."""
    for node in toposort([*model.basic_RVs, *model.potentials]):
        if is_running_sum(node) and _is_rescaled(node.inputs[0], rv, node.op.axis):
            by_time = pt.moveaxis(positions, node.op.axis, 0)
            steps = pt.concatenate([by_time[:1], by_time[1:] - by_time[:-1]])
            return RunningSum(node, positions, pt.moveaxis(steps, 0, node.op.axis))
    return None


def _is_rescaled(variable: Variable, source: Variable, axis: int | None) -> bool:
    """Whether it is an offset plus the source times a factor that is constant along the axis."""
    if axis is None or variable.ndim != source.ndim:
        return False
    moving = dependents([variable], [source])
    while variable is not source:
        node = variable.owner
        inner = [x for x in node.inputs if x in moving] if node else []
        if len(inner) != 1 or not is_affine(node, moving):
            return False
        others = [x for x in node.inputs if x is not inner[0]]
        is_scaling = operands(variable, (ps.Mul, ps.TrueDiv)) and all(
            x.broadcastable[axis] for x in others
        )
        if not (is_scaling or operands(variable, _SHIFTING)):
            return False
        variable = inner[0]
    return True
