"""Splits a graph into elementwise regions joined by linear maps.

Each region is a function of a few predictors, the same in every row, so PyTensor need only
differentiate it for one row.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import is_elementwise, is_padding, operands
from ppmle.graph.analysis.scalars import ScalarInputs, scalar_graph
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rewrites.simplify import simplified
from ppmle.likelihood.function import differentiating
from ppmle.likelihood.rowwise.linear import is_collapsible

_SOURCE = (None, "out")


@dataclass(frozen=True, eq=False)
class Region:
    """``output`` as ``row``, a graph on scalars, applied to arrays that broadcast.

    Each mapping takes an array of the model's graph to the scalar that stands for it:
    ``predictors`` are affine in the sources, ``data`` are fixed, and ``signals`` vary but have
    no derivative, like the outcome of a comparison.
    """

    output: Variable
    row: Variable
    predictors: dict[Variable, Variable]
    signals: dict[Variable, Variable]
    data: dict[Variable, Variable]
    response: Variable | None

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The order in which second derivatives are listed."""
        return [(j, k) for j in range(len(self.predictors)) for k in range(j + 1)]

    @cached_property
    def slopes(self) -> list[Variable]:
        return _gradient(self.row, list(self.predictors.values()))

    @cached_property
    def bends(self) -> list[Variable]:
        symbols = list(self.predictors.values())
        return [
            b for j, slope in enumerate(self.slopes) for b in _gradient(slope, symbols[: j + 1])
        ]

    @cached_property
    def arguments(self) -> list[Variable]:
        """What the density sees of the parameters: a mean, say, however it was computed."""
        symbols = list(self.predictors.values())
        if self.response not in self.data:
            return symbols
        forced = dependents([self.row], [self.data[self.response]])
        cut = _narrowest_cut(self.row, symbols, forced)
        return symbols if len(cut) >= len(symbols) else cut

    @property
    def is_nonlinear(self) -> bool:
        """Whether several predictors combine into one argument of the density."""
        return len(self.arguments) < len(self.predictors)

    def program(self, outputs: list[Variable]) -> Program:
        inputs = [*self.predictors.values(), *self.signals.values()]
        return Program(inputs, outputs, elementwise=True)

    @cached_property
    def value_program(self) -> Program:
        return self.program([self.row])

    @cached_property
    def slope_program(self) -> Program:
        return self.program(self.slopes)

    @cached_property
    def bend_program(self) -> Program:
        return self.program([*self.slopes, *self.bends])

    @cached_property
    def gauss_newton_program(self) -> Program:
        """Like ``bend_program``, but with each argument's own curvature alone, made negative."""
        symbols = list(self.predictors.values())
        bends = [pt.constant(0.0) for _ in self.pairs]
        for argument in self.arguments:
            others = [other for other in self.arguments if other is not argument]
            [slope] = _gradient(self.row, [argument], others)
            weight = pt.abs(_gradient(slope, [argument], others)[0])
            inner = _gradient(argument, symbols)
            for position, (j, k) in enumerate(self.pairs):
                bends[position] = bends[position] + -weight * inner[j] * inner[k]
        return self.program([*self.slopes, *bends])


