"""Keeps a walk that is written as ``cumsum`` of its steps sparse.

Every position depends on all the steps before it. With the positions as coordinates and the steps
as their differences, each depends on one, and the change of variables has a determinant of 1.
"""

from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort

from ppmle.graph.analysis.linearity import is_rescaled, is_running_sum
from ppmle.graph.rebuilding import rebuild


class RunningSum(NamedTuple):
    """A running sum in the model, and a latent's coordinates as positions and as steps."""

    node: Apply
    positions: Variable
    steps: Variable

    def shortcut(self, substitutes: dict[Variable, Variable]) -> dict[Variable, Variable]:
        """The sum without the summing, if all its steps have the same scale."""
        [summed], axis = rebuild(self.node.inputs, replace=substitutes), self.node.op.axis
        if not is_rescaled(summed, self.steps, axis):
            return {}
        [drift] = rebuild([summed], replace={self.steps: pt.zeros(self.positions.type.shape)})
        [moved] = rebuild([summed], replace={self.steps: self.positions})
        return {self.node.outputs[0]: moved - drift + pt.cumsum(drift, axis=axis)}


def running_sum(model: pm.Model, rv: Variable, positions: Variable) -> RunningSum | None:
    """The model's first running sum of this variable, scaled or shifted."""
    for node in toposort([*model.basic_RVs, *model.potentials]):
        if is_running_sum(node) and is_rescaled(node.inputs[0], rv, node.op.axis):
            by_time = pt.moveaxis(positions, node.op.axis, 0)
            steps = pt.concatenate([by_time[:1], by_time[1:] - by_time[:-1]])
            return RunningSum(node, positions, pt.moveaxis(steps, 0, node.op.axis))
    return None
