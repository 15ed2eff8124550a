"""The likelihoods of many replicates of a small data set at once, each at a point of its own.

With a thousand rows, most of the time of a single evaluation is the overhead of its calls.
"""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

import numpy as np
from pytensor.graph import Variable

from ppmle.arrays import Array, Matrix, Vector, times_weights
from ppmle.graph.analysis.dependence import depends_on
from ppmle.likelihood.batch import CELLS, BatchFunction
from ppmle.likelihood.function import finite_outputs
from ppmle.likelihood.protocol import Expansions, Replicate, Replicated
from ppmle.likelihood.rowwise.regions import Order
from ppmle.likelihood.terms import RowTerm, TermLikelihood

_MOST_AT_ONCE = 64  # All in a batch wait for its slowest search.
_MOST_PRODUCTS = 2**22  # Of pairs of columns. With more, arithmetic outweighs the overhead anyway.


class _Term:
    """Its predictors are those at ``x``, plus a fixed matrix times each replicate's move."""

    def __init__(self, part: RowTerm, x: Vector, basis: Matrix, has_new_response: bool) -> None:
        kernel, everything = part.chain.final, slice(0, part.term.n_rows)
        self._x, self._basis, self._shape, self._region = x, basis, kernel.shape, kernel.region
        region, count = kernel.region, len(kernel.region.predictors)
        self._response = part.term.observed if has_new_response else None
        self.at_x = kernel.inputs(part.chain.forward(x))(everything)[:count]
        self._tangents = tangents = kernel.tangents(basis, everything)
        pairs = ((tangents[j][:, :, None], tangents[k][:, None, :]) for j, k in region.pairs)
        self._products = [(left * right).reshape(kernel.n_rows, -1) for left, right in pairs]
        self._value = kernel.bound([region.row], has_new_response)
        outputs = [region.row, *region.outputs(Order.HESSIAN)]
        self._derivatives = kernel.bound(outputs, has_new_response)
        passives = list(region.passives)
        self._passives = BatchFunction(passives, part.space, x) if passives else None

    def values(self, moves: Matrix, weights: Matrix | None, data: dict[Variable, Array]) -> Vector:
        [rows] = self._value(*self._inputs(moves, data))
        return self._counted(rows, weights).sum(axis=1)

    def expand(
        self, moves: Matrix, weights: Matrix | None, data: dict[Variable, Array]
    ) -> Expansions:
        outputs = finite_outputs(self._derivatives, *self._inputs(moves, data))
        rows, *slopes = (self._counted(output, weights) for output in outputs)
        count, size = len(self._tangents), moves.shape[1]
        scores = sum(slopes[j] @ self._tangents[j] for j in range(count))
        half = np.zeros((1, size, size))
        for (j, k), second, products in zip(
            self._region.pairs, slopes[count:], self._products, strict=True
        ):
            half = half - (second @ products).reshape(-1, size, size) / (2 if j == k else 1)
        return Expansions(rows.sum(axis=1), np.asarray(scores), half + half.mT)

    def _counted(self, output: Array, weights: Matrix | None) -> Matrix:
        counted = np.atleast_2d(times_weights(output, weights))
        return np.broadcast_to(counted, (len(counted), len(self._tangents[0])))

    def _inputs(self, moves: Matrix, data: dict[Variable, Array]) -> list[Array]:
        inputs = [at + moves @ own.T for at, own in zip(self.at_x, self._tangents, strict=True)]
        if self._passives:
            found = self._passives(self._x + moves @ self._basis.T)
            symbols = self._region.passives.values()
            for values, shape, symbol in zip(found, self._passives.shapes, symbols, strict=True):
                inputs.append(self._by_row(values, shape).astype(symbol.dtype))
        if self._response is not None:
            stack = data[self._response]
            inputs.append(self._by_row(stack, stack.shape[1:]))
        return inputs

    def _by_row(self, stack: Array, shape: tuple[int, ...]) -> Matrix:
        """Arrays of this shape that broadcast over the rows, with a line for each replicate."""
        if stack.size > len(stack):
            padded = stack.reshape(len(stack), *(1,) * (len(self._shape) - len(shape)), *shape)
            stack = np.broadcast_to(padded, (len(stack), *self._shape))
        return stack.reshape(len(stack), -1)


class _Batch:
    def __init__(self, owner: "ReplicatedRows", replicates: Sequence[Replicate]) -> None:
        first, self._count = replicates[0], len(replicates)
        weights = None if first.weights is None else np.array([r.weights for r in replicates])
        self._terms = [
            (term, None if weights is None else weights[:, rows]) for term, rows in owner.terms
        ]
        self._data = {v: np.array([r.responses[v] for r in replicates]) for v in first.responses}

    @np.errstate(all="ignore")
    def values(self, moves: Matrix) -> Vector:
        return self._total([term.values(moves, own, self._data) for term, own in self._terms])

    @np.errstate(all="ignore")
    def expand(self, moves: Matrix) -> Expansions:
        parts = [term.expand(moves, own, self._data) for term, own in self._terms]
        return Expansions(*map(self._total, zip(*parts, strict=True)))

    def _total(self, arrays: Sequence[Array]) -> Array:
        return sum(arrays, np.zeros((self._count, *arrays[0].shape[1:])))


class ReplicatedRows(Replicated):
    def __init__(self, terms: Sequence[_Term], lengths: Sequence[int]) -> None:
        rows = (slice(*ends) for ends in pairwise(accumulate(lengths, initial=0)))
        self.terms = list(zip(terms, rows, strict=True))
        self.count = min(CELLS // max(lengths), _MOST_AT_ONCE)

    def batch(self, replicates: Sequence[Replicate]) -> _Batch:
        return _Batch(self, replicates)


@np.errstate(all="ignore")
def replicated_rows(
    parts: Sequence[TermLikelihood], x: Vector, basis: Matrix, responses: Collection[Variable]
) -> ReplicatedRows | None:
    """None unless every term is a small function of affine predictors and of its own response."""
    terms = []
    for part in parts:
        if not isinstance(part, RowTerm) or part.chain.intermediates:
            return None
        region, n_rows, own = part.chain.final.region, part.term.n_rows, part.term.observed
        is_small = 0 < n_rows <= CELLS // 2
        is_small &= n_rows * len(region.pairs) * basis.shape[1] ** 2 <= _MOST_PRODUCTS
        has_own_response = own not in responses or region.has_own_predictors
        reads_others = depends_on([part.term.logp], [v for v in responses if v is not own])
        if not (is_small and part.has_exact_information and has_own_response) or reads_others:
            return None
        terms.append(_Term(part, x, basis, own in responses))
        # An infinite predictor would not follow the sign of its coefficient.
        if not all(np.isfinite(predictor).all() for predictor in terms[-1].at_x):
            return None
    return ReplicatedRows(terms, [part.term.n_rows for part in parts])
