"""The mean and the variance of a function of discrete latents, given their states' chances."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor.math import Sum

from ppmle.arrays import Indices, Matrix, Vector
from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.linearity import affine_dependents
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.analysis.ties import NONE, tied_sets
from ppmle.graph.rewrites.floats import with_floats
from ppmle.model.discrete.joint import DiscreteJoint
from ppmle.model.discrete.states import States


class Moments:
    """They are exact if each element involves one block, or is linear in a total of such elements.

    The number of occupied sites is such a total. Any other function has NaN.
    """

    def __init__(self, output: Variable, joint: DiscreteJoint) -> None:
        self._joint, space = joint, joint.space
        self.size = int(np.prod(shape_of(output, space.values(joint.anchor))))
        self._blocks, self._of_total = self._block_of_each(output), None
        if self._blocks is None and (found := self._linear_in_total(output)):
            output, self._of_total = found[0], space.program([found[1]], found[2])
            self._blocks = self._block_of_each(output)
        self._stack = space.program([joint.table.stacked(output)], *joint.table.inputs)

    @np.errstate(all="ignore")
    def __call__(self, x: Vector, states: States, probabilities: Matrix) -> Matrix:
        if (blocks := self._blocks) is None:
            return np.full((2, self.size), np.nan)
        arguments = self._joint.space.arguments(x)
        [stack] = self._stack(*arguments, *self._joint.table.data(states).values())
        values = np.reshape(stack, (-1, blocks.size)).astype(float)
        if self._of_total is None:
            return _weighted_moments(values, probabilities[:, blocks])
        totals = np.zeros(probabilities.shape)
        np.add.at(totals.T, blocks, values.T)
        mean, variance = _weighted_moments(totals, probabilities).sum(axis=1)
        centre, beside = (np.ravel(self._of_total(*arguments, t)[0]) for t in (mean, mean + 1))
        return np.stack([centre, (beside - centre) ** 2 * variance])

    def _block_of_each(self, output: Variable) -> Indices | None:
        """None if some element involves several. Any block serves for one that involves none."""
        joint = self._joint
        pairs = zip(joint.latents, joint.blocks.of_elements, strict=True)
        labels = {latent.symbol: own.reshape(latent.lower.shape) for latent, own in pairs}
        values = joint.space.values(joint.anchor)
        sets, [found] = tied_sets([output], labels, joint.space.inputs, values)
        if np.unique(sets).size < sets.size:
            return None
        return np.where(found == NONE, 0, np.argsort(sets)[found]).ravel()

    def _linear_in_total(self, output: Variable) -> tuple[Variable, Variable, Variable] | None:
        """The array that is added up, the output as a graph of its total, and that input."""
        symbols = [latent.symbol for latent in self._joint.latents]
        random = dependents([output], symbols, by_shape=False)
        sums = [n for n in nodes_of([output], Sum) if n.inputs[0] in random and not n.out.ndim]
        if len(sums) != 1:
            return None
        outer = with_floats(output, {sums[0].out: (total := pt.dscalar())})
        is_linear = outer in affine_dependents([outer], [total])
        is_all = not depends_on([outer], symbols)
        return (sums[0].inputs[0], outer, total) if is_linear and is_all else None


def _weighted_moments(values: Matrix, probabilities: Matrix) -> Matrix:
    values = np.where(probabilities > 0, values, 0.0)
    mean = (values * probabilities).sum(axis=0)
    return np.stack([mean, ((values - mean) ** 2 * probabilities).sum(axis=0)])
