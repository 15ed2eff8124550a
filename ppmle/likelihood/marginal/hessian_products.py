"""Any term: its Hessian in the latents by one product for each colour of its pattern."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from ppmle.arrays import Array, Indices, Sparse, Vector
from ppmle.graph.analysis.sparsity import Sparsity, colouring
from ppmle.graph.evaluation.program import Program, Values
from ppmle.likelihood.function import finite_outputs, reverse
from ppmle.likelihood.marginal.elimination import Elimination
from ppmle.likelihood.marginal.parts import Split, counted
from ppmle.likelihood.terms import with_pymc_rewrites
from ppmle.model.terms import Term

# With more colours than this, it pays to do the work that they share once.
_SHARED_FROM = 4


class WholeGraphs:
    """The derivative programs of a term, each built at its first use."""

    def __init__(self, term: Term, split: Split) -> None:
        self.shape = term.shape
        self.logp = with_pymc_rewrites(term.logp).astype("float64")
        self._inner = list(split.columns)
        self._all = [*split.outer, *self._inner]
        self.weights = self.logp.type()
        self._first, self._second = ([s.type() for s in self._inner] for _ in range(2))
        self.point = [*self._all, self.weights]

    @cached_property
    def _slopes(self) -> list[Variable]:
        return reverse([self.logp], self._all, [self.weights])

    @cached_property
    def _products(self) -> list[Variable]:
        return reverse(self._slopes[-len(self._inner) :], self._all, self._first)

    @cached_property
    def value(self) -> Program:
        return Program(self._all, [self.logp])

    @cached_property
    def inner_slopes(self) -> Program:
        return Program(self.point, [self.logp, *self._slopes[-len(self._inner) :]])

    @cached_property
    def slopes(self) -> Program:
        return Program(self.point, self._slopes)

    @cached_property
    def inner_products(self) -> Program:
        return Program([*self.point, *self._first], self._products[-len(self._inner) :])

    @cached_property
    def products(self) -> Program:
        return Program([*self.point, *self._first], self._products)

    @cached_property
    def thirds(self) -> Program:
        outputs = reverse(self._products[-len(self._inner) :], self._all, self._second)
        return Program([*self.point, *self._first, *self._second], outputs)


class WholePart:
    def __init__(
        self, graphs: WholeGraphs, split: Split, values: Values, weights: Vector | None
    ) -> None:
        self.graphs, self.split, self.weights = graphs, split, weights
        flat = pt.broadcast_to(graphs.logp, graphs.shape)
        structure = Sparsity([flat], split.columns, list(split.outer), values)
        self.dependence, self.curvature = structure.patterns[0], structure.curvature()
        self._programs: dict[str, Program] = {}

    def prepare(self, plan: Elimination) -> None:
        self.colours = [
            (columns, rows, plan.slots(rows, others), np.where(rows == others, 0.5, 1.0))
            for columns, rows, others in _probes(self.curvature)
        ]

    def program(self, kind: str) -> Program:
        if kind not in self._programs:
            bound = getattr(self.graphs, kind).bind(self.split.space.data)
            self._programs[kind] = bound.using(self.split.backend)
        return self._programs[kind]

    def at(self, x: Vector) -> "_Local":
        return _Local(self, x)


class _Local:
    def __init__(self, part: WholePart, x: Vector) -> None:
        self.part, self.outer = part, part.split.outer_arguments(x)
        shape = part.graphs.shape
        self.counts = np.ones(shape) if part.weights is None else part.weights.reshape(shape)

    def rows(self, u: Vector) -> Vector:
        [logp] = self.part.program("value")(*self.outer, *self.part.split.inner_arguments(u))
        return counted(np.ravel(logp), self.part.weights)

    def expand(self, u: Vector, gradient: Vector, information: Vector) -> float:
        part = self.part
        if not part.dependence.nnz:
            return float(self.rows(u).sum())
        logp, *slopes = finite_outputs(part.program("inner_slopes"), *self.point(u))
        gradient += _flat(slopes)
        times = self._along("inner_products", u) if part.colours else None
        for columns, rows, slots, _ in part.colours:
            assert times
            information[slots] -= _flat(times(_indicator(u.size, columns, 1.0)))[rows]
        return float(counted(np.ravel(logp), part.weights).sum())

    def tilt(self, u: Vector, matrix: Vector) -> Vector:
        return _flat(self.thirds(u, matrix)[len(self.outer) :])

    def thirds(self, u: Vector, matrix: Vector) -> list[Array]:
        """The gradient of ½ tr(matrix ∇²f) in every symbol."""
        last = vars(self).get("_last")
        if last and last[0] is u and last[1] is matrix:
            return last[2]
        total = [np.zeros(np.shape(argument)) for argument in self.point(u)[:-1]]
        times = self._along("thirds", u) if self.part.colours else None
        for columns, rows, slots, shares in self.part.colours:
            assert times
            entries = _indicator(u.size, rows, shares * matrix[slots])
            for whole, more in zip(
                total, times(_indicator(u.size, columns, 1.0), entries), strict=True
            ):
                whole += more
        self._last = u, matrix, total
        return total

    def point(self, u: Vector, weights: Vector | float = 1.0) -> list[Array]:
        shares = np.reshape(weights, self.counts.shape) if np.ndim(weights) else weights
        return [*self.outer, *self.part.split.inner_arguments(u), self.counts * shares]

    def tape(self) -> "_Tape":
        return _Tape(self)

    def _along(self, kind: str, u: Vector) -> Callable[..., list[Array]]:
        part, point = self.part, self.point(u)
        program = part.program(kind)
        is_shared = len(part.colours) >= _SHARED_FROM
        shared = is_shared and program.bind(dict(zip(part.graphs.point, point, strict=True)))

        def times(*vectors: Vector) -> list[Array]:
            given = [piece for v in vectors for piece in part.split.inner_arguments(v)]
            if shared and np.isfinite(sum(map(np.sum, outputs := shared(*given)))):
                return outputs
            return finite_outputs(program, *point, *given)

        return times


class _Tape:
    def __init__(self, local: _Local) -> None:
        self._local = local
        self._outer = [np.zeros(np.shape(argument)) for argument in local.outer]

    def add(
        self,
        u: Vector,
        weights: Vector | float,
        direction: Vector | None = None,
        matrix: Vector | None = None,
    ) -> Vector:
        local, part, count = self._local, self._local.part, len(self._outer)
        pieces = []
        if np.any(weights):
            pieces.append(finite_outputs(part.program("slopes"), *local.point(u, weights)))
        if direction is not None and part.dependence.nnz:
            along = part.split.inner_arguments(direction)
            pieces.append(finite_outputs(part.program("products"), *local.point(u), *along))
        if matrix is not None:
            pieces.append(local.thirds(u, matrix))
        for piece in pieces:
            for whole, more in zip(self._outer, piece, strict=False):
                whole += more
        return sum((_flat(piece[count:]) for piece in pieces), np.zeros(u.size))

    def finish(self, gradient: Vector) -> None:
        self._local.part.split.add_outer(gradient, self._outer)


def _probes(pattern: Sparse) -> Iterator[tuple[Indices, Indices, Indices]]:
    """For each product: the columns to add up, and the entries (row, column) that it shows.

    A crowded column gets a product to itself, which by symmetry shows its row too.
    """
    degrees = np.diff(pattern.indptr)
    order = np.argsort(-degrees, kind="stable")
    n_alone = int(np.argmin(np.arange(order.size + 1) + np.append(degrees[order], 0)))
    rank = np.argsort(order)
    light = sparse.diags_array(rank >= n_alone, dtype=bool)
    colours = colouring(sparse.csr_array(light @ pattern @ light))
    colours = np.where(rank < n_alone, rank, np.where(colours < 0, -1, colours + n_alone))
    rows, columns = pattern.nonzero()
    kept = rank[rows] >= rank[columns]
    rows, columns = rows[kept], columns[kept]
    by_colour = np.argsort(colours[columns], kind="stable")
    cuts = np.flatnonzero(np.diff(colours[columns][by_colour])) + 1
    for some in np.split(by_colour, cuts) if rows.size else ():
        yield np.unique(columns[some]), rows[some], columns[some]


def _indicator(size: int, where: Indices, values: Vector | float) -> Vector:
    vector = np.zeros(size)
    vector[where] = values
    return vector


def _flat(arrays: list[Array]) -> Vector:
    return np.concatenate([np.ravel(array) for array in arrays])
