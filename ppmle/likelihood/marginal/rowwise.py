"""A term whose rows are one function of affine predictors: its Hessian is Σ Aᵀ diag(w) A.

The latents are coloured so that no row holds two of a colour. A *strand* is what one colour adds
to one predictor: a coefficient and a latent in each row.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Vector
from ppmle.graph.analysis.size_limits import require_entries
from ppmle.graph.analysis.sparsity import Sparsity, colouring, linked
from ppmle.graph.evaluation.program import Program, Values, evaluate
from ppmle.likelihood.function import finite_outputs
from ppmle.likelihood.marginal.elimination import Elimination
from ppmle.likelihood.marginal.parts import Split, counted
from ppmle.likelihood.marginal.predictors import RowGraphs

# From this many colours of a single latent each, their products go to BLAS.
_DENSE_FROM = 5


class RowPart:
    def __init__(
        self, graphs: RowGraphs, split: Split, values: Values, weights: Vector | None
    ) -> None:
        self.graphs, self.split, self.weights = graphs, split, weights
        patterns = Sparsity(
            graphs.flat_predictors, split.columns, list(split.outer), values
        ).patterns
        self.dependence = sparse.csr_array(sum(patterns[1:], patterns[0]))
        self.curvature = linked(self.dependence, self.dependence)
        self.colours = colouring(self.dependence)
        sizes = np.bincount(self.colours[self.colours >= 0])
        is_dense = (sizes == 1) & ((sizes == 1).sum() >= _DENSE_FROM)
        strands = [
            (bool(is_dense[colour]), j, int(colour))
            for j, pattern in enumerate(patterns)
            for colour in np.flatnonzero(np.bincount(self.colours[pattern.indices]))
        ]
        strands.sort()
        self.owner, self.colour = ([strand[k] for strand in strands] for k in (1, 2))
        self.n_sparse = sum(not dense for dense, _, _ in strands)
        require_entries(graphs.n_rows * len(strands) * (self.n_sparse / 2 + 1))
        self.latents = self._latents(is_dense)
        flat_data = evaluate([graphs.flat(variable) for variable in graphs.data], values)
        zeros = {symbol: np.zeros(symbol.type.shape) for symbol in graphs.inner}
        row_data = dict(zip(graphs.data.values(), flat_data, strict=True))
        self._known = {**split.space.data, **zeros, **row_data}
        # Past the sources, the parameters' own symbols only lend their shapes.
        self._outer_shapes = {symbol: values[symbol] for symbol in split.outer}
        self._programs: dict[tuple[str, tuple[bool, ...]], Program] = {}

    def _latents(self, is_dense: Array) -> list[Indices]:
        """For each strand, its latent in each row, or -1, or the one latent of a dense strand."""
        rows, columns = self.dependence.nonzero()
        table = {}
        for colour in set(self.colour):
            if is_dense[colour]:
                table[colour] = np.flatnonzero(self.colours == colour)
            else:
                own = self.colours[columns] == colour
                table[colour] = np.full(self.graphs.n_rows, -1)
                table[colour][rows[own]] = columns[own]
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
        owners = np.array(self.owner[count:])
        self.dense_runs = [
            (j, slice(*np.searchsorted(owners, [j, j + 1]))) for j in np.unique(owners)
        ]

    def seeds(self, colour: int) -> list[Array]:
        return self.split.inner_arguments((self.colours == colour).astype(float))

    @cached_property
    def strands_of(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for strand, colour in enumerate(self.colour):
            found.setdefault(colour, []).append(strand)
        return found

    def program(self, kind: str, absent: tuple[bool, ...] = ()) -> Program:
        """A program on this part's data, less the work for multipliers that are absent."""
        if (kind, absent) not in self._programs:
            known = dict(self._known)
            if not kind.startswith("sources"):
                known |= self._outer_shapes
            if absent:
                pairs = zip(self.graphs.multipliers, absent, strict=True)
                known |= {symbol: np.float64(0) for symbol, is_absent in pairs if is_absent}
            bound = getattr(self.graphs, kind).bind(known)
            self._programs[kind, absent] = bound.using(self.split.backend)
        return self._programs[kind, absent]

    def at(self, x: Vector) -> "_Local":
        return _Local(self, x)


