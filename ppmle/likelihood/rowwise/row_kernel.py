"""A region bound to data: sums of ``Jᵀ diag(w) J`` over blocks of rows that stay in cache."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from math import prod
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse, Vector
from ppmle.graph.evaluation.program import Program, Values
from ppmle.likelihood.function import finite_outputs
from ppmle.likelihood.rowwise.affine import Affine, scale_rows
from ppmle.likelihood.rowwise.blocks import cut, fold
from ppmle.likelihood.rowwise.gram import Design, Gram, block_gram, projected_gram
from ppmle.likelihood.rowwise.regions import Region

BLOCK_ROWS = 32_768
# Up to this many numbers, copying a predictor's columns side by side costs less than it saves.
_MERGED_UP_TO = 2**20


class _Sums(NamedTuple):
    """What some rows add to the value, the slopes in features and sources, and the Hessian."""

    total: float
    by_feature: Vector
    by_source: Vector
    gram: Gram | None

    def plus(self, other: "_Sums") -> "_Sums":
        return _Sums(
            self.total + other.total,
            self.by_feature + other.by_feature,
            self.by_source + other.by_source,
            self.gram and other.gram and self.gram.plus(other.gram),
        )


class RowKernel:
    """The rows of one region, as a function of the source vector ``s``.

    The dense pieces of all predictors act on *features*, ``mixing @ s``.
    """

    def __init__(
        self, region: Region, predictors: Sequence[Affine], data: Values, shape: tuple
    ) -> None:
        self.region, self.shape = region, shape
        self.n_rows = prod(shape)
        self._kept: Indices | None = None
        self.width = predictors[0].width
        self.predictors = [_compact(affine.broadcast(shape)) for affine in predictors]
        mixings = [mixing for affine in self.predictors for _, mixing in affine.pieces]
        self.mixing = sparse.vstack([sparse.csr_array((0, self.width)), *mixings], format="csr")
        ends = iter(accumulate((mixing.shape[0] for mixing in mixings), initial=0))
        start = next(ends)
        self.designs = []
        for affine, given in zip(self.predictors, predictors, strict=True):
            dense = [(piece, slice(start, start := next(ends))) for piece, _ in affine.pieces]
            is_scalar = given.size == 1 and self.n_rows > 1
            self.designs.append(Design(dense, affine.gathered, affine.offset, is_scalar))
        # SciPy's overhead would dominate a small problem.
        small = prod(self.mixing.shape) <= 10_000
        self._mixing = self.mixing.toarray() if small else self.mixing
        self._data = {symbol: self.flat(data[v]) for v, symbol in region.data.items()}
        self._programs: dict[Program, Any] = {}

    def flat(self, array: Array) -> Array:
        """An array that broadcasts over the rows, as a vector, or a scalar if it is uniform."""
        array = np.asarray(array)
        if array.size == 1 or (array.size and not any(array.strides)):
            return array.flat[0]
        whole = np.broadcast_to(array, self.shape).reshape(-1)
        return whole if self._kept is None else whole[self._kept]

    def keeping(self, rows: Indices) -> "RowKernel":
        """The stage of these rows alone."""
        stage = copy.copy(self)
        stage.n_rows, stage._kept = rows.size, rows if self._kept is None else self._kept[rows]
        stage.designs = [design.keeping(rows) for design in self.designs]
        stage._data = {symbol: x[rows] if x.ndim else x for symbol, x in self._data.items()}
        stage._programs = {}
        vars(stage).pop("_finite_designs", None)
        return stage

    def run(
        self, program: Program, s: Vector, signals: Sequence[Array], *, derivative: bool = True
    ) -> Iterator[tuple[slice, list[Array], list[Array]]]:
        """For each block: its rows, its inputs, and the outputs of a program of the region."""
        inputs, ready = self._inputs(s, signals), self._ready(program, s, signals, derivative)
        for rows in self._blocks:
            given = inputs(rows)
            yield rows, given, ready(given, rows)

    def outputs(
        self, program: Program, s: Vector, signals: Sequence[Array], *, derivative: bool = True
    ) -> Matrix:
        """A program's outputs for all rows, one output to a line."""
        result = None
        for rows, _, outputs in self.run(program, s, signals, derivative=derivative):
            if result is None:
                result = np.empty((len(outputs), self.n_rows))
            for line, output in zip(result, outputs, strict=True):
                line[rows] = output
        return np.empty((1, 0)) if result is None else result

    def values(self, s: Vector, signals: Sequence[Array]) -> Vector:
        return self.outputs(self.region.value_program, s, signals, derivative=False)[0]

    def total(self, s: Vector, signals: Sequence[Array], weights: Vector | None) -> float:
        inputs = self._inputs(s, signals)
        value = self._ready(self.region.value_program, s, signals, derivative=False)
        return fold(lambda r: _summed(value(inputs(r), r)[0], weights, r), add, self._blocks)

    @cached_property
    def matrices(self) -> list[Sparse]:
        matrices = [affine.matrix().copy() for affine in self.predictors]
        for matrix in matrices:
            matrix.data[~np.isfinite(matrix.data)] = 0
        return matrices

    @cached_property
    def _finite_designs(self) -> list[Design]:
        """A row whose predictor is not finite has a slope of zero, or else no finite density."""
        return [design.finite() for design in self.designs]

    def jacobian(self, s: Vector, signals: Sequence[Array]) -> Sparse:
        slopes = self.outputs(self.region.slope_program, s, signals)
        parts = [scale_rows(m, slope) for m, slope in zip(self.matrices, slopes, strict=True)]
        return sum(parts[1:], parts[0])

    def pushforward(self, s: Vector, signals: Sequence[Array], directions: Matrix) -> Matrix:
        """Each row's derivative along each column of ``directions``."""
        result = np.zeros((self.n_rows, directions.shape[1]))
        for rows, _, slopes in self.run(self.region.slope_program, s, signals):
            for image, slope in zip(self._images(directions, rows), slopes, strict=True):
                result[rows] += image * _weighted(slope, None, rows)[:, None]
        return result

    def accumulate(
        self,
        program: Program,
        s: Vector,
        signals: Sequence[Array],
        weights: Vector | None,
        basis: Matrix | None = None,
    ) -> tuple[float, Vector, Matrix | Sparse | None]:
        """The weighted sum of the rows, its gradient in ``s``, and its Hessian in ``s`` or basis.

        ``program`` gives the slopes, and the second derivatives too if a Hessian is wanted.
        Without those, the sum itself is left at zero.
        """
        count, inputs = len(self.designs), self._inputs(s, signals)
        derivatives = self._ready(program, s, signals, derivative=True)
        value = None
        if program is not self.region.slope_program:
            value = self._ready(self.region.value_program, s, signals, derivative=False)

        def block(rows: slice) -> _Sums:
            given = inputs(rows)
            outputs = derivatives(given, rows)
            by_row = [_weighted(x, weights, rows) for x in outputs[:count]]
            slopes = self._pulled(designs := self.designs, by_row, rows)
            if not np.isfinite(slopes[0].sum() + slopes[1].sum()):
                slopes = self._pulled(designs := self._finite_designs, by_row, rows)
            if value is None:
                return _Sums(0.0, *slopes, None)
            bends = {
                pair: _weighted(bend, weights, rows)
                for pair, bend in zip(self.region.pairs, outputs[count:], strict=True)
                if np.ndim(bend) or bend != 0
            }
            if basis is None:
                gram = block_gram(designs, bends, rows, self.mixing.shape)
            else:
                gram = projected_gram(self._images(basis, rows, designs), bends)
            return _Sums(_summed(value(given, rows)[0], weights, rows), *slopes, gram)

        total, by_feature, by_source, gram = fold(block, _Sums.plus, self._blocks)
        gradient = by_source + by_feature @ self._mixing
        if gram is None:
            return total, gradient, None
        hessian = gram.hessian(self._mixing) if basis is None else gram.dense + gram.dense.T
        return total, gradient, hessian

    def _pulled(
        self, designs: list[Design], slopes: list[Vector], rows: slice
    ) -> tuple[Vector, Vector]:
        by_feature, by_source = np.zeros(self.mixing.shape[0]), np.zeros(self.width)
        for design, slope in zip(designs, slopes, strict=True):
            for dense, where in design.dense:
                by_feature[where] = slope @ dense[rows]
            if design.gathered is not None:
                by_source += slope @ design.gathered_in(rows)
        return by_feature, by_source

    def _images(
        self, directions: Matrix, rows: slice, designs: list[Design] | None = None
    ) -> list[Matrix]:
        features = self._mixing @ directions
        return [
            design.image(features, directions, rows) for design in designs or self._finite_designs
        ]

    @property
    def _blocks(self) -> list[slice]:
        # Each block has its own sums over the sources, which must stay small beside its rows.
        is_wide = self.width > 1000
        size = max(BLOCK_ROWS, 16 * self.width) if is_wide else BLOCK_ROWS
        return cut(self.n_rows, size) or [slice(0, 0)]

    def _inputs(self, s: Vector, signals: Sequence[Array]) -> Callable[[slice], list[Array]]:
        features = self._mixing @ s

        def inputs(rows: slice) -> list[Array]:
            predictors = [design.predict(features, s, rows) for design in self.designs]
            return predictors + [signal[rows] if signal.ndim else signal for signal in signals]

        return inputs

    def _ready(
        self, program: Program, s: Vector, signals: Sequence[Array], derivative: bool
    ) -> Callable[[list[Array], slice], list[Array]]:
        """The program as a function of a block's inputs and rows."""
        bound = self._bound(program)
        if self.n_rows > BLOCK_ROWS // 2 and isinstance(bound, Program):
            bound = bound.given_scalars(self._inputs(s, signals)(slice(0, 0)))
        if derivative:
            return lambda inputs, rows: finite_outputs(bound, *inputs, rows=rows)
        return lambda inputs, rows: bound(*inputs, rows=rows)

    def _bound(self, program: Program) -> Program:
        if program not in self._programs:
            self._programs[program] = program.bind(self._data)
        return self._programs[program]