class Decomposition:
    """The regions of a graph, with the linear nodes between them.

    ``heads`` are the nonlinear arrays that linear maps read, inputs before outputs. Each has
    a region, or None if it is not elementwise and must be differentiated whole.
    """

    def __init__(
        self, output: Variable, sources: list[Variable], response: Variable | None = None
    ) -> None:
        self.active = dependents([output], sources, smoothly=True)
        self.varying = dependents([output], sources)
        self._response = response
        self._linear = set(sources)
        for node in toposort([output]):
            if node.outputs[0] in self.active and self._is_affine(node.outputs[0]):
                self._linear.update(node.outputs)
        self._visited = set(sources)
        self.heads: dict[Variable, Region | None] = {}
        self.collapsed: list[Variable] = []
        self.top = self._region(output)

    def _is_affine(self, variable: Variable) -> bool:
        if not is_elementwise(variable):
            return True
        moving = [x for x in variable.owner.inputs if x in self.active]
        linear = is_collapsible(variable.owner, self.active, self.varying)
        return linear and all(x in self._linear for x in moving)

    def _region(self, output: Variable) -> Region:
        tables: tuple[dict, dict, dict] = ({}, {}, {})
        predictors, signals, data = tables

        def table_for(variable: Variable) -> ScalarInputs | None:
            if variable in self._linear and not self._is_unary(variable):
                return predictors
            if is_elementwise(variable):
                return None
            return signals if variable in self.varying else data

        row = scalar_graph(
            output, self.varying, table_for, operands_of=self._regrouped, simplify=simplified
        )
        for predictor in predictors:
            self._visit(predictor)
        return Region(output, row, predictors, signals, data, self._response)

    def _is_unary(self, variable: Variable) -> bool:
        """η, -η and y - η are one predictor, so the region takes in the step between them."""
        if not is_elementwise(variable):
            return False
        return sum(x in self.active for x in variable.owner.inputs) == 1

    def _regrouped(self, variable: Variable) -> list[Variable]:
        """The node's inputs. In a nonlinear sum, the affine terms become one predictor."""
        if not operands(variable, ps.Add) or variable not in self.active:
            return variable.owner.inputs
        terms = self._summands(variable)
        affine = [term for term in terms if term in self._linear]
        if len(affine) < 2 or len(affine) == len(terms):
            return variable.owner.inputs
        total = pt.add(*affine)
        for known in (self.active, self.varying, self._linear):
            known.add(total)
        return [total, *(term for term in terms if term not in self._linear)]

    def _summands(self, variable: Variable) -> list[Variable]:
        nested = variable not in self._linear and operands(variable, ps.Add)
        return [term for part in nested for term in self._summands(part)] if nested else [variable]

    def _visit(self, variable: Variable) -> None:
        if variable in self._visited or variable not in self.active:
            return
        self._visited.add(variable)
        linear = is_collapsible(variable.owner, self.active, self.varying)
        if linear and (variable in self._linear or is_padding(variable)):
            for operand in variable.owner.inputs:
                self._visit(operand)
            self.collapsed.append(variable)
        else:
            region = self._region(variable) if is_elementwise(variable) else None
            self.heads[variable] = region


def _gradient(
    output: Variable, symbols: list[Variable], constant: list[Variable] | None = None
) -> list[Variable]:
    if not output.dtype.startswith("float"):
        return [pt.constant(0.0) for _ in symbols]
    with differentiating():
        return pytensor.grad(
            output,
            symbols,
            consider_constant=constant,
            disconnected_inputs="ignore",
            add_names=False,
        )


def _narrowest_cut(row: Variable, sources: list[Variable], forced: set[Variable]) -> list[Variable]:
    """The fewest variables, none of them forced, through which the sources reach the row.

    By augmenting paths; of equal cuts this finds the one nearest the sources.
    """
    active = dependents([row], sources, smoothly=True)
    room: dict[object, dict[object, int]] = defaultdict(lambda: defaultdict(int))
    plenty = len(sources) + 1
    variables = [variable for variable in ancestors([row]) if variable in active]
    for variable in variables:
        room[variable, "in"][variable, "out"] = plenty if variable in forced else 1
        parents = variable.owner.inputs if variable.owner else []
        for parent in [(x, "out") for x in parents if x in active] or [_SOURCE]:
            room[parent][variable, "in"] = plenty
    while True:
        came_from: dict[object, object] = {_SOURCE: None}
        queue: list[object] = [_SOURCE]
        for here in queue:
            for there, capacity in room[here].items():
                if capacity and there not in came_from:
                    came_from[there] = here
                    queue.append(there)
        if (row, "out") not in came_from:
            return [v for v in variables if (v, "in") in came_from and (v, "out") not in came_from]
        path: list[object] = [(row, "out")]
        while path[-1] != _SOURCE:
            path.append(came_from[path[-1]])
        for there, here in pairwise(path):
            room[here][there] -= 1
            room[there][here] += 1