class _Local:
    def __init__(self, part: RowPart, x: Vector) -> None:
        self.part, self.outer = part, part.split.outer_arguments(x)
        self.sources = part.program("sources")(*self.outer)
        count = part.graphs.n_handed
        self.handed, self._others = self.sources[:count], self.sources[count:]
        self._offsets = part.program("offsets")(*self.handed)
        self.strands = np.empty((len(part.owner), part.graphs.n_rows))
        for colour, strands in part.strands_of.items():
            tangents = part.program("tangents")(*self.handed, *part.seeds(colour))
            for strand in strands:
                self.strands[strand] = tangents[part.owner[strand]]
        self._expanded: tuple[Vector, list[Array], list[Array]] | None = None
        self._spread: tuple[Vector, Array, list[Vector]] | None = None

    def images(self, u: Vector) -> list[Array]:
        """What ``u`` adds to each predictor."""
        part, padded = self.part, np.append(u, 0.0)
        images: list = [None] * len(self._offsets)
        pieces = [
            (part.owner[a], self.strands[a] * padded[part.latents[a]]) for a in range(part.n_sparse)
        ]
        dense = self.strands[part.n_sparse :]
        pieces += [(j, u[part.dense[run]] @ dense[run]) for j, run in part.dense_runs]
        for j, piece in pieces:
            images[j] = piece if images[j] is None else np.add(images[j], piece, out=piece)
        return [np.zeros(dense.shape[1]) if image is None else image for image in images]

    def inputs(self, u: Vector) -> list[Array]:
        if self._expanded and self._expanded[0] is u:
            return self._expanded[1]
        pairs = zip(self.images(u), self._offsets, strict=True)
        return [*(np.add(image, offset, out=image) for image, offset in pairs), *self._others]

    def derivatives(self, u: Vector) -> list[Array]:
        """Each row's value, slopes and second derivatives, times its frequency."""
        if not (self._expanded and self._expanded[0] is u):
            inputs = self.inputs(u)
            outputs = finite_outputs(self.part.program("derivatives"), *inputs)
            if np.isnan(np.sum(outputs[-1])):
                # A row that has become certain is level, even where its link overflows.
                outputs = [np.where(np.isnan(d) & (outputs[0] == 0), 0.0, d) for d in outputs]
            self._expanded = u, inputs, [counted(output, self.part.weights) for output in outputs]
        return self._expanded[2]

    def bend(self, u: Vector, j: int, k: int) -> Array:
        first = 1 + len(self._offsets)
        return self.derivatives(u)[first + self.part.graphs.pairs.index((max(j, k), min(j, k)))]

    def gathered(self, slopes: list[Array], size: int) -> Vector:
        """The gradient in ``u``, from that in each predictor."""
        part, total = self.part, np.zeros(size + 1)
        for a in range(part.n_sparse):
            np.add.at(total, part.latents[a], self.strands[a] * slopes[part.owner[a]])
        dense = self.strands[part.n_sparse :]
        for j, run in part.dense_runs:
            total[part.dense[run]] += dense[run] @ np.broadcast_to(slopes[j], dense.shape[1])
        return total[:-1]

    def rows(self, u: Vector) -> Vector:
        [rows] = self.part.program("value")(*self.inputs(u))
        return np.broadcast_to(counted(rows, self.part.weights), self.part.graphs.n_rows)

    def expand(self, u: Vector, gradient: Vector, information: Vector) -> float:
        part, strands = self.part, self.strands
        rows, *slopes = self.derivatives(u)
        gradient += self.gathered(slopes, u.size)
        for a, b, slots in part.pairs:
            entries = strands[a] * strands[b]
            entries *= self.bend(u, part.owner[a], part.owner[b])
            if a != b and part.colour[a] == part.colour[b]:
                entries *= 2
            np.subtract.at(information, slots, entries)
        dense = strands[part.n_sparse :]
        for j, left in part.dense_runs:
            for k, right in part.dense_runs:
                block = (dense[left] * self.bend(u, j, k)) @ dense[right].T
                lower = part.dense[left, None] >= part.dense[right]
                np.subtract.at(information, part.dense_slots[left, right][lower], block[lower])
        return float(np.broadcast_to(rows, part.graphs.n_rows).sum())

    def spread(self, matrix: Vector) -> tuple[Array, list[Vector]]:
        """A M at each strand's latent, and the multipliers that diag(A M Aᵀ) gives the bends."""
        if not (self._spread and self._spread[0] is matrix):
            part, strands = self.part, self.strands
            products = np.zeros((len(self._offsets), *strands.shape))
            for a, b, slots in part.pairs:
                entries = matrix[slots]
                products[part.owner[b], a] += entries * strands[b]
                if a != b:
                    products[part.owner[a], b] += entries * strands[a]
            block, dense = matrix[part.dense_slots], strands[part.n_sparse :]
            for j, run in part.dense_runs:
                products[j, part.n_sparse :] += block[:, run] @ dense[run]
            owners = np.array(part.owner)
            halves = []
            for j, k in part.graphs.pairs:
                own = slice(None) if len(products) == 1 else owners == j
                total = np.einsum("an,an->n", strands[own], products[k, own])
                halves.append(total / 2 if j == k else total)
            self._spread = matrix, products, halves
        return self._spread[1:]

    def adjoints(self, kind: str, u: Vector, multipliers: list) -> list[Array]:
        absent = tuple(m is None for m in multipliers)
        given = [counted(m, self.part.weights) for m in multipliers if m is not None]
        return finite_outputs(self.part.program(kind, absent), *self.inputs(u), *given)

    def tilt(self, u: Vector, matrix: Vector) -> Vector:
        multipliers = [*[None] * (1 + len(self._offsets)), *self.spread(matrix)[1]]
        return self.gathered(self.adjoints("inner_adjoints", u, multipliers), u.size)

    def tape(self) -> "_Tape":
        return _Tape(self)


