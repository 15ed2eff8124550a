"""Reads a term as one function of a few predictors, each affine in the latents.

The parameters may set the predictors' coefficients in any way, since only one derivative is
taken of that. The third derivatives are those of a single row.
"""

from functools import cached_property, reduce
from math import prod

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.linearity import affine_dependents, summands
from ppmle.graph.analysis.nodes import is_elementwise, scalar_op
from ppmle.graph.analysis.scalars import NotByRows, ScalarInputs, scalar_graph
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rebuilding import rebuild
from ppmle.likelihood.function import reverse
from ppmle.likelihood.marginal.joint_term import Split
from ppmle.model.terms import Term

_MOST_PREDICTORS = 6


class RowGraphs:
    """``predictors`` are affine in the latents; ``others`` depend on the parameters alone."""

    def __init__(self, term: Term, split: Split) -> None:
        self.shape, self.n_rows = term.shape, prod(term.shape)
        self.inner, self._outer = list(split.columns), list(split.outer)
        self._affine = affine_dependents([term.logp], self.inner)
        self._moving = dependents([term.logp], self.inner)
        self._varying = dependents([term.logp], [*self.inner, *self._outer])
        self._read(term.logp, set(self._affine))
        if len(self.predictors) > 1:
            self._read(term.logp, self._affine - self._steps_between(list(self.predictors)))
        if not 0 < len(self.predictors) <= _MOST_PREDICTORS:
            raise NotByRows
        self.pairs = [(j, k) for j in range(len(self.predictors)) for k in range(j + 1)]
        self.flat_predictors = [self.flat(v, always=True) for v in self.predictors]
        self._cut_at_coefficients()

    def flat(self, variable: Variable, *, always: bool = False) -> Variable:
        """An array that broadcasts over the rows, as a vector, or a scalar if it is one number."""
        if all(variable.type.broadcastable) and not always:
            return variable.dimshuffle(())
        is_full = variable.type.shape == self.shape
        spread = variable if is_full else pt.broadcast_to(variable, self.shape)
        return spread if spread.ndim == 1 else spread.ravel()

    def _read(self, logp: Variable, stops: set[Variable]) -> None:
        self.predictors: dict[Variable, Variable] = {}
        self.others: dict[Variable, Variable] = {}
        self.data: dict[Variable, Variable] = {}

        def table_for(variable: Variable) -> ScalarInputs | None:
            if variable in stops:
                return self.predictors
            if variable in self._moving:
                return None
            return self.others if variable in self._varying else self.data

        self.row = scalar_graph(logp, self._varying, table_for)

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
        self._cotangents = [variable.type() for variable in self.flat_predictors]
        self._outer_values = [*self._coefficients, *map(self.flat, self.others)]
        self.n_coefficients = len(self._coefficients)
        self.is_real = [v.dtype.startswith("float") for v in self._outer_values]

    @cached_property
    def _tangents(self) -> list[Variable]:
        """The predictors without their offsets."""
        affine = affine_dependents(self._cut_predictors, self.inner)
        new = dict(zip(self.inner, self._seeds, strict=True))
        for node in toposort(self._cut_predictors):
            if node.outputs[0] in affine:
                new.update(zip(node.outputs, _linear_part(node, new), strict=True))
        return [new[variable] for variable in self._cut_predictors]

    def _program(self, inputs: list[Variable], outputs: list[Variable]) -> Program:
        return Program([*self._coefficients.values(), *inputs], outputs)

    def _pullback(self, outputs: list[Variable]) -> list[Variable]:
        real = [s for s in self._coefficients.values() if s.dtype.startswith("float")]
        return reverse(outputs, real, self._cotangents) if real else []

    @cached_property
    def outer_values(self) -> Program:
        """All that the parameters set: the coefficients, and then the others."""
        return Program(self._outer, self._outer_values)

    @cached_property
    def outer_pullback(self) -> Program:
        real = [v for v, is_real in zip(self._outer_values, self.is_real, strict=True) if is_real]
        cotangents = [variable.type() for variable in real]
        zeros = [pt.zeros_like(symbol) for symbol in self._outer]
        gradients = reverse(real, self._outer, cotangents) if real and self._outer else zeros
        return Program([*self._outer, *cotangents], gradients)

    @cached_property
    def offsets(self) -> Program:
        """The predictors, once the latents are bound to zero."""
        return self._program([], self._cut_predictors)

    @cached_property
    def offsets_pullback(self) -> Program:
        return self._program(self._cotangents, self._pullback(self._cut_predictors))

    @cached_property
    def tangents(self) -> Program:
        return self._program(self._seeds, self._tangents)

    @cached_property
    def tangents_pullback(self) -> Program:
        return self._program([*self._seeds, *self._cotangents], self._pullback(self._tangents))

    @cached_property
    def _derivatives(self) -> list[Variable]:
        """The row, its gradient in the predictors, and its second derivatives pair by pair."""
        symbols, one = list(self.predictors.values()), [pt.constant(1.0, dtype="float64")]
        gradient = reverse([self.row], symbols, one)
        hessian = [
            entry for j, s in enumerate(gradient) for entry in reverse([s], symbols[: j + 1], one)
        ]
        return [self.row, *gradient, *hessian]

    @cached_property
    def multipliers(self) -> list[Variable]:
        return [pt.scalar(dtype="float64") for _ in self._derivatives]

    def _row_program(self, outputs: list[Variable], more: list[Variable]) -> Program:
        inputs = [*self.predictors.values(), *self.others.values(), *more]
        return Program(inputs, outputs, elementwise=True)

    @cached_property
    def value(self) -> Program:
        return self._row_program([self.row], [])

    @cached_property
    def derivatives(self) -> Program:
        return self._row_program(self._derivatives, [])

    @cached_property
    def _adjoints(self) -> list[Variable]:
        real = [s for s in self.others.values() if s.dtype.startswith("float")]
        return reverse(self._derivatives, [*self.predictors.values(), *real], self.multipliers)

    @cached_property
    def adjoints(self) -> Program:
        """The gradient of Σ multipliers · derivatives, in the predictors and then the others."""
        return self._row_program(self._adjoints, self.multipliers)

    @cached_property
    def inner_adjoints(self) -> Program:
        return self._row_program(self._adjoints[: len(self.predictors)], self.multipliers)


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
