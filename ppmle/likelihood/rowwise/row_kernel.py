"""A region bound to data: sums of ``Jᵀ diag(w) J`` over blocks of rows that stay in cache."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise, starmap
from math import prod
from operator import add
from typing import NamedTuple

import numpy as np
from pytensor.graph import Variable
from scipy import sparse

from ppmle.arrays import Array, Indices, Matrix, Sparse, Vector, times_weights
from ppmle.graph.evaluation.kernels import as_float
from ppmle.graph.evaluation.program import Program, Values
from ppmle.likelihood.function import finite_outputs
from ppmle.likelihood.rowwise.affine import Affine, scale_rows
from ppmle.likelihood.rowwise.columns import Columns, Dense, weighted_sums
from ppmle.likelihood.rowwise.gram import DesignMatrix, Gram, block_gram, projected_gram
from ppmle.likelihood.rowwise.regions import Order, Region
from ppmle.threads import cut, fold, in_turn

BLOCK_ROWS = 32_768
# Up to this many numbers, copying a predictor's columns side by side costs less than it saves.
_MERGED_UP_TO = 2**20
# Up to this many numbers a matrix is kept dense, since SciPy's overhead would dominate.
_DENSE_UP_TO = 10_000
_EXACT = (Order.VALUE, Order.GRADIENT, Order.HESSIAN)

type _Sums = tuple[Array | Sparse | float, ...]


class ForwardPass(NamedTuple):
    """The point, the extended point, and each kernel's passive inputs."""

    x: Vector
    z: Vector
    passives: dict["RowKernel", list[Array]]