def _compact(affine: Affine) -> Affine:
    """The same array in the pieces that are quickest to multiply."""
    pieces, gathered = list(affine.pieces), affine.gathered
    if gathered is not None:
        used = np.flatnonzero(np.bincount(gathered.indices, minlength=affine.width))
        cells = affine.size * used.size
        if cells <= 4 * gathered.nnz or (used.size <= 32 and cells <= _MERGED_UP_TO):
            picking = sparse.eye_array(affine.width, format="csr")[used]
            pieces, gathered = [*pieces, (gathered[:, used].toarray(), picking)], None
    small = affine.size * sum(dense.shape[1] for dense, _ in pieces) <= _MERGED_UP_TO
    narrow = [piece for piece in pieces if small or piece[0].shape[1] == 1]
    if narrow:
        columns = np.concatenate([dense.T for dense, _ in narrow]).T
        merged = (columns, sparse.vstack([mixing for _, mixing in narrow], format="csr"))
        pieces = [merged, *(piece for piece in pieces if not small and piece[0].shape[1] > 1)]
    return Affine(affine.shape, affine.width, tuple(pieces), gathered, affine.offset)


def _weighted(values: Array, weights: Vector | None, rows: slice) -> Vector:
    if weights is None:
        return values if np.ndim(values) else np.full(rows.stop - rows.start, values, dtype=float)
    product = values * weights[rows]
    # A row of weight zero is absent, even if it is impossible.
    return product if np.isfinite(product.sum()) else np.where(weights[rows] == 0, 0.0, product)


def _summed(values: Array, weights: Vector | None, rows: slice) -> float:
    return float(_weighted(values, weights, rows).sum())
