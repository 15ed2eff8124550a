"""Splits a graph into elementwise regions joined by linear maps.

Each region is a function of a few predictors, the same in every row, so PyTensor need only
differentiate it for one row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors, toposort
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from ppmle.arrays import Indices
from ppmle.graph.analysis.dependence import dependents, depends_on
from ppmle.graph.analysis.nodes import is_elementwise, is_padding, is_real, operands
from ppmle.graph.analysis.scalars import ScalarInputs, scalar_graph
from ppmle.graph.evaluation.program import Program
from ppmle.graph.rewrites.simplify import simplified
from ppmle.likelihood.function import NoDerivative, differentiating
from ppmle.likelihood.rowwise.affine import is_collapsible


class Order(Enum):
    """What a row's program gives. The last two give the gradient, then an entry for each pair."""

    VALUE = auto()
    GRADIENT = auto()
    HESSIAN = auto()
    GAUSS_NEWTON = auto()


@dataclass(frozen=True, eq=False)
class Region:
    """An elementwise function: ``row``, a graph on scalars, applied to arrays that broadcast.

    Each mapping takes an array of the model's graph to the scalar that stands for it:
    ``predictors`` are affine in the extended point, ``data`` are fixed, and ``passives`` vary but
    have no derivative, like the outcome of a comparison.
    """

    row: Variable
    predictors: ScalarInputs
    passives: ScalarInputs
    data: ScalarInputs
    response: Variable | None = None
    _programs: dict[tuple[Order, ...], Program] = field(default_factory=dict, init=False)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The order in which second derivatives are listed."""
        return [(j, k) for j in range(len(self.predictors)) for k in range(j + 1)]

    @cached_property
    def pair_index(self) -> Indices:
        """Where each pair of predictors, in either order, stands in that list."""
        later, earlier = np.sort(np.indices((len(self.predictors),) * 2), axis=0)[::-1]
        return later * (later + 1) // 2 + earlier

    @cached_property
    def symbols(self) -> list[Variable]:
        """The scalars that stand for the predictors."""
        return list(self.predictors.values())

    @cached_property
    def gradient(self) -> list[Variable]:
        return _gradient(self.row, self.symbols)

    @cached_property
    def hessian(self) -> list[Variable]:
        slopes = enumerate(self.gradient)
        return [entry for j, slope in slopes for entry in _gradient(slope, self.symbols[: j + 1])]

    @cached_property
    def arguments(self) -> list[Variable]:
        """What the density sees of the parameters: a mean, say, however it was computed."""
        if self.response not in self.data or len(self.symbols) == 1:
            return self.symbols
        cut = _minimum_cut(self.row, self.symbols, dependents([self.row], [self.response_symbol]))
        return min(self.symbols, cut, key=len)

    @property
    def is_nonlinear(self) -> bool:
        """Whether several predictors combine into one argument of the density."""
        return len(self.arguments) < len(self.predictors)

    @cached_property
    def has_own_predictors(self) -> bool:
        """Whether the response enters only its own row's function, and chooses no predictor."""
        others = [v for v in self.predictors | self.passives | self.data if v is not self.response]
        return self.response in self.data and not depends_on(others, [self.response])

    @property
    def response_symbol(self) -> Variable:
        return self.data[self.response]

    @property
    def inputs(self) -> list[Variable]:
        return [*self.symbols, *self.passives.values()]

    def outputs(self, order: Order) -> list[Variable]:
        match order:
            case Order.VALUE:
                return [self.row]
            case Order.GRADIENT:
                return self.gradient
            case Order.HESSIAN:
                return [*self.gradient, *self.hessian]
        return [*self.gradient, *self._gauss_newton]

    def gives(self, order: Order) -> bool:
        """Whether PyTensor has these derivatives."""
        try:
            self.outputs(order)
        except NoDerivative:
            return False
        return True

    def program(self, *orders: Order) -> Program:
        if orders not in self._programs:
            outputs = [output for order in orders for output in self.outputs(order)]
            self._programs[orders] = Program(self.inputs, outputs, elementwise=True)
        return self._programs[orders]

    @cached_property
    def _gauss_newton(self) -> list[Variable]:
        """-Σ |∂²row/∂a²| ∇a ∇aᵀ over the density's arguments a, in place of the Hessian."""
        entries = [pt.constant(0.0) for _ in self.pairs]
        for argument in self.arguments:
            others = [other for other in self.arguments if other is not argument]
            [slope] = _gradient(self.row, [argument], others)
            weight = pt.abs(_gradient(slope, [argument], others)[0])
            inner = _gradient(argument, self.symbols)
            for position, (j, k) in enumerate(self.pairs):
                entries[position] = entries[position] + -weight * inner[j] * inner[k]
        return entries