class _Tape:
    def __init__(self, local: _Local) -> None:
        self._local = local
        self._strands: Matrix = np.zeros(local.strands.shape)
        self._rows: list[Array] = []

    def add(
        self,
        u: Vector,
        weights: Vector | float,
        direction: Vector | None = None,
        matrix: Vector | None = None,
    ) -> Vector:
        local, part = self._local, self._local.part
        count = len(part.graphs.predictors)
        along = [None] * count if direction is None else local.images(direction)
        halves = [None] * len(part.graphs.pairs) if matrix is None else local.spread(matrix)[1]
        first = np.asarray(weights) if np.any(weights) else None
        adjoints = local.adjoints("adjoints", u, [first, *along, *halves])
        pairs = zip(self._rows, adjoints, strict=False)
        self._rows = [a + b for a, b in pairs] if self._rows else adjoints
        padded = np.append(u, 0.0)
        moved = None if direction is None else np.append(direction, 0.0)
        for a, (j, latents) in enumerate(zip(part.owner, part.latents, strict=True)):
            self._strands[a] += adjoints[j] * padded[latents]
            if moved is not None:
                self._strands[a] += local.derivatives(u)[1 + j] * moved[latents]
            for k in range(count) if matrix is not None else ():
                self._strands[a] += local.bend(u, j, k) * local.spread(matrix)[0][k, a]  # type: ignore[arg-type]
        return local.gathered(adjoints, u.size)

    def finish(self, gradient: Vector) -> None:
        local, part, graphs = self._local, self._local.part, self._local.part.graphs
        count, n_rows = len(graphs.predictors), graphs.n_rows
        rows = [np.broadcast_to(adjoint, n_rows) for adjoint in self._rows]
        handed = finite_outputs(part.program("offsets_back"), *local.handed, *rows[:count])
        for colour, strands in part.strands_of.items() if handed else ():
            cotangents = [np.broadcast_to(0.0, n_rows)] * count
            for strand in strands:
                cotangents[part.owner[strand]] = self._strands[strand]
            arguments = [*local.handed, *part.seeds(colour), *cotangents]
            more = finite_outputs(part.program("tangents_back"), *arguments)
            handed = [a + b for a, b in zip(handed, more, strict=True)]
        real = [v for v, is_real in zip(local.sources, graphs.is_real, strict=True) if is_real]
        others = zip(real[len(handed) :], rows[count:], strict=True)
        cotangents = [*handed, *(row if np.ndim(value) else row.sum() for value, row in others)]
        parts = finite_outputs(part.program("sources_back"), *local.outer, *cotangents)
        part.split.add_outer(gradient, parts)
