"""A term whose rows are one function of affine predictors Aⱼu + cⱼ.

Its Hessian in the latents is Σ Aⱼᵀ diag(wⱼₖ) Aₖ, with wⱼₖ the rows' second derivatives. Each A is
kept compressed: the latents are coloured so that no row holds two of a colour, and then one
*column* for each colour holds, in each row, the coefficient of whichever latent is there.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, compress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Vector, sums_by_label, times_weights
from ppmle.graph.analysis.nodes import is_real
from ppmle.graph.analysis.sparsity import Sparsity, colouring, linked, require_entries
from ppmle.graph.evaluation.program import Program, Values, evaluate
from ppmle.likelihood.function import STACKED_CELLS, finite_outputs
from ppmle.likelihood.marginal.elimination import Elimination
from ppmle.likelihood.marginal.joint_term import Indirect, RowWeights, Split, flattened
from ppmle.likelihood.marginal.row_graphs import RowGraphs
from ppmle.likelihood.rowwise.regions import Order

_DENSE_FROM = 5  # From this many colours of a single latent each, their products go to BLAS.


class _Pass(NamedTuple):
    """One run of a term's linear parts, for one colour or for a stack of them."""

    seeds: list[Array]
    # The columns that it gives, each with its predictor and its place in the stack.
    columns: list[tuple[int, int, tuple[int, ...]]]
    shape: tuple[int, ...]

    @property
    def is_stacked(self) -> bool:
        return len(self.shape) > 1


class JointRowTerm:
    def __init__(
        self, graphs: RowGraphs, split: Split, values: Values, weights: Vector | None
    ) -> None:
        self.graphs, self.split, self.weights = graphs, split, weights
        self.region, outer = graphs.region, list(split.outer.inputs)
        patterns = Sparsity(graphs.flat_predictors, split.inner.inputs, outer, values).patterns
        self.dependence = sparse.csr_array(sum(patterns[1:], patterns[0]))
        self.hessian_pattern = linked(self.dependence, self.dependence)
        self.colours = colouring(self.dependence)
        sizes = np.bincount(self.colours[self.colours >= 0])
        is_dense = (sizes == 1) & ((sizes == 1).sum() >= _DENSE_FROM)
        columns = sorted(
            (bool(is_dense[colour]), j, int(colour))
            for j, pattern in enumerate(patterns)
            for colour in np.flatnonzero(np.bincount(self.colours[pattern.indices]))
        )
        self.predictor_of, self.colour = ([column[k] for column in columns] for k in (1, 2))
        self.columns_of: dict[int, list[int]] = {}
        for column, colour in enumerate(self.colour):
            self.columns_of.setdefault(colour, []).append(column)
        self.n_sparse = sum(not dense for dense, _, _ in columns)
        require_entries(graphs.n_rows * len(columns) * (self.n_sparse / 2 + 1))
        self.latents = self._latents(is_dense)
        flat_data = evaluate([graphs.flat(variable) for variable in self.region.data], values)
        zeros = {symbol: np.zeros(symbol.type.shape) for symbol in graphs.inner}
        row_data = dict(zip(self.region.data.values(), flat_data, strict=True))
        self._known = {**split.space.data, **zeros, **row_data}
        self._outer_shapes = {symbol: values[symbol] for symbol in outer}
        self._programs: dict[tuple[Program, tuple[bool, ...]], Program] = {}

    def _latents(self, is_dense: Array) -> list[Indices]:
        """For each column, its latent in each row, or -1, or the one latent of a dense column."""
        rows, latents = self.dependence.nonzero()
        table = {}
        for colour in set(self.colour):
            if is_dense[colour]:
                table[colour] = np.flatnonzero(self.colours == colour)
            else:
                own = self.colours[latents] == colour
                table[colour] = np.full(self.graphs.n_rows, -1)
                table[colour][rows[own]] = latents[own]
        return [table[colour] for colour in self.colour]

    def prepare(self, plan: Elimination) -> None:
        latents, count = self.latents, self.n_sparse
        self.pairs = [
            (a, b, plan.slots(*np.broadcast_arrays(latents[a], latents[b])))
            for a in range(len(latents))
            for b in range(min(a + 1, count))
        ]
        self.dense = np.array([own[0] for own in latents[count:]], dtype=np.intp)
        self.dense_slots = plan.slots(*np.meshgrid(self.dense, self.dense, indexing="ij"))
        predictor_of = np.array(self.predictor_of[count:])
        self.dense_runs = [
            (j, slice(*np.searchsorted(predictor_of, [j, j + 1]))) for j in np.unique(predictor_of)
        ]
        # Each sparse column, and each run of dense ones, with its predictor and its latents.
        self.column_runs: list[tuple[int | slice, int, Indices]] = [
            *((a, self.predictor_of[a], latents[a]) for a in range(count)),
            *(
                (slice(count + run.start, count + run.stop), j, self.dense[run, None])
                for j, run in self.dense_runs
            ),
        ]

    def seeds(self, colours: Array | int) -> list[Array]:
        """The latents that have a colour, for one colour or each of several."""
        return self.split.inner.arguments(np.equal.outer(colours, self.colours).astype(float))

    def passes(self, coefficients: Sequence[Array]) -> Iterator[_Pass]:
        """Many colours of few rows, as a basis of smooth functions has, go through together."""
        graphs, size = self.graphs, 1
        if len(self.columns_of) >= _DENSE_FROM:
            sizes = (self.bound(graphs.tangents).largest_known, *map(np.size, coefficients))
            size = STACKED_CELLS // max(graphs.n_rows, self.colours.size, *sizes)
        is_stacked = size >= _DENSE_FROM
        for run in batched(self.columns_of, size if is_stacked else 1):
            colours = np.array(run if is_stacked else run[0])
            columns = [
                (column, self.predictor_of[column], place)
                for place in np.ndindex(colours.shape)
                for column in self.columns_of[int(colours[place])]
            ]
            yield _Pass(self.seeds(colours), columns, (*colours.shape, graphs.n_rows))

    def bound(self, program: Program, absent: tuple[bool, ...] = ()) -> Program:
        """One of the graphs' programs on the data, less the work for absent multipliers."""
        if (program, absent) not in self._programs:
            # Where the parameters' own symbols are no inputs, they only lend their shapes.
            known = {s: v for s, v in self._outer_shapes.items() if s not in program.inputs}
            if absent:
                pairs = zip(self.graphs.multipliers, absent, strict=True)
                known |= {symbol: np.float64(0) for symbol, is_absent in pairs if is_absent}
            bound = program.bind(self._known | known)
            self._programs[program, absent] = bound.using(self.split.backend)
        return self._programs[program, absent]

    def at(self, x: Vector) -> "_RowConditional":
        return _RowConditional(self, x)


