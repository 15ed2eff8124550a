"""Any term of the joint density: its Hessian in the latents, by Hessian-vector products.

Latents that share no entry of the Hessian get one colour, and each colour takes one product.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable
from scipy import sparse

from ppmle.arrays import Array, Indices, Sparse, Vector, replaced, times_weights
from ppmle.graph.analysis.sparsity import Sparsity, colouring
from ppmle.graph.evaluation.program import Program, Values
from ppmle.graph.rewrites.library import with_pymc_rewrites
from ppmle.likelihood.function import finite_outputs, reverse
from ppmle.likelihood.marginal.elimination import Elimination
from ppmle.likelihood.marginal.joint_term import Accumulator, Indirect, RowWeights, Split, flattened
from ppmle.model.terms import Term

_SHARED_FROM = 4  # With more colours than this, it pays to do the work that they share once.


class ProductGraphs:
    """The derivative programs of a term, each built at its first use."""

    def __init__(self, term: Term, split: Split) -> None:
        self.shape = term.shape
        self.logp = with_pymc_rewrites(term.logp).astype("float64")
        inner = list(split.inner.inputs)
        self._all, self._inner = [*split.outer.inputs, *inner], slice(-len(inner), None)
        self.weights = self.logp.type()
        self._first, self._second = ([s.type() for s in inner] for _ in range(2))
        self.point = [*self._all, self.weights]

    @cached_property
    def _gradients(self) -> list[Variable]:
        return reverse([self.logp], self._all, [self.weights])

    @cached_property
    def _products(self) -> list[Variable]:
        return reverse(self._gradients[self._inner], self._all, self._first)

    @cached_property
    def value(self) -> Program:
        return Program(self._all, [self.logp])

    @cached_property
    def inner_gradients(self) -> Program:
        return Program(self.point, [self.logp, *self._gradients[self._inner]])

    @cached_property
    def gradients(self) -> Program:
        return Program(self.point, self._gradients)

    @cached_property
    def inner_products(self) -> Program:
        return Program([*self.point, *self._first], self._products[self._inner])

    @cached_property
    def products(self) -> Program:
        return Program([*self.point, *self._first], self._products)

    @cached_property
    def third_derivatives(self) -> Program:
        outputs = reverse(self._products[self._inner], self._all, self._second)
        return Program([*self.point, *self._first, *self._second], outputs)


class JointProductTerm:
    def __init__(
        self, graphs: ProductGraphs, split: Split, values: Values, weights: Vector | None
    ) -> None:
        self.graphs, self.split, self.weights = graphs, split, weights
        flat = pt.broadcast_to(graphs.logp, graphs.shape)
        structure = Sparsity([flat], split.inner.inputs, list(split.outer.inputs), values)
        self.dependence, self.hessian_pattern = structure.patterns[0], structure.curvature()
        self._programs: dict[Program, Program] = {}

    def prepare(self, plan: Elimination) -> None:
        self.colours = [
            (columns, rows, plan.slots(rows, others), np.where(rows == others, 0.5, 1.0))
            for columns, rows, others in _colour_groups(self.hessian_pattern)
        ]

    def bound(self, program: Program) -> Program:
        """One of the graphs' programs, on this term's data."""
        if program not in self._programs:
            self._programs[program] = program.bind(self.split.space.data).using(self.split.backend)
        return self._programs[program]

    def at(self, x: Vector) -> "_ProductConditional":
        return _ProductConditional(self, x)


class _ProductConditional:
    def __init__(self, term: JointProductTerm, x: Vector) -> None:
        self.term, self.outer = term, term.split.outer_arguments(x)
        shape = term.graphs.shape
        self._counts = np.ones(shape) if term.weights is None else term.weights.reshape(shape)
        self._last: tuple[Vector, Vector, Vector] | None = None

    def rows(self, u: Array) -> Array:
        if u.ndim > 1:
            return np.array(list(map(self.rows, u)))
        term = self.term
        [logp] = term.bound(term.graphs.value)(*self.outer, *term.split.inner.arguments(u))
        return times_weights(np.ravel(logp), term.weights)

    def expand(self, u: Vector, gradient: Vector, information: Vector) -> float:
        term = self.term
        if not term.dependence.nnz:
            return float(self.rows(u).sum())
        logp, *inner = finite_outputs(term.bound(term.graphs.inner_gradients), *self.point(u))
        gradient += flattened(inner)
        if term.colours:
            times = self._product_at(term.graphs.inner_products, u)
            for columns, rows, slots, _ in term.colours:
                information[slots] -= times(replaced(np.zeros(u.size), columns, 1.0))[rows]
        return float(times_weights(np.ravel(logp), term.weights).sum())

    def log_det_gradient(self, u: Vector, matrix: Vector) -> Vector:
        return self.trace_gradient(u, matrix)[-u.size :]

    def trace_gradient(self, u: Vector, matrix: Vector) -> Vector:
        """The gradient of ½ tr(matrix ∇²f) in the outer coordinates, and then in ``u``."""
        if not (self._last and self._last[0] is u and self._last[1] is matrix):
            total, zeros = np.zeros(self.term.split.space.size), np.zeros(u.size)
            if self.term.colours:
                times = self._product_at(self.term.graphs.third_derivatives, u)
                for columns, rows, slots, shares in self.term.colours:
                    entries = replaced(zeros, rows, shares * matrix[slots])
                    total += times(replaced(zeros, columns, 1.0), entries)
            self._last = u, matrix, total
        return self._last[2]

    def point(self, u: Vector, weights: RowWeights = 1.0) -> list[Array]:
        shares = np.reshape(weights, self._counts.shape) if np.ndim(weights) else weights
        return [*self.outer, *self.term.split.inner.arguments(u), self._counts * shares]

    def accumulator(self) -> "_ProductAccumulator":
        return _ProductAccumulator(self)

    def _product_at(self, unbound: Program, u: Vector) -> Callable[..., Vector]:
        """A program at this point, as a function of the vectors that it multiplies."""
        term, point, program = self.term, self.point(u), self.term.bound(unbound)
        is_shared = len(term.colours) >= _SHARED_FROM
        shared = is_shared and program.bind(dict(zip(term.graphs.point, point, strict=True)))

        def times(*vectors: Vector) -> Vector:
            given = [piece for v in vectors for piece in term.split.inner.arguments(v)]
            if shared and np.isfinite((product := flattened(shared(*given))).sum()):
                return product
            return flattened(finite_outputs(program, *point, *given))

        return times


class _ProductAccumulator(Accumulator):
    def __init__(self, conditional: _ProductConditional) -> None:
        self._conditional = conditional
        self._outer = np.zeros(conditional.term.split.outer_positions.size)

    def add(self, u: Vector, weights: RowWeights, indirect: Indirect | None = None) -> Vector:
        at, term = self._conditional, self._conditional.term
        total = np.zeros(term.split.space.size)
        if indirect:
            total = at.trace_gradient(u, indirect.matrix)
        if np.any(weights):
            gradients = finite_outputs(term.bound(term.graphs.gradients), *at.point(u, weights))
            total = total + flattened(gradients)
        if indirect and term.dependence.nnz:
            given = [*at.point(u), *term.split.inner.arguments(indirect.direction)]
            total = total + flattened(finite_outputs(term.bound(term.graphs.products), *given))
        self._outer += total[: -u.size]
        return total[-u.size :]

    def finish(self) -> Vector:
        return self._outer


def _colour_groups(pattern: Sparse) -> Iterator[tuple[Indices, Indices, Indices]]:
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
