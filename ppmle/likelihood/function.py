"""Any graph of the coordinates, with derivatives by PyTensor's reverse and forward modes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.utils import MethodNotDefined

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.evaluation.program import Program, Values
from ppmle.graph.locking import BUILDING
from ppmle.likelihood import differences
from ppmle.likelihood.vector_function import Picked, VectorFunction
from ppmle.model.space import Space

# Directions go through a graph together, as long as its arrays stay within this many numbers.
_CELLS = 2**17


class NoDerivative(Exception):
    """PyTensor cannot differentiate some Op of the graph this many times."""


@contextmanager
def differentiating() -> Iterator[None]:
    try:
        with BUILDING, np.errstate(all="ignore"):
            yield
    # Some Ops trip over a missing derivative with a TypeError, instead of passing it on.
    except (NotImplementedError, NullTypeGradError, MethodNotDefined, TypeError) as error:
        raise NoDerivative(str(error)) from error


def reverse(
    outputs: Sequence[Variable], inputs: Sequence[Variable], cotangents: Sequence[Variable]
) -> list[Variable]:
    """The vector-Jacobian product, with zeros for inputs that do not matter."""
    with differentiating():
        # PyTensor's pullback would drop a term where one output is computed from another.
        pairs = zip(outputs, cotangents, strict=True)
        total = pt.add(*((output * cotangent).sum() for output, cotangent in pairs))
        return grad(total, list(inputs), disconnected_inputs="ignore", add_names=False)


def finite_outputs(run: Callable[..., list[Array]], *arguments: Any, **options: Any) -> list[Array]:
    """Run a derivative program, and again with 0 × NaN = 0 if its result is not finite."""
    outputs = run(*arguments, **options)
    if all(np.isfinite(np.add.reduce(output, axis=None)) for output in outputs):
        return outputs
    return run(*arguments, absorbing=True, **options)


class _Graphs:
    """The derivative programs, each built at its first use and shared by all sets of data."""

    def __init__(self, output: Variable, inputs: list[Variable]) -> None:
        self.output, self.inputs = output, inputs
        self.cotangent = output.type()
        self.tangents = [variable.type() for variable in inputs]

    @cached_property
    def gradients(self) -> list[Variable]:
        return reverse([self.output], self.inputs, [self.cotangent])

    @cached_property
    def value(self) -> Program:
        return Program(self.inputs, [self.output])

    @cached_property
    def pullback(self) -> Program:
        return Program([*self.inputs, self.cotangent], self.gradients)

    @cached_property
    def images(self) -> list[Variable]:
        # The pullback is linear in its cotangent, so its own pullback is the pushforward.
        return reverse(self.gradients, [self.cotangent], self.tangents)

    @cached_property
    def products(self) -> list[Variable]:
        return reverse(self.gradients, self.inputs, self.tangents)

    @cached_property
    def pushforward(self) -> Program:
        return self._stacked(self.images)

    @cached_property
    def curvature(self) -> Program:
        return self._stacked(self.products)

    def _stacked(self, outputs: list[Variable]) -> Program:
        """A program that takes many tangents at once, along a leading axis."""
        stacks = [pt.tensor(dtype="float64", shape=(None, *t.type.shape)) for t in self.tangents]
        with differentiating():
            stacked = vectorize_graph(outputs, dict(zip(self.tangents, stacks, strict=True)))
        return Program([*self.inputs, self.cotangent, *stacks], stacked)


class GraphFunction(VectorFunction):
    """A graph as a flat vector function of the point ``x``."""

    def __init__(self, output: Variable, space: Space, backend: str = "numpy") -> None:
        self._space, self._backend = space, backend
        self._data = space.data
        self._largest = 0
        self._bound: dict[str, Program] = {}
        self._inputs = {s: where for s, where in space.inputs.items() if _reaches(s, output)}
        self._graphs = _Graphs(output.astype("float64"), list(self._inputs))
        everything = np.arange(space.size)
        self.columns: Indices = np.concatenate(
            [everything[:0], *(everything[where] for where in self._inputs.values())]
        )

    def with_data(self, data: Values) -> Self:
        changed = copy.copy(self)
        changed._data, changed._bound = data, {}
        return changed

    def has_derivative(self, order: int) -> bool:
        try:
            _ = self._graphs.gradients if order == 1 else self._graphs.products
        except NoDerivative:
            return False
        return True

    def array(self, x: Vector) -> Array:
        """The value in the graph's own shape."""
        with np.errstate(all="ignore"):
            return np.asarray(self._program("value", x)(*self._arguments(x))[0], dtype=float)

    def value(self, x: Vector) -> Vector:
        return self.array(x).ravel()

    def pullback(self, x: Vector, cotangent: Array) -> Vector:
        """The gradient of Σ cotangent · value, for a cotangent in the graph's shape."""
        with np.errstate(all="ignore"):
            parts = finite_outputs(self._program("pullback", x), *self._arguments(x), cotangent)
        return self._gathered(parts)

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        cotangent = np.zeros(self.array(x).shape)
        try:
            return self._along("pushforward", x, cotangent, directions, cotangent.size)
        except NoDerivative:
            steps = differences.relative_steps(x, directions)
            return differences.jacobian(self.value, x, directions, steps)

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        if not self.has_derivative(2):
            return super().hessian(x, weights)
        return self.curvature(x, weights.reshape(self.array(x).shape))

    def picked(self, rows: Indices) -> VectorFunction:
        return _GraphElements(self, rows)

    def curvature(self, x: Vector, cotangent: Array, directions: Matrix | None = None) -> Matrix:
        """The Hessian of Σ cotangent · value, times the directions."""
        return self._along("curvature", x, cotangent, directions, x.size)

    def _along(
        self, kind: str, x: Vector, cotangent: Array, directions: Matrix | None, length: int
    ) -> Matrix:
        count = x.size if directions is None else directions.shape[1]
        result = np.zeros((count, length))
        moving = self.columns
        if directions is not None:
            moving = np.flatnonzero(directions[moving].any(axis=0))
        if not moving.size:
            return result.T
        given = [*self._arguments(x), cotangent]
        program = self._program(kind, x)
        shared = partial(program, *given)
        with np.errstate(all="ignore"):
            if not self._largest or moving.size * self._largest > _CELLS:
                # Binding the point does the work that all directions share, once.
                inputs = [*self._inputs, self._graphs.cotangent]
                bound = program.bind(dict(zip(inputs, given, strict=True)))
                self._largest, shared = (
                    max(bound.largest_known, x.size, cotangent.size),
                    partial(bound),
                )
            stacks = min(-(-moving.size * self._largest // _CELLS), moving.size)
            for some in np.array_split(moving, stacks):
                stack = (
                    np.arange(x.size) == some[:, None] if directions is None else directions.T[some]
                )
                tangents = self._arguments(stack.astype(float))
                parts = shared(*tangents)
                if not all(np.isfinite(part).all() for part in parts):
                    parts = program(*given, *tangents, absorbing=True)
                if kind == "curvature":
                    result[some] = self._gathered(parts, (some.size,))
                else:
                    result[some] = np.reshape(parts[0], (-1, length))
        return result.T

    def _program(self, kind: str, x: Vector) -> Program:
        if kind not in self._bound:
            # A parameter that lends only its shape is bound like data.
            values = self._space.values(x)
            idle = {s: values[s] for s in self._space.inputs if s not in self._inputs}
            bound = getattr(self._graphs, kind).bind({**self._data, **idle})
            self._bound[kind] = bound.using(self._backend)
        return self._bound[kind]

    def _arguments(self, x: Array) -> list[Array]:
        batch = x.shape[:-1]
        return [x[..., at].reshape(batch + s.type.shape) for s, at in self._inputs.items()]

    def _gathered(self, parts: Sequence[Array], batch: tuple[int, ...] = ()) -> Array:
        gradient = np.zeros((*batch, self._space.size))
        for part, where in zip(parts, self._inputs.values(), strict=True):
            if size := where.stop - where.start:
                gradient[..., where] = np.reshape(part, (-1, size))
        return gradient


class _GraphElements(Picked):
    """Fewer elements than coordinates are quicker to differentiate in reverse mode."""

    def __init__(self, graph: GraphFunction, rows: Indices) -> None:
        super().__init__(graph, rows)
        self._graph = graph

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        graph = self._graph
        is_few = directions is None and 0 < len(self._rows) < graph.columns.size
        if not (is_few and graph.has_derivative(1)):
            return super().jacobian(x, directions)
        value = graph.array(x)
        cotangents = (np.eye(1, value.size, row).reshape(value.shape) for row in self._rows)
        return np.array([graph.pullback(x, cotangent) for cotangent in cotangents])


def joined(graphs: Sequence[Variable]) -> Variable:
    """Several graphs as one flat vector."""
    return pt.concatenate([graph.astype("float64").ravel() for graph in graphs])


def _reaches(symbol: Variable, output: Variable) -> bool:
    return output in dependents([output], [symbol])