class Decomposition:
    """The regions of a graph, with the linear nodes between them.

    ``intermediates`` are the nonlinear arrays that linear maps read, inputs before outputs. Each
    has a region, or None if it is not elementwise and PyTensor must differentiate all its graph.
    ``final`` is the region of the output.
    """

    def __init__(
        self, output: Variable, inputs: list[Variable], response: Variable | None = None
    ) -> None:
        self.active = dependents([output], inputs, smoothly=True)
        self.varying = dependents([output], inputs)
        self._response = response
        self._linear = set(inputs)
        for node in toposort([output]):
            if node.outputs[0] in self.active and self._is_affine(node.outputs[0]):
                self._linear.update(node.outputs)
        self._visited = set(inputs)
        self.intermediates: dict[Variable, Region | None] = {}
        self.collapsed: list[Variable] = []
        self.final = self._region(output)
        self.regions = [region for region in [*self.intermediates.values(), self.final] if region]

    def gives(self, order: Order) -> bool:
        return all(region.gives(order) for region in self.regions)

    def _is_affine(self, variable: Variable) -> bool:
        if not is_elementwise(variable):
            return True
        moving = [x for x in variable.owner.inputs if x in self.active]
        linear = is_collapsible(variable.owner, self.active, self.varying)
        return linear and all(x in self._linear for x in moving)

    def _region(self, output: Variable) -> Region:
        found = scalar_graph(
            output, self.varying, self._is_predictor, is_elementwise, self._regrouped, simplified
        )
        region = Region(*found, self._response)
        for predictor in region.predictors:
            self._visit(predictor)
        return region

    def _is_predictor(self, variable: Variable) -> bool:
        """η, -η and y - η are one predictor, so the region takes in the step between them."""
        inputs = variable.owner.inputs if is_elementwise(variable) else []
        return variable in self._linear and sum(x in self.active for x in inputs) != 1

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
            self.intermediates[variable] = region


def _gradient(row: Variable, wrt: list[Variable], held: Sequence[Variable] = ()) -> list[Variable]:
    if not is_real(row):
        return [pt.constant(0.0) for _ in wrt]
    with differentiating():
        return grad(row, wrt, consider_constant=held, disconnected_inputs="ignore", add_names=False)


def _minimum_cut(row: Variable, inputs: list[Variable], forced: set[Variable]) -> list[Variable]:
    """The fewest variables, none of them forced, through which the inputs reach the row.

    A minimum vertex cut, by a maximum flow. Of equal cuts this finds the one nearest the inputs.
    """
    active = dependents([row], inputs, smoothly=True)
    # Each variable is an edge from its own vertex to the next. The flow starts at the last vertex.
    variables = [variable for variable in ancestors([row]) if variable in active or variable is row]
    vertex = {variable: 2 * k for k, variable in enumerate(variables)}
    source, unlimited = 2 * len(vertex), len(inputs) + 1
    capacity = sparse.lil_array((source + 1, source + 1), dtype=np.int32)
    for variable, own in vertex.items():
        capacity[own, own + 1] = unlimited if variable in forced else 1
        parents = variable.owner.inputs if variable.owner else []
        for start in [vertex[x] + 1 for x in parents if x in active] or [source]:
            capacity[start, own] = unlimited
    spare = capacity - maximum_flow(capacity.tocsr(), source, vertex[row] + 1).flow
    reached = set(breadth_first_order(spare > 0, source, return_predecessors=False))
    return [v for v, own in vertex.items() if own in reached and own + 1 not in reached]
