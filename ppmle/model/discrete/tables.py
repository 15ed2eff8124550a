"""Graphs of the joint density of each block in each of its states, and of sums over the states."""

from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Variable, vectorize_graph
from pytensor.tensor.math import All, Sum

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import number, operands, unpadded
from ppmle.graph.analysis.shapes import shape_of
from ppmle.graph.evaluation.program import IMPOSSIBLE, Values
from ppmle.graph.rebuilding import building, new_input, rebuild
from ppmle.graph.rewrites.logarithms import log_add_exp, log_sum_exp
from ppmle.model.discrete.states import Blocks, States
from ppmle.model.space import Space


def with_checks_by_row(graph: Variable, latents: Sequence[Variable], values: Values) -> Variable:
    """The same total, where a parameter check that involves latents rules out only its own row.

    PyMC makes every row impossible if one fails, which would tie all the latents together.
    """

    def by_row(node: Apply) -> Variable | None:
        inputs = operands(node.outputs[0], ps.Switch)
        whole = operands(unpadded(inputs[0]), All) if inputs else []
        if not whole or unpadded(inputs[0]).ndim or number(inputs[2]) != -np.inf:
            return None
        condition, logp = whole[0], inputs[1]
        if condition not in dependents([condition], latents):
            return None
        if condition.ndim > logp.ndim:
            condition = condition.all(tuple(range(logp.ndim, condition.ndim)))
        lengths = zip(*(shape_of(v, values)[::-1] for v in (condition, logp)), strict=False)
        return pt.switch(condition, logp, -np.inf) if all(n in (1, m) for n, m in lengths) else None

    return rebuild([graph], by_row)[0]


def summands(total: Variable) -> Iterator[Variable]:
    """Arrays whose elements add up to this scalar, as the rows of a Potential do."""
    if inner := operands(total, Sum):
        yield from summands(inner[0])
    elif not total.ndim and (parts := operands(total, ps.Add)):
        for part in parts:
            yield from summands(part)
    else:
        yield total


class Table:
    """The sum of some rows in each block, with the states along a first axis.

    The states are inputs of its graphs, which ``data`` gives values for. ``densities`` pairs each
    array of rows with the block of each row.
    """

    def __init__(self, blocks: Blocks, densities: Sequence[tuple[Variable, Indices]]) -> None:
        self.blocks = blocks
        self._by_block = pt.add(*(_by_block(*pair, blocks.count) for pair in densities))
        self._stacks = {
            v.symbol: new_input(v.name, v.symbol.dtype, (None, *v.symbol.type.shape))
            for v in blocks.latents
        }
        self._log_weights = new_input("log_weights", "float64", (None, blocks.count))
        self.graph = self.stacked(self._by_block) + self._log_weights

    def stacked(self, graph: Variable) -> Variable:
        """Its value in each state."""
        with building():
            return pt.atleast_Nd(vectorize_graph(graph, self._stacks), n=graph.ndim + 1)

    def data(self, states: States) -> dict[Variable, Array]:
        pairs = zip(self._stacks.values(), states.values, strict=True)
        stacks = {stack: values.astype(stack.dtype) for stack, values in pairs}
        return stacks | {self._log_weights: states.log_weights}

    @property
    def inputs(self) -> list[Variable]:
        return [*self._stacks.values(), self._log_weights]

    def log_sum(self) -> Variable:
        """The logarithm of each block's sum over the states."""
        return log_sum_exp(self.graph, (0,))[0]

    def written_out(self, states: States) -> Variable:
        """The same with a copy of the graph for each state, which keeps it elementwise."""
        terms = []
        for log_weights, *values in zip(states.log_weights, *states.values, strict=True):
            pairs = zip(self._stacks, values, strict=True)
            given = {symbol: pt.constant(own, dtype=symbol.dtype) for symbol, own in pairs}
            [term] = rebuild([self._by_block], replace=given)
            terms.append(term + pt.constant(log_weights) if log_weights.any() else term)
        return rebuild([log_add_exp(*terms)])[0]


class BoundTable:
    """A table on some data, as a function of the parameters and the states."""

    def __init__(self, table: Table, space: Space) -> None:
        self._table, self._space = table, space
        self._program = space.program([table.graph], *table.inputs)

    @np.errstate(all="ignore")
    def __call__(self, x: Vector, states: States) -> Matrix:
        try:
            [found] = self._program(*self._space.arguments(x), *self._table.data(states).values())
        except IMPOSSIBLE:
            return np.full(states.log_weights.shape, -np.inf)
        return np.where(np.isnan(found), -np.inf, found)


def _by_block(rows: Variable, blocks: Indices, count: int) -> Variable:
    rows = rows.astype("float64")
    own = np.arange(count).reshape(-1, *[1] * (blocks.ndim - 1))
    if blocks.shape[:1] == (count,) and (blocks == own).all():
        return rows.sum(tuple(range(1, rows.ndim))) if rows.ndim > 1 else rows
    return pt.zeros(count)[blocks.ravel()].inc(rows.ravel())