class RowKernel:
    """The rows of one region, as a function of the extended point ``z``.

    The dense columns of all its predictors multiply one vector of *coefficients*, linear in ``z``.
    """

    def __init__(
        self, region: Region, predictors: Sequence[Affine], data: Values, shape: tuple[int, ...]
    ) -> None:
        self.region, self.shape = region, shape
        self.n_rows = prod(shape)
        self._kept: Indices | None = None
        self.width = predictors[0].width
        self.predictors = [_compact(affine.broadcast(shape)) for affine in predictors]
        merged = [_merged(affine) for affine in self.predictors]
        mappings = [mapping for parts in merged for _, mapping in parts]
        mapping = sparse.vstack([sparse.csr_array((0, self.width)), *mappings], format="csr")
        self._mapping = mapping.toarray() if prod(mapping.shape) <= _DENSE_UP_TO else mapping
        places = starmap(slice, pairwise(accumulate((m.shape[0] for m in mappings), initial=0)))
        self._designs = []
        for affine, given, parts in zip(self.predictors, predictors, merged, strict=True):
            dense = [(columns, next(places)) for columns, _ in parts]
            is_scalar = given.size == 1 and self.n_rows > 1
            self._designs.append(DesignMatrix(dense, affine.indexed, affine.offset, is_scalar))
        self._data = {symbol: self.flat(data[v]) for v, symbol in region.data.items()}
        self._programs: dict[Order, Program] = {}
        # Kernels that differ only in their response share these, and pass it as an argument.
        self._open_programs: dict[Order, Program] = {}
        self._passes_response = False
        self._last_total: tuple[Vector, float] | None = None

    def flat(self, array: Array) -> Array:
        """An array that broadcasts over the rows, as a vector, or a scalar if it is uniform."""
        array = np.asarray(array)
        if array.size == 1 or (array.size and not any(array.strides)):
            return array.flat[0]
        every_row = np.broadcast_to(array, self.shape).reshape(-1)
        return every_row if self._kept is None else every_row[self._kept]

    def keeping(self, rows: Indices) -> "RowKernel":
        """The kernel of these rows alone."""
        kernel = copy.copy(self)
        kernel._data = {symbol: x[rows] if x.ndim else x for symbol, x in self._data.items()}
        kernel._programs, kernel._open_programs, kernel._last_total = {}, {}, None
        kernel.n_rows, kernel._kept = rows.size, rows if self._kept is None else self._kept[rows]
        kernel._designs = [design.keeping(rows) for design in self._designs]
        return kernel

    def with_response(self, y: Array) -> "RowKernel":
        """The kernel of another response, which must choose no predictor."""
        kernel, y = copy.copy(self), self.flat(y)
        y = as_float(y) if y.dtype.kind == "f" else y
        kernel._data, kernel._passes_response = self._data | {self.region.response_symbol: y}, True
        kernel._last_total = None
        return kernel

    def with_open_response(self, order: Order) -> Program:
        """A program that takes what ``inputs`` gives, and then any values of the response."""
        if order not in self._open_programs:
            self._open_programs[order] = self.bound(self.region.outputs(order), True)
        return self._open_programs[order]

    def bound(self, outputs: Sequence[Variable], takes_response: bool) -> Program:
        """Graphs of one row as a program on the data."""
        passed = [self.region.response_symbol] if takes_response else []
        program = Program([*self.region.inputs, *passed], outputs, elementwise=True)
        return program.bind({s: values for s, values in self._data.items() if s not in passed})

    def inputs(self, at: ForwardPass) -> Callable[[slice], list[Array]]:
        """The predictors and passive inputs, as a function of the rows."""
        z, passives = at.z, at.passives[self]
        coefficients = self._mapping @ z

        def inputs(rows: slice) -> list[Array]:
            predictors = [design.predict(coefficients, z, rows) for design in self._designs]
            return predictors + _in_rows(passives, rows)

        return inputs

    def run(self, order: Order, at: ForwardPass) -> Iterator[tuple[slice, list[Array]]]:
        """Each block's rows, with the outputs there."""
        inputs, program = self.inputs(at), self._program(order, at)
        return in_turn(lambda rows: program(inputs(rows), rows), self._blocks)

    def outputs(self, order: Order, at: ForwardPass) -> Matrix:
        """The outputs in all rows, one output to a line."""
        result = np.empty((len(self.region.outputs(order)), self.n_rows))
        for rows, outputs in self.run(order, at):
            for line, output in zip(result, outputs, strict=True):
                line[rows] = output
        return result

    def total(self, at: ForwardPass, weights: Vector | None) -> float:
        """The last is remembered, since a search begins where its start was checked."""
        is_plain = weights is None and not at.passives[self] and self.n_rows > BLOCK_ROWS
        if is_plain and self._last_total and np.array_equal(self._last_total[0], at.z):
            return self._last_total[1]
        inputs, value = self.inputs(at), self._program(Order.VALUE, at)
        total = fold(lambda r: _summed(value(inputs(r), r)[0], weights, r), add, self._blocks)
        self._last_total = (at.z.copy(), total) if is_plain else None
        return total

    def jacobian(self, at: ForwardPass) -> Sparse:
        """Each row's gradient in ``z``."""
        pairs = zip(self._matrices, self.outputs(Order.GRADIENT, at), strict=True)
        return reduce(add, starmap(scale_rows, pairs))

    def pushforward(self, at: ForwardPass, directions: Matrix) -> Matrix:
        """Each row's derivative along each column of ``directions``."""
        result = np.zeros((self.n_rows, directions.shape[1]))
        for rows, slopes in self.run(Order.GRADIENT, at):
            for tangent, slope in zip(self.tangents(directions, rows), slopes, strict=True):
                result[rows] += tangent * _weighted(slope, None, rows)[:, None]
        return result

    def tangents(self, directions: Matrix, rows: slice) -> list[Matrix]:
        """Each predictor's derivative in these rows, along each column of ``directions``."""
        return self._tangents([design.finite for design in self._designs], directions, rows)

    def accumulate(
        self,
        order: Order,
        at: ForwardPass,
        weights: Vector | None,
        basis: Matrix | Sparse | None,
    ) -> tuple[float, Vector, Matrix | Sparse | None]:
        """The weighted sum of the rows, its gradient in ``z``, and its Hessian in ``z`` or basis.

        With ``Order.GRADIENT`` there is no Hessian, and the sum itself is left at zero.
        """
        mapping = self._mapping @ basis if sparse.issparse(basis) else self._mapping
        count, inputs, derivatives = len(self._designs), self.inputs(at), self._program(order, at)
        value = None if order is Order.GRADIENT else self._program(Order.VALUE, at)

        def block(rows: slice) -> _Sums:
            """The total, the gradient in its two parts, and the parts of any ``Gram``."""
            given = inputs(rows)
            outputs = derivatives(given, rows)
            slopes = [_weighted(x, weights, rows) for x in outputs[:count]]
            gradient = self._pullback(designs := self._designs, slopes, rows)
            if not np.isfinite(gradient[0].sum() + gradient[1].sum()):
                # A row whose predictor is not finite has a slope of zero, or no finite density.
                gradient = self._pullback(designs := [d.finite for d in designs], slopes, rows)
            if value is None:
                return 0.0, *gradient
            hessians = {
                pair: _weighted(entry, weights, rows)
                for pair, entry in zip(self.region.pairs, outputs[count:], strict=True)
                if np.ndim(entry) or entry != 0
            }
            if isinstance(basis, np.ndarray):
                gram = projected_gram(self._tangents(designs, basis, rows), hessians)
            else:
                gram = block_gram(designs, hessians, rows, mapping.shape, basis)
            return _summed(value(given, rows)[0], weights, rows), *gradient, *gram

        sums = fold(block, lambda a, b: tuple(map(add, a, b)), self._blocks)
        total, by_coefficient, by_indexed, *gram = sums
        gradient = by_indexed + by_coefficient @ self._mapping
        if not gram:
            return total, gradient, None
        if isinstance(basis, np.ndarray):
            return total, gradient, gram[0] + gram[0].T
        return total, gradient, Gram(*gram).hessian(mapping)

    def _pullback(
        self, designs: list[DesignMatrix], slopes: list[Vector], rows: slice
    ) -> tuple[Vector, Vector]:
        by_coefficient, by_indexed = np.zeros(self._mapping.shape[0]), np.zeros(self.width)
        for design, slope in zip(designs, slopes, strict=True):
            for columns, where in design.dense:
                by_coefficient[where] = weighted_sums(slope, columns[rows])
            if (indexed := design.indexed_in(rows)) is not None:
                by_indexed += slope @ indexed
        return by_coefficient, by_indexed

    def _tangents(self, designs: list[DesignMatrix], basis: Matrix, rows: slice) -> list[Matrix]:
        coefficients = self._mapping @ basis
        return [design.times(coefficients, basis, rows) for design in designs]

    @cached_property
    def _matrices(self) -> list[Sparse]:
        matrices = [affine.matrix().copy() for affine in self.predictors]
        for matrix in matrices:
            matrix.data[~np.isfinite(matrix.data)] = 0
        return matrices

    @property
    def _blocks(self) -> list[slice]:
        # Each block has its own sums over all of z, which must stay small beside its rows.
        size = max(BLOCK_ROWS, 16 * self.width) if self.width > 1000 else BLOCK_ROWS
        return cut(self.n_rows, size) or [slice(0, 0)]

    def _on_data(self, order: Order) -> Program:
        """The exact orders are bound together, so what depends on the data alone is done once."""
        if order not in self._programs:
            orders = _EXACT if order in _EXACT and self.region.gives(Order.HESSIAN) else (order,)
            bound = self.region.program(*orders).bind(self._data)
            self._programs |= {own: bound.only(self.region.outputs(own)) for own in orders}
        return self._programs[order]

    def _program(
        self, order: Order, at: ForwardPass
    ) -> Callable[[list[Array], slice], list[Array]]:
        """The region's program on the data, as a function of a block's inputs and rows."""
        bound = self.with_open_response(order) if self._passes_response else self._on_data(order)
        passed = [self._data[self.region.response_symbol]] if self._passes_response else []
        if self.n_rows > BLOCK_ROWS // 2:
            bound = bound.given_scalars(self.inputs(at)(slice(0, 0)) + passed)
        run = partial(bound) if order is Order.VALUE else partial(finite_outputs, bound)
        return lambda inputs, rows: run(*inputs, *_in_rows(passed, rows), rows=rows)


