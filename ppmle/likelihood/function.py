"""Any graph of the coordinates, with derivatives by PyTensor's reverse and forward modes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from math import ceil
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph import Variable, ancestors, vectorize_graph
from pytensor.graph.utils import MethodNotDefined

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.analysis.nodes import is_real
from ppmle.graph.evaluation.program import Program, Values
from ppmle.graph.rebuilding import building, rebuild
from ppmle.graph.rewrites.simplify import with_static_shape
from ppmle.likelihood import differences
from ppmle.likelihood.batch import BatchFunction
from ppmle.likelihood.vector_function import Picked, VectorFunction
from ppmle.model.space import Space

# Directions go through a graph together, as long as its arrays stay within this many numbers.
STACKED_CELLS = 2**17


class NoDerivative(Exception):
    """PyTensor cannot differentiate some Op of the graph this many times."""


@contextmanager
def differentiating() -> Iterator[None]:
    try:
        with building(), np.errstate(all="ignore"):
            yield
    # Some Ops trip over a missing derivative with a TypeError, instead of passing it on.
    except (NotImplementedError, NullTypeGradError, MethodNotDefined, TypeError) as error:
        raise NoDerivative(str(error)) from error


def reverse(
    outputs: Sequence[Variable], inputs: Sequence[Variable], cotangents: Sequence[Variable]
) -> list[Variable]:
    """The vector-Jacobian product, with zeros for inputs that do not matter."""
    if not inputs:
        return []
    with differentiating():
        pairs = list(zip(outputs, cotangents, strict=True))
        options = {"disconnected_inputs": "ignore", "add_names": False}
        # With no sum to differentiate, the outputs need not be computed just for their shapes.
        if _are_separate(outputs) and all(is_real(o) and o.type == c.type for o, c in pairs):
            return grad(None, list(inputs), known_grads=dict(pairs), **options)
        total = pt.add(*((output * cotangent).sum() for output, cotangent in pairs))
        return grad(total, list(inputs), **options)


def _are_separate(outputs: Sequence[Variable]) -> bool:
    """PyTensor's pullback would drop a term where one output is computed from another."""
    earlier = ancestors([v for output in outputs if output.owner for v in output.owner.inputs])
    return len(set(outputs)) == len(outputs) and set(outputs).isdisjoint(earlier)


