"""The expected information of one term, by summing or integrating over each row's response."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pytensor.tensor.random.basic import MultinomialRV, MvNormalRV

from ppmle.arrays import Array, Matrix, Vector
from ppmle.graph.evaluation.program import Program, evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.likelihood.new_response import has_own_predictors, with_open_response
from ppmle.likelihood.protocol import Derivatives, Expectation
from ppmle.likelihood.rowwise.chain_rule import State
from ppmle.likelihood.terms import RowTerm, TermLikelihood, term_likelihood
from ppmle.model.distribution import structure
from ppmle.model.response.quadrature import NotExact
from ppmle.model.response.univariate import UnivariateResponse, is_univariate

_MOST_DIMENSIONS = 100


def exact_expectation(part: TermLikelihood) -> Expectation:
    """Raises ``NotExact`` for a term whose rows cannot be summed or integrated."""
    term = part.term
    if is_univariate(term):
        if not isinstance(part, RowTerm):
            part = _by_rows(part)
        return ByPredictors(part) if has_own_predictors(part) else ByScores(part)  # type: ignore[arg-type]
    op = term.distribution.owner.op if term.distribution is not None else None
    if isinstance(op, MvNormalRV | MultinomialRV) and term.observed_shape[-1] <= _MOST_DIMENSIONS:
        return ByMoments(part)
    raise NotExact


def _by_rows(part: TermLikelihood) -> TermLikelihood:
    """Rows may not pay for one Hessian, but they do for the hundreds of nodes of an integral."""
    rows = term_likelihood(part.term, part.space, np.clip(0.5, *part.space.box), by_rows=True)
    return rows if has_own_predictors(rows) else part


@dataclass(frozen=True, eq=False)
class RowMoments:
    """Expectations in each row, in the predictors. The last axis runs over the rows.

    ``information[a, b]`` is E[lₐ l_b], and ``change[a, b, c]`` its derivative in predictor c.
    """

    part: RowTerm
    state: State
    predictors: Matrix
    information: Array
    change: Array | None

    def images(self, basis: Matrix) -> Array:
        """How each predictor moves along each column: predictors by rows by columns."""
        network = self.part.network
        lifted = network.chain(self.state) @ basis if network.heads else basis
        shape = (self.predictors.shape[1], basis.shape[1])
        return np.stack([np.broadcast_to(j, shape) for j in network.top._images(lifted, _ALL)])

    def gram(self, basis: Matrix, counts: Vector) -> Matrix:
        images = self.images(basis)
        weighted = np.einsum("abi,bir->air", self.information * counts, images)
        return images.reshape(-1, basis.shape[1]).T @ weighted.reshape(-1, basis.shape[1])

    def log_det_gradient(self, root: Matrix, counts: Vector) -> Vector:
        """This term's share of the gradient of log det, if the predictors are affine."""
        assert self.change is not None
        images = self.images(root)
        leverage = np.einsum("air,bir->abi", images, images)
        pull = np.einsum("abi,abci->ci", leverage * counts, self.change)
        return pull.ravel() @ self.images(np.eye(len(root))).reshape(pull.size, -1)


_ALL = slice(None)


class ByPredictors:
    """The expectation is taken in each row's few predictors, and the design enters once."""

    def __init__(self, part: RowTerm) -> None:
        self._part, self._family = part, UnivariateResponse(part.term, part.space)
        self._region = part.network.top.region

    @property
    def is_affine(self) -> bool:
        """Whether ``moments`` can give the exact derivative of the information."""
        return not self._part.network.heads and self._part.way is Derivatives.EXACT_BY_ROWS

    def information(self, x: Vector, basis: Matrix, counts: Vector) -> Matrix:
        return self.moments(x).gram(basis, counts)

    def moments(self, x: Vector, *, with_change: bool = False) -> RowMoments:
        state, inputs = self._inputs(x)
        m, n = len(self._region.predictors), self._part.term.n_rows
        program = self._bends if with_change else self._slopes

        def products(nodes: Matrix, weights: Matrix) -> Array:
            outputs = _where_possible(program, inputs, nodes, weights)
            slopes, weighted = outputs[:m], outputs[:m] * weights
            pairs = np.einsum("aki,bki->abi", weighted, slopes)[:, :, None]
            if not with_change:
                return pairs
            bends = outputs[m:][self._pair_of]
            half = np.einsum("aki,bcki->abci", weighted, bends + slopes[:, None] * slopes / 2)
            return np.concatenate([pairs, half + half.swapaxes(0, 1)], axis=2)

        with np.errstate(all="ignore"):
            found = self._family.at(x).expect_scores(products)
        if not np.ndim(found):
            raise NotExact
        predictors = np.stack([np.broadcast_to(values, n) for values in inputs[:m]])
        return RowMoments(self._part, state, predictors, found[:, :, 0], found[:, :, 1:])

    def observed_slopes(self, x: Vector) -> Matrix:
        """The derivative of each row's log density in each of its predictors."""
        state = self._part.network.forward(x)
        top = self._part.network.top
        with np.errstate(all="ignore"):
            return top.outputs(self._region.slope_program, state.s, state.signals[top])

    def _inputs(self, x: Vector) -> tuple[State, list[Array]]:
        top = self._part.network.top
        with np.errstate(all="ignore"):
            state = self._part.network.forward(x)
        features = top.mixing @ state.s
        predictors = [design.predict(features, state.s, _ALL) for design in top.designs]
        return state, [*predictors, *state.signals[top]]

    @cached_property
    def _pair_of(self) -> Array:
        index = np.zeros((len(self._region.predictors),) * 2, dtype=np.intp)
        for position, (j, k) in enumerate(self._region.pairs):
            index[j, k] = index[k, j] = position
        return index

    @cached_property
    def _slopes(self) -> Program:
        return with_open_response(self._part, self._region.slopes)

    @cached_property
    def _bends(self) -> Program:
        return with_open_response(self._part, [*self._region.slopes, *self._region.bends])


