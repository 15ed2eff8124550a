"""A region bound to data: sums of ``Jᵀ diag(w) J`` over blocks of rows that stay in cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import prod

import numpy as np
from scipy import sparse

from ppmle.arrays import Array, Matrix, Vector
from ppmle.likelihood.affine import Affine, Sparse, scale_rows
from ppmle.likelihood.function import finite_outputs
from ppmle.likelihood.regions import Region
from ppmle.model.graph.program import Program, Values

BLOCK_ROWS = 16_384
# Up to this many numbers, copying a predictor's columns side by side costs less than it saves.
_MERGED_UP_TO = 2**20


@dataclass(frozen=True)
class Design:
    """A predictor in each row: dense pieces times their features, plus a sparse part."""

    dense: list[tuple[Matrix, slice]]
    gathered: Sparse | None
    offset: Array | float
    is_scalar: bool

    def predict(self, features: Vector, sources: Vector, rows: slice) -> Array:
        if self.is_scalar:
            return features[self.dense[0][1].start] + self.offset
        parts = [dense[rows] @ features[where] for dense, where in self.dense]
        if self.gathered is not None:
            parts.append(self.gathered @ sources)
        if isinstance(self.offset, np.ndarray):
            parts.append(self.offset[rows])
        elif self.offset:
            parts.append(np.asarray(self.offset))
        return sum(parts[1:], parts[0])


class Stage:
    """The rows of one region, as a function of the source vector ``s``.

    The dense pieces of all predictors act on *features*, ``mixing @ s``.
    """

    def __init__(self, region: Region, predictors: Sequence[Affine], data: Values, shape: tuple):
        self.region, self.shape = region, shape
        self.n_rows = prod(shape)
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
        self._has_gathered = any(design.gathered is not None for design in self.designs)
        self._data = {symbol: self.flat(data[v]) for v, symbol in region.data.items()}
        self._programs: dict[Program, Program] = {}

    def flat(self, array: Array) -> Array:
        """An array that broadcasts over the rows, as a vector, or a scalar if it is uniform."""
        array = np.asarray(array)
        if array.size == 1 or (array.size and not any(array.strides)):
            return array.flat[0]
        return np.broadcast_to(array, self.shape).reshape(-1)

    def run(
        self, program: Program, s: Vector, signals: Sequence[Array], *, derivative: bool = True
    ) -> Iterator[tuple[slice, list[Array], list[Array]]]:
        """For each block: its rows, its inputs, and the outputs of a program of the region."""
        bound = self._bound(program)
        features = self._mixing @ s
        # Slicing a sparse matrix by rows would cost more than the cache saves.
        size = self.n_rows if self._has_gathered else BLOCK_ROWS
        for start in range(0, self.n_rows, max(size, 1)):
            rows = slice(start, min(start + size, self.n_rows))
            inputs = [design.predict(features, s, rows) for design in self.designs]
            inputs += [signal[rows] if signal.ndim else signal for signal in signals]
            if derivative:
                yield rows, inputs, finite_outputs(bound, *inputs, rows=rows)
            else:
                yield rows, inputs, bound(*inputs, rows=rows)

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
        blocks = self.run(self.region.value_program, s, signals, derivative=False)
        return sum(_summed(outputs[0], weights, rows) for rows, _, outputs in blocks)

    @cached_property
    def matrices(self) -> list[Sparse]:
        return [affine.matrix() for affine in self.predictors]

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
        """
        count, value = len(self.designs), self._bound(self.region.value_program)
        total, gradient = 0.0, np.zeros(self.width)
        by_feature = np.zeros(self.mixing.shape[0])
        gram = _Gram(self) if basis is None else _ProjectedGram(self, basis)
        wanted = False
        for rows, inputs, outputs in self.run(program, s, signals):
            total += _summed(value(*inputs, rows=rows)[0], weights, rows)
            for design, output in zip(self.designs, outputs, strict=False):
                slope = _weighted(output, weights, rows)
                for dense, where in design.dense:
                    by_feature[where] += slope @ dense[rows]
                if design.gathered is not None:
                    gradient += slope @ design.gathered
            if wanted := len(outputs) > count:
                bends = {
                    pair: _weighted(bend, weights, rows)
                    for pair, bend in zip(self.region.pairs, outputs[count:], strict=True)
                    if np.ndim(bend) or bend != 0
                }
                gram.add(bends, rows)
        return total, gradient + by_feature @ self._mixing, gram.result() if wanted else None

    def _images(self, directions: Matrix, rows: slice) -> list[Matrix]:
        features = self._mixing @ directions
        images = []
        for design in self.designs:
            parts = [dense[rows] @ features[where] for dense, where in design.dense]
            if design.gathered is not None:
                parts.append(design.gathered @ directions)
            images.append(sum(parts[1:], parts[0]))
        return images

    def _bound(self, program: Program) -> Program:
        if program not in self._programs:
            self._programs[program] = program.bind(self._data)
        return self._programs[program]


class _Gram:
    """Adds up one triangle of predictor pairs; the diagonal pairs count half."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._dense = np.zeros((stage.mixing.shape[0],) * 2)
        self._mixed: Matrix | None = None
        self._sparse: list[Sparse] = []

    def add(self, bends: dict[tuple[int, int], Vector], rows: slice) -> None:
        for (j, k), bend in bends.items():
            left, right = self._stage.designs[j], self._stage.designs[k]
            weight = bend / 2 if j == k else bend
            for dense, where in right.dense:
                scaled = dense[rows] * weight[:, None]
                for other, there in left.dense:
                    self._dense[there, where] += other[rows].T @ scaled
                self._add_mixed(left.gathered, scaled, where)
            if right.gathered is not None:
                for dense, where in left.dense:
                    self._add_mixed(right.gathered, dense * weight[:, None], where)
                if left.gathered is not None:
                    self._sparse.append(left.gathered.T @ scale_rows(right.gathered, weight))

    def _add_mixed(self, gathered: Sparse | None, scaled: Matrix, where: slice) -> None:
        if gathered is not None:
            if self._mixed is None:
                self._mixed = np.zeros((self._stage.width, len(self._dense)))
            self._mixed[:, where] += gathered.T @ scaled

    def result(self) -> Matrix | Sparse:
        mixing = self._stage._mixing
        if isinstance(mixing, np.ndarray) and self._stage.width <= 200:
            half = mixing.T @ self._dense @ mixing + sum(part.toarray() for part in self._sparse)
            half += 0 if self._mixed is None else self._mixed @ mixing
            return half + half.T
        mixing = self._stage.mixing
        half = sum(self._sparse, mixing.T @ sparse.csr_array(self._dense) @ mixing)
        if self._mixed is not None:
            half = half + sparse.csr_array(self._mixed) @ mixing
        return sparse.csr_array(half + half.T)


class _ProjectedGram:
    """The same sum, with every predictor projected on a basis before anything is squared."""

    def __init__(self, stage: Stage, basis: Matrix) -> None:
        self._stage, self._basis = stage, basis
        self._half = np.zeros((basis.shape[1],) * 2)

    def add(self, bends: dict[tuple[int, int], Vector], rows: slice) -> None:
        images = self._stage._images(self._basis, rows)
        for (j, k), bend in bends.items():
            self._half += images[j].T @ (images[k] * (bend / 2 if j == k else bend)[:, None])

    def result(self) -> Matrix:
        return self._half + self._half.T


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