def _in_rows(arrays: list[Array], rows: slice) -> list[Array]:
    return [array[rows] if array.ndim else array for array in arrays]


def _compact(affine: Affine) -> Affine:
    """The same array, split into the dense and indexed parts that are quickest to multiply."""
    dense, indexed = list(affine.dense), affine.indexed
    if indexed is not None:
        used = np.flatnonzero(np.bincount(indexed.indices, minlength=affine.width))
        cells = affine.size * used.size
        if cells <= 4 * indexed.nnz or (used.size <= 32 and cells <= _MERGED_UP_TO):
            selection = sparse.eye_array(affine.width, format="csr")[used]
            dense, indexed = [*dense, (indexed[:, used].toarray(), selection)], None
    return Affine(affine.shape, affine.width, tuple(dense), indexed, affine.offset)


def _merged(affine: Affine) -> list[tuple[Dense, Sparse]]:
    """The dense parts, with single columns side by side. Only small ones are copied for that."""
    is_small = affine.size * sum(part.shape[1] for part, _ in affine.dense) <= _MERGED_UP_TO
    narrow = [pair for pair in affine.dense if is_small or pair[0].shape[1] == 1]
    wide = [pair for pair in affine.dense if not is_small and pair[0].shape[1] != 1]
    if not narrow:
        return [*wide]
    mapping = sparse.vstack([own for _, own in narrow], format="csr")
    if is_small:
        return [(np.concatenate([part.T for part, _ in narrow]).T, mapping)]
    return [(Columns([np.ascontiguousarray(part[:, 0]) for part, _ in narrow]), mapping), *wide]


def _weighted(values: Array, weights: Vector | None, rows: slice) -> Vector:
    if weights is not None:
        return times_weights(values, weights[rows])
    return values if np.ndim(values) else np.full(rows.stop - rows.start, values, dtype=float)


def _summed(values: Array, weights: Vector | None, rows: slice) -> float:
    return float(_weighted(values, weights, rows).sum())
