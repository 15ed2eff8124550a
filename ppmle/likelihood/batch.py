"""Graphs of the coordinates at many points at once, which spreads the cost of each NumPy call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan

from ppmle.arrays import Matrix, Vector
from ppmle.deadline import check_deadline
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.analysis.nodes import is_real
from ppmle.graph.evaluation.program import IMPOSSIBLE, Program
from ppmle.graph.rebuilding import building
from ppmle.model.families import is_black_box
from ppmle.model.space import Space
from ppmle.threads import cut

# The value at each row of a matrix of points.
type Batched = Callable[[Matrix], Vector]

CELLS = 2**15  # Points go through together while their arrays stay within this, and so in cache.


class BatchFunction:
    """Gives a matrix for each graph, with a flat row for each point; NaN where it fails.

    ``x`` is some point at which the graphs can be evaluated.
    """

    def __init__(self, graphs: Sequence[Variable], space: Space, x: Vector) -> None:
        self._graphs, self._space = list(graphs), space
        self._moving = dependents(self._graphs, space.inputs)
        # Every array on the way is an output at first, to learn how large they are.
        inner = list(filter(is_real, self._moving))
        with np.errstate(all="ignore"):
            found = space.program([*self._graphs, *inner])(*space.arguments(x))
        self.shapes = [np.shape(array) for array in found[: len(self._graphs)]]
        self._sizes = [np.size(array) for array in found[: len(self._graphs)]]
        self.largest = max(1, *map(np.size, found))

    @cached_property
    def is_vectorised(self) -> bool:
        return 2 * self.largest <= CELLS and self._stacked is not None

    def __call__(self, points: Matrix) -> list[Matrix]:
        results = [np.full((len(points), size), np.nan) for size in self._sizes]
        for rows in self._blocks(len(points)):
            self._fill([result[rows] for result in results], points[rows])
        return results

    def total(self, points: Matrix) -> Vector:
        """The sum of all the graphs' elements, as a log density: -inf in place of NaN."""
        total = np.empty(len(points))
        for rows in self._blocks(len(points)):
            with np.errstate(invalid="ignore"):
                total[rows] = sum(part.sum(axis=1) for part in self(points[rows]))
        return np.where(np.isnan(total), -np.inf, total)

    def _blocks(self, count: int) -> list[slice]:
        return cut(count, max(CELLS // self.largest, 1))

    @np.errstate(all="ignore")
    def _fill(self, results: list[Matrix], points: Matrix) -> None:
        check_deadline()
        if self.is_vectorised and self._stacked:
            inputs = self._space.inputs.items()
            stacks = [points[:, at].reshape(len(points), *s.type.shape) for s, at in inputs]
            # One impossible point can make an Op raise for all, which are then taken one by one.
            with suppress(*IMPOSSIBLE):
                outputs = zip(results, self._stacked(*stacks), self.shapes, strict=True)
                for result, output, shape in outputs:
                    result[:] = np.broadcast_to(output, (len(points), *shape)).reshape(result.shape)
                return
        for k, x in enumerate(points):
            with suppress(*IMPOSSIBLE):
                outputs = self._single(*self._space.arguments(x))
                for result, output in zip(results, outputs, strict=True):
                    result[k] = np.ravel(output)

    @cached_property
    def _single(self) -> Program:
        return self._space.program(self._graphs)

    @cached_property
    def _stacked(self) -> Program | None:
        if has_loop(self._graphs):
            return None
        inputs = self._space.inputs
        stacks = {s: pt.tensor(dtype=s.dtype, shape=(None, *s.type.shape)) for s in inputs}
        try:
            with building():
                outputs = vectorize_graph(self._graphs, stacks)
        except (NotImplementedError, TypeError, ValueError):
            return None
        return Program(list(stacks.values()), outputs).bind(self._space.data)


def has_loop(graphs: Sequence[Variable]) -> bool:
    """Whether they have a Scan or the user's own Python, which take one point at a time."""
    return any(isinstance(n.op, Scan) or is_black_box(n.op) for n in toposort(graphs))


def one_by_one(value: Callable[[Vector], float]) -> Batched:
    def values(points: Matrix) -> Vector:
        check_deadline()
        return np.array([value(x) for x in points], dtype=float)

    return values