def stacked(
    outputs: Sequence[Variable], inputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Symbols for many values of these inputs along a leading axis, and the outputs for them."""
    stacks = [pt.tensor(dtype="float64", shape=(None, *v.type.shape)) for v in inputs]
    with differentiating():
        outputs = rebuild(outputs, with_static_shape)
        return stacks, vectorize_graph(outputs, dict(zip(inputs, stacks, strict=True)))


def finite_outputs(program: Program, *arguments: Array, rows: slice | None = None) -> list[Array]:
    """Run a derivative program, and again with 0 × NaN = 0 if its result is not finite."""
    outputs = program(*arguments, rows=rows)
    if all(np.isfinite(np.add.reduce(output, axis=None)) for output in outputs):
        return outputs
    return program(*arguments, rows=rows, absorbing=True)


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
    def products(self) -> list[Variable]:
        return reverse(self.gradients, self.inputs, self.tangents)

    @cached_property
    def pushforward(self) -> Program:
        # The pullback is linear in its cotangent, so its own pullback is the pushforward.
        return self._stacked(reverse(self.gradients, [self.cotangent], self.tangents))

    @cached_property
    def hessian_products(self) -> Program:
        return self._stacked(self.products)

    def _stacked(self, outputs: list[Variable]) -> Program:
        """A program that takes many tangents at once, along a leading axis."""
        stacks, graphs = stacked(outputs, self.tangents)
        return Program([*self.inputs, self.cotangent, *stacks], graphs)


class GraphFunction(VectorFunction):
    """A graph as a flat vector function of the point ``x``."""

    def __init__(self, output: Variable, space: Space, backend: str = "numpy") -> None:
        self._space, self._backend = space, backend
        self._data = space.data
        self._largest = 0
        self._bound: dict[Program, Program] = {}
        used = [p for p in space.parameters if depends_on([output], [p.coordinates])]
        self._inputs = {p.coordinates: space.slices[p.name] for p in used}
        self._graphs = _Graphs(output.astype("float64"), list(self._inputs))
        self.columns: Indices = np.flatnonzero(space.mask(*(p.name for p in used)))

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

    @np.errstate(all="ignore")
    def array(self, x: Vector) -> Array:
        """The value in the graph's own shape."""
        [found] = self._program(self._graphs.value, x)(*self._arguments(x))
        return np.asarray(found, dtype=float)

    def value(self, x: Vector) -> Vector:
        return self.array(x).ravel()

    def values(self, points: Matrix) -> Matrix:
        space = replace(self._space, data=self._data)
        return BatchFunction([self._graphs.output], space, points[0])(points)[0]

    @np.errstate(all="ignore")
    def pullback(self, x: Vector, cotangent: Array) -> Vector:
        """The gradient of Σ cotangent · value, for a cotangent in the graph's shape."""
        program = self._program(self._graphs.pullback, x)
        return self._as_gradient(finite_outputs(program, *self._arguments(x), cotangent))

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        cotangent = np.zeros(self.array(x).shape)
        try:
            return self._along(x, cotangent, directions, is_hessian=False)
        except NoDerivative:
            steps = differences.relative_steps(x, directions)
            return differences.jacobian(self.value, x, directions, steps)

    def hessian(self, x: Vector, weights: Vector) -> Matrix:
        if not self.has_derivative(2):
            return super().hessian(x, weights)
        return self.hessian_products(x, weights.reshape(self.array(x).shape))

    def picked(self, rows: Indices) -> VectorFunction:
        return _GraphElements(self, rows)

    def hessian_products(
        self, x: Vector, cotangent: Array, directions: Matrix | None = None
    ) -> Matrix:
        """The Hessian of Σ cotangent · value, times the directions."""
        return self._along(x, cotangent, directions, is_hessian=True)

    @np.errstate(all="ignore")
    def _along(
        self, x: Vector, cotangent: Array, directions: Matrix | None, *, is_hessian: bool
    ) -> Matrix:
        """The Jacobian or the Hessian times the directions, many directions to a pass."""
        length = x.size if is_hessian else cotangent.size
        count = x.size if directions is None else directions.shape[1]
        result = np.zeros((count, length))
        moving = self.columns
        if directions is not None:
            moving = np.flatnonzero(directions[moving].any(axis=0))
        if not (moving.size and length):
            return result.T
        given, graphs = [*self._arguments(x), cotangent], self._graphs
        program = self._program(graphs.hessian_products if is_hessian else graphs.pushforward, x)
        shared: Callable[..., list[Array]] = partial(program, *given)
        if not self._largest or moving.size * self._largest > STACKED_CELLS:
            # Binding the point does the work that all directions share, once.
            shared = program.bind(dict(zip([*self._inputs, graphs.cotangent], given, strict=True)))
            self._largest = max(shared.largest_known, x.size, cotangent.size)
        n_passes = min(ceil(moving.size * self._largest / STACKED_CELLS), moving.size)
        for some in np.array_split(moving, n_passes):
            stack = np.arange(x.size) == some[:, None] if directions is None else directions.T[some]
            tangents = self._arguments(stack.astype(float))
            parts = shared(*tangents)
            if not all(np.isfinite(part).all() for part in parts):
                parts = program(*given, *tangents, absorbing=True)
            if is_hessian:
                result[some] = self._as_gradient(parts, (some.size,))
            else:
                result[some] = np.reshape(parts[0], (-1, length))
        return result.T

    def _program(self, program: Program, x: Vector) -> Program:
        """One of the graph's programs, on this function's data."""
        if program not in self._bound:
            # A parameter that lends only its shape is bound like data.
            values = self._space.values(x)
            idle = {s: values[s] for s in self._space.inputs if s not in self._inputs}
            self._bound[program] = program.bind({**self._data, **idle}).using(self._backend)
        return self._bound[program]

    def _arguments(self, x: Array) -> list[Array]:
        batch = x.shape[:-1]
        return [x[..., at].reshape(batch + s.type.shape) for s, at in self._inputs.items()]

    def _as_gradient(self, parts: Sequence[Array], batch: tuple[int, ...] = ()) -> Array:
        gradient = np.zeros((*batch, self._space.size))
        for part, where in zip(parts, self._inputs.values(), strict=True):
            if size := where.stop - where.start:
                gradient[..., where] = np.reshape(part, (-1, size))
        return gradient


class DerivativeFunction(GraphFunction):
    """A graph that is a derivative, in which a branch not taken must not spread its NaN."""

    values = VectorFunction.values

    @np.errstate(all="ignore")
    def array(self, x: Vector) -> Array:
        [found] = finite_outputs(self._program(self._graphs.value, x), *self._arguments(x))
        return np.asarray(found, dtype=float)


class _GraphElements(Picked):
    """Fewer elements than coordinates are quicker to differentiate in reverse mode."""

    _whole: GraphFunction

    def jacobian(self, x: Vector, directions: Matrix | None = None) -> Matrix:
        graph = self._whole
        is_few = directions is None and 0 < len(self._rows) < graph.columns.size
        if not (is_few and graph.has_derivative(1)):
            return super().jacobian(x, directions)
        value = graph.array(x)
        cotangents = (np.eye(1, value.size, row).reshape(value.shape) for row in self._rows)
        return np.array([graph.pullback(x, cotangent) for cotangent in cotangents])


def joined(graphs: Sequence[Variable]) -> Variable:
    """Several graphs as one flat vector."""
    return pt.concatenate([graph.astype("float64").ravel() for graph in graphs])