class _RowConditional:
    def __init__(self, term: JointRowTerm, x: Vector) -> None:
        self.term, self.outer = term, term.split.outer_arguments(x)
        self.outer_values = term.bound(term.graphs.outer_values)(*self.outer)
        count = term.graphs.n_coefficients
        self.coefficients, self._passives = self.outer_values[:count], self.outer_values[count:]
        self._offsets = term.bound(term.graphs.offsets)(*self.coefficients)
        self.columns = np.empty((len(term.predictor_of), term.graphs.n_rows))
        for run in term.passes(self.coefficients):
            program = term.graphs.stacked_tangents if run.is_stacked else term.graphs.tangents
            tangents = term.bound(program)(*self.coefficients, *run.seeds)
            for column, j, place in run.columns:
                self.columns[column] = tangents[j][place]
        self._expanded: tuple[Vector, list[Array], list[Array]] | None = None
        self._leverages: tuple[Vector, Array, list[Vector]] | None = None
        self._traced: tuple[Vector, Vector, list[Array]] | None = None

    def linear_parts(self, u: Array) -> list[Array]:
        """What ``u``, or each of its lines, adds to each predictor."""
        term, padded = self.term, _padded(u)
        sums: list = [None] * len(self._offsets)
        pieces = [
            (term.predictor_of[a], self.columns[a] * padded.take(term.latents[a], axis=-1))
            for a in range(term.n_sparse)
        ]
        dense = self.columns[term.n_sparse :]
        pieces += [(j, u[..., term.dense[run]] @ dense[run]) for j, run in term.dense_runs]
        for j, piece in pieces:
            sums[j] = piece if sums[j] is None else np.add(sums[j], piece, out=piece)
        return [np.zeros(self.shape_of_rows(u)) if total is None else total for total in sums]

    def shape_of_rows(self, u: Array) -> tuple[int, ...]:
        return *u.shape[:-1], self.term.graphs.n_rows

    def inputs(self, u: Array) -> list[Array]:
        if self._expanded and self._expanded[0] is u:
            return self._expanded[1]
        pairs = zip(self.linear_parts(u), self._offsets, strict=True)
        return [*(np.add(linear, offset, out=linear) for linear, offset in pairs), *self._passives]

    def derivatives(self, u: Vector) -> list[Array]:
        """Each row's value, first and second derivatives, times its frequency."""
        if not (self._expanded and self._expanded[0] is u):
            inputs = self.inputs(u)
            outputs = finite_outputs(self.term.bound(self.term.graphs.derivatives), *inputs)
            if np.isnan(np.sum(outputs[-1])):
                # A row that has become certain is level, even where its link overflows.
                outputs = [np.where(np.isnan(d) & (outputs[0] == 0), 0.0, d) for d in outputs]
            outputs = [times_weights(output, self.term.weights) for output in outputs]
            self._expanded = u, inputs, outputs
        return self._expanded[2]

    def second_derivative(self, u: Vector, j: int, k: int) -> Array:
        return self.derivatives(u)[1 + len(self._offsets) + self.term.region.pair_index[j, k]]

    def pullback(self, slopes: list[Array], size: int) -> Vector:
        """The gradient in ``u``, from that in each predictor."""
        term, total = self.term, np.zeros(size + 1)
        for a in range(term.n_sparse):
            np.add.at(total, term.latents[a], self.columns[a] * slopes[term.predictor_of[a]])
        dense = self.columns[term.n_sparse :]
        for j, run in term.dense_runs:
            total[term.dense[run]] += dense[run] @ np.broadcast_to(slopes[j], dense.shape[1])
        return total[:-1]

    def rows(self, u: Array) -> Array:
        [rows] = self.term.bound(self.term.region.program(Order.VALUE))(*self.inputs(u))
        return np.broadcast_to(times_weights(rows, self.term.weights), self.shape_of_rows(u))

    def expand(self, u: Vector, gradient: Vector, information: Vector) -> float:
        term, columns = self.term, self.columns
        rows, *slopes = self.derivatives(u)
        gradient += self.pullback(slopes, u.size)
        for a, b, slots in term.pairs:
            entries = columns[a] * columns[b]
            entries *= self.second_derivative(u, term.predictor_of[a], term.predictor_of[b])
            if a != b and term.colour[a] == term.colour[b]:
                entries *= 2
            np.subtract.at(information, slots, entries)
        dense = columns[term.n_sparse :]
        for j, left in term.dense_runs:
            for k, right in term.dense_runs:
                block = (dense[left] * self.second_derivative(u, j, k)) @ dense[right].T
                lower = term.dense[left, None] >= term.dense[right]
                np.subtract.at(information, term.dense_slots[left, right][lower], block[lower])
        return float(np.broadcast_to(rows, term.graphs.n_rows).sum())

    def leverages(self, matrix: Vector) -> tuple[Array, list[Vector]]:
        """Aⱼ M at each column's latent; and diag(Aⱼ M Aₖᵀ) for each pair, halved where j = k.

        The latter multiply the rows' second derivatives in ½ tr(M ∇²f).
        """
        if not (self._leverages and self._leverages[0] is matrix):
            term, columns = self.term, self.columns
            products = np.zeros((len(self._offsets), *columns.shape))
            for a, b, slots in term.pairs:
                entries = matrix[slots]
                products[term.predictor_of[b], a] += entries * columns[b]
                if a != b:
                    products[term.predictor_of[a], b] += entries * columns[a]
            block, dense = matrix[term.dense_slots], columns[term.n_sparse :]
            for j, run in term.dense_runs:
                products[j, term.n_sparse :] += block[:, run] @ dense[run]
            predictor_of = np.array(term.predictor_of)
            multipliers = []
            for j, k in term.region.pairs:
                own = slice(None) if len(products) == 1 else predictor_of == j
                total = np.einsum("an,an->n", columns[own], products[k, own])
                multipliers.append(total / 2 if j == k else total)
            self._leverages = matrix, products, multipliers
        return self._leverages[1:]

    def adjoints(
        self, program: Program, u: Array, multipliers: Sequence[Array | None]
    ) -> list[Array]:
        absent = tuple(m is None for m in multipliers)
        given = [times_weights(m, self.term.weights) for m in multipliers if m is not None]
        return finite_outputs(self.term.bound(program, absent), *self.inputs(u), *given)

    def log_det_gradient(self, u: Vector, matrix: Vector) -> Vector:
        return self.pullback(self.trace_slopes(u, matrix), u.size)

    def trace_slopes(self, u: Vector, matrix: Vector) -> list[Array]:
        """The gradient of ½ tr(matrix ∇²f) in each predictor."""
        if not (self._traced and self._traced[0] is u and self._traced[1] is matrix):
            multipliers = [*[None] * (1 + len(self._offsets)), *self.leverages(matrix)[1]]
            self._traced = u, matrix, self.adjoints(self.term.graphs.inner_adjoints, u, multipliers)
        return self._traced[2]

    def known_adjoints(
        self, u: Vector, weights: RowWeights, moves: Sequence[Array], matrix: Vector
    ) -> list[Array]:
        """The ``adjoints`` of the predictors, from derivatives that are at hand."""
        totals = []
        for j, total in enumerate(self.trace_slopes(u, matrix)):
            total = total + times_weights(self.derivatives(u)[1 + j], weights)
            for k, move in enumerate(moves):
                total = total + move * self.second_derivative(u, j, k)
            totals.append(total)
        return totals

    def accumulator(self) -> "_RowAccumulator":
        return _RowAccumulator(self)


