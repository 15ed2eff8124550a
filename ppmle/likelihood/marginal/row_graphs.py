"""Reads a term as one function of a few predictors, each affine in the latents.

The parameters may set the predictors' coefficients in any way, since only one derivative is
taken of that. The third derivatives are those of a single row.
"""

from functools import cached_property, reduce
from math import prod

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import affine_dependents, summands
from ppmle.graph.analysis.nodes import is_elementwise, is_real, scalar_op
from ppmle.graph.analysis.scalars import NotByRows, scalar_graph
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rebuilding import rebuild
from ppmle.graph.rewrites.simplify import simplified
from ppmle.likelihood.function import reverse, stacked
from ppmle.likelihood.marginal.joint_term import Split
from ppmle.likelihood.rowwise.regions import Order, Region
from ppmle.model.terms import Term

_MOST_PREDICTORS = 6


class RowGraphs:
    """The ``region``'s predictors are affine in the latents. Its passives hold no latent.

    The programs that only the score needs are built at their first use.
    """

    def __init__(self, term: Term, split: Split) -> None:
        self.shape, self.n_rows = term.shape, prod(term.shape)
        self.inner, self._outer = list(split.inner.inputs), list(split.outer.inputs)
        affine = affine_dependents([term.logp], self.inner)
        self._moving = dependents([term.logp], self.inner)
        self._varying = dependents([term.logp], [*self.inner, *self._outer])
        region = self._read(term.logp, affine)
        if len(region.predictors) > 1:
            region = self._read(term.logp, affine - self._steps_between(list(region.predictors)))
        if not 0 < len(region.predictors) <= _MOST_PREDICTORS:
            raise NotByRows
        self.region = region
        self.flat_predictors = [self.flat(v, always=True) for v in region.predictors]
        self._cut_at_coefficients()
        # All that the parameters set: the coefficients, and then the passives.
        self.outer_values = Program(self._outer, self._outer_values)
        # The predictors, once the latents are bound to zero, and then their linear parts.
        self.offsets = self._program([], self._cut_predictors)
        self._tangents = _linear_parts(self._cut_predictors, self.inner, self._seeds)
        self.tangents = self._program(self._seeds, self._tangents)
        # The row, its gradient in the predictors, and its second derivatives pair by pair.
        self._derivatives = [region.row, *region.outputs(Order.HESSIAN)]
        self.derivatives = Program(region.inputs, self._derivatives, elementwise=True)
        self.multipliers = [pt.scalar(dtype="float64") for _ in self._derivatives]

    def flat(self, variable: Variable, *, always: bool = False) -> Variable:
        """An array that broadcasts over the rows, as a vector, or a scalar if it is one number."""
        if all(variable.type.broadcastable) and not always:
            return variable.dimshuffle(())
        is_full = variable.type.shape == self.shape
        spread = variable if is_full else pt.broadcast_to(variable, self.shape)
        return spread if spread.ndim == 1 else spread.ravel()

    def _read(self, logp: Variable, stops: set[Variable]) -> Region:
        is_stop, is_within = stops.__contains__, self._moving.__contains__
        return Region(*scalar_graph(logp, self._varying, is_stop, is_within, simplify=simplified))

    def _steps_between(self, leaves: list[Variable]) -> set[Variable]:
        """η, -η and η - c are one predictor, so the row takes in the steps that part them."""
        chains: dict[Variable, list[list[Variable]]] = {}
        for leaf in leaves:
            chain = [leaf]
            while is_elementwise(chain[-1]):
                moving = [v for v in chain[-1].owner.inputs if v in self._moving]
                if len(moving) != 1:
                    break
                chain += moving
            chains.setdefault(chain[-1], []).append(chain)
        steps: set[Variable] = set()
        for group in chains.values():
            steps |= set().union(*group) - set.intersection(*map(set, group))
        return steps

    def _cut_at_coefficients(self) -> None:
        """Give a symbol to each array through which the parameters set the predictors."""
        affine = affine_dependents(self.flat_predictors, self.inner)
        varying = dependents(self.flat_predictors, self._outer)
        nodes = [n for n in toposort(self.flat_predictors) if n.outputs[0] in affine]
        coefficients = [v for n in nodes for v in n.inputs if v in varying and v not in affine]
        self._coefficients = {variable: variable.type() for variable in dict.fromkeys(coefficients)}
        self._cut_predictors = rebuild(self.flat_predictors, replace=self._coefficients)
        self._seeds = [symbol.type() for symbol in self.inner]
        self._outer_values = [*self._coefficients, *map(self.flat, self.region.passives)]
        self.n_coefficients = len(self._coefficients)
        self.is_real = list(map(is_real, self._outer_values))

    def _program(self, inputs: list[Variable], outputs: list[Variable]) -> Program:
        return Program([*self._coefficients.values(), *inputs], outputs)

    def _pullback(self, inputs: list[Variable], outputs: list[Variable]) -> Program:
        """It takes the coefficients, these inputs, and a cotangent for each output."""
        real = list(filter(is_real, self._coefficients.values()))
        cotangents = [output.type() for output in outputs]
        return self._program([*inputs, *cotangents], reverse(outputs, real, cotangents))

    @cached_property
    def outer_pullback(self) -> Program:
        real = list(filter(is_real, self._outer_values))
        cotangents = [variable.type() for variable in real]
        zeros = [pt.zeros_like(symbol) for symbol in self._outer]
        gradients = reverse(real, self._outer, cotangents) if real and self._outer else zeros
        return Program([*self._outer, *cotangents], gradients)

    @cached_property
    def offsets_pullback(self) -> Program:
        return self._pullback([], self._cut_predictors)

    @cached_property
    def tangents_pullback(self) -> Program:
        return self._pullback(self._seeds, self._tangents)

    @cached_property
    def _stacked(self) -> tuple[list[Variable], list[Variable]]:
        return stacked(self._tangents, self._seeds)

    @cached_property
    def stacked_tangents(self) -> Program:
        """``tangents`` for several seeds at once."""
        return self._program(*self._stacked)

    @cached_property
    def stacked_pullback(self) -> Program:
        return self._pullback(*self._stacked)

    @cached_property
    def _adjoints(self) -> list[Variable]:
        real = [*self.region.symbols, *filter(is_real, self.region.passives.values())]
        return reverse(self._derivatives, real, self.multipliers)

    @cached_property
    def adjoints(self) -> Program:
        """The gradient of Σ multipliers · derivatives, in the predictors and then the passives."""
        return Program([*self.region.inputs, *self.multipliers], self._adjoints, elementwise=True)

    @cached_property
    def inner_adjoints(self) -> Program:
        outputs = self._adjoints[: len(self.region.predictors)]
        return Program([*self.region.inputs, *self.multipliers], outputs, elementwise=True)


def _linear_parts(
    predictors: list[Variable], latents: list[Variable], seeds: list[Variable]
) -> list[Variable]:
    """The predictors without their offsets, with the seeds in place of the latents."""
    affine, new = affine_dependents(predictors, latents), dict(zip(latents, seeds, strict=True))
    for node in toposort(predictors):
        if node.outputs[0] in affine:
            new.update(zip(node.outputs, _linear_part(node, new), strict=True))
    return [new[variable] for variable in predictors]


def _linear_part(node: Apply, new: dict[Variable, Variable]) -> list[Variable]:
    inputs = [new.get(variable, variable) for variable in node.inputs]
    constant = [k for k in summands(node) if node.inputs[k] not in new]
    output = node.outputs[0]
    if isinstance(scalar_op(output), ps.Add | ps.Sub) and constant:
        signs = [1, -1] if isinstance(scalar_op(output), ps.Sub) else [1] * len(inputs)
        kept = [v if signs[k] > 0 else -v for k, v in enumerate(inputs) if k not in constant]
        if any(v.type.broadcastable == output.type.broadcastable for v in kept):
            return [reduce(pt.add, kept)]
    for k in constant:
        inputs[k] = pt.zeros_like(inputs[k])
    return node.op.make_node(*inputs).outputs