class ByScores:
    """Each node is a data set of its own. This serves any univariate term."""

    def __init__(self, part: TermLikelihood) -> None:
        self._part, self._family = part, UnivariateResponse(part.term, part.space)

    def information(self, x: Vector, basis: Matrix, counts: Vector) -> Matrix:
        distributions, moving = self._family.at(x), basis.any(axis=1)

        def gram(nodes: Matrix, weights: Matrix) -> Matrix:
            total = np.zeros((basis.shape[1],) * 2)
            # An impossible value would spoil its row's score, so a likely one stands in for it.
            parts = self._at_outcomes or (
                _with_response(self._part, distributions.typed(y))
                for y in np.where(weights > 0, nodes, distributions.centre)
            )
            for part, weight in zip(parts, weights * counts, strict=True):
                scores = part.scores(x)[:, moving] @ basis[moving]
                scores[(weight < _UNDERFLOW) & ~np.isfinite(scores).all(axis=1)] = 0.0
                total += scores.T @ (scores * weight[:, None])
            return total

        return distributions.expect(gram)

    @cached_property
    def _at_outcomes(self) -> list[TermLikelihood]:
        outcomes = self._family.outcomes
        return [] if outcomes is None else [_with_response(self._part, y) for y in outcomes]


class ByMoments:
    """The Hessian of a multivariate normal is quadratic in the data, and a multinomial's linear.

    So a few data sets with the right moments give its expectation exactly.
    """

    def __init__(self, part: TermLikelihood) -> None:
        self._part = part

    def information(self, x: Vector, basis: Matrix, counts: Vector) -> Matrix:
        parts = (
            _with_response(self._part, y).weighted(counts * np.ravel(weight))
            for y, weight in self._nodes(x)
        )
        return np.sum([part.expand(x, basis).information for part in parts], axis=0)

    def _nodes(self, x: Vector) -> Iterator[tuple[Array, Array | float]]:
        term, space = self._part.term, self._part.space
        assert term.distribution is not None
        first, second = evaluate(
            as_tensors(structure.arguments(term.distribution)), space.values(x)
        )
        size = term.observed_shape[-1]
        if isinstance(term.distribution.owner.op, MultinomialRV):
            for k in range(size):
                yield (
                    first[..., None] * np.eye(size, dtype=int)[k],
                    second[..., k] + np.zeros(term.shape),
                )
            return
        spread = np.sqrt(size) * np.linalg.cholesky(second)
        for k in range(size):
            for sense in (1, -1):
                yield first + sense * spread[..., k], 1 / (2 * size)


# Where a node is this unlikely, its derivatives may overflow and nothing is lost without it.
_UNDERFLOW = 1e-14


def _where_possible(program: Program, inputs: list[Array], nodes: Matrix, weights: Matrix) -> Array:
    def run(absorbing: bool) -> Array:
        outputs = program(*inputs, nodes, absorbing=absorbing)
        return np.stack([np.broadcast_to(output, weights.shape) for output in outputs])

    if np.isfinite(outputs := run(False)).all() and np.abs(outputs).max() < 1e100:
        return outputs
    outputs = run(True)
    return np.where((weights < _UNDERFLOW) & ~(np.abs(outputs) < 1e100), 0.0, outputs)


def _with_response(part: TermLikelihood, y: Array) -> TermLikelihood:
    shape = part.term.observed_shape
    values = y.reshape(shape) if y.size == np.prod(shape) else np.broadcast_to(y, shape)
    return part.with_space(
        replace(part.space, data={**part.space.data, part.term.observed: values})
    )