class _RowAccumulator:
    def __init__(self, conditional: _RowConditional) -> None:
        self._conditional = conditional
        # The gradient so far: in the compressed columns, and in the inputs of each row.
        self._by_column: Matrix = np.zeros(conditional.columns.shape)
        self._by_input: list[Array] = []

    def add(self, u: Vector, weights: RowWeights, indirect: Indirect | None = None) -> Vector:
        at, term = self._conditional, self._conditional.term
        count = len(term.region.predictors)
        multipliers: list[Array | None] = [None] * (count + len(term.region.pairs))
        if indirect:
            products, leverages = at.leverages(indirect.matrix)
            moves, moved = at.linear_parts(indirect.direction), np.append(indirect.direction, 0.0)
            multipliers = [*moves, *leverages]
        if indirect and not any(map(is_real, term.region.passives.values())):
            adjoints = at.known_adjoints(u, weights, moves, indirect.matrix)
        else:
            first = np.asarray(weights) if np.any(weights) else None
            adjoints = at.adjoints(term.graphs.adjoints, u, [first, *multipliers])
        self._record(adjoints)
        padded = _padded(u)
        for a, j, latents in term.column_runs:
            self._by_column[a] += adjoints[j] * padded[latents]
            if indirect:
                self._by_column[a] += at.derivatives(u)[1 + j] * moved[latents]
                for k in range(count):
                    self._by_column[a] += at.second_derivative(u, j, k) * products[k, a]
        return at.pullback(adjoints, u.size)

    def add_nodes(self, nodes: Matrix, weights: Matrix) -> Matrix:
        at, term = self._conditional, self._conditional.term
        absent = [None] * (len(term.region.predictors) + len(term.region.pairs))
        given = at.adjoints(term.graphs.adjoints, nodes, [weights, *absent])
        adjoints = [np.broadcast_to(adjoint, weights.shape) for adjoint in given]
        self._record([adjoint.sum(axis=0) for adjoint in adjoints])
        padded = _padded(nodes)
        # A row without a latent has -1, so the first of these sums is dropped.
        gradients = np.zeros(padded.shape)
        for a, (j, latents) in enumerate(zip(term.predictor_of, term.latents, strict=True)):
            self._by_column[a] += (adjoints[j] * padded.take(latents, axis=1)).sum(axis=0)
            if a < term.n_sparse:
                slopes = at.columns[a] * adjoints[j]
                gradients += sums_by_label(latents + 1, slopes, padded.shape[1])
            else:
                gradients[:, latents[0] + 1] += adjoints[j] @ at.columns[a]
        return gradients[:, 1:]

    def _record(self, adjoints: list[Array]) -> None:
        pairs = zip(self._by_input, adjoints, strict=False)
        self._by_input = [a + b for a, b in pairs] if self._by_input else adjoints

    def finish(self) -> Vector:
        at, term, graphs = self._conditional, self._conditional.term, self._conditional.term.graphs
        count, n_rows = len(term.region.predictors), graphs.n_rows
        rows = [np.broadcast_to(adjoint, n_rows) for adjoint in self._by_input]
        arguments = [*at.coefficients, *rows[:count]]
        coefficients = finite_outputs(term.bound(graphs.offsets_pullback), *arguments)
        for run in term.passes(at.coefficients) if coefficients else ():
            cotangents = list(np.zeros((count, *run.shape)))
            for column, j, place in run.columns:
                cotangents[j][place] = self._by_column[column]
            program = graphs.stacked_pullback if run.is_stacked else graphs.tangents_pullback
            more = finite_outputs(term.bound(program), *at.coefficients, *run.seeds, *cotangents)
            coefficients = [a + b for a, b in zip(coefficients, more, strict=True)]
        real = list(compress(at.outer_values, graphs.is_real))
        passives = zip(real[len(coefficients) :], rows[count:], strict=True)
        cotangents = [*coefficients, *(row if np.ndim(v) else row.sum() for v, row in passives)]
        return flattened(finite_outputs(term.bound(graphs.outer_pullback), *at.outer, *cotangents))


def _padded(u: Array) -> Array:
    """With a zero at the end, for the rows whose latent is -1."""
    return np.concatenate([u, np.zeros((*u.shape[:-1], 1))], axis=-1)
