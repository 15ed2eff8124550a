"""Moments of one term's score, by summing or integrating over each row's response."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
from pytensor.tensor.random.basic import MultinomialRV, MvNormalRV

from ppmle.arrays import Array, Matrix, Vector, times_weights
from ppmle.graph.evaluation.program import Program, evaluate
from ppmle.graph.named_dims import as_tensors
from ppmle.likelihood.protocol import Covariances, Expectation, Likelihood
from ppmle.likelihood.rowwise.chain_rule import ChainRule
from ppmle.likelihood.rowwise.regions import Order
from ppmle.likelihood.rowwise.row_kernel import ForwardPass
from ppmle.likelihood.terms import RowTerm, TermLikelihood, term_likelihood
from ppmle.model import families
from ppmle.model.response.quadrature import NotExact, WeightedSum
from ppmle.model.response.univariate import RowDistributions, UnivariateResponse, is_univariate

_MOST_DIMENSIONS = 100  # ``ByMoments`` takes a Hessian or two for each dimension of the response.
# Where a node is this unlikely, its derivatives may overflow and nothing is lost without it.
_UNLIKELY = 1e-14
# The product of three derivatives that are each below this is still finite.
_HUGE = 1e100
# Covariances are taken at every point of a profile, so they may have only this many nodes times
# rows. A node that needs its own pass through the graph costs as much as so many rows at least.
_MOST_CELLS, _CELLS_OF_A_PASS = 50_000, 500
_ALL = slice(None)

# A matrix with a row for each row of a term.
type _RowFunction = Callable[[TermLikelihood], Matrix]


def exact_expectation(part: TermLikelihood) -> Expectation:
    """Raises ``NotExact`` for a term whose rows cannot be summed or integrated."""
    term = part.term
    if is_univariate(term):
        # Rows may not pay for one Hessian, but they do for the hundreds of nodes of an integral.
        rows = part
        if not isinstance(rows, RowTerm):
            rows = term_likelihood(term, part.space, np.clip(0.5, *part.space.box), by_rows=True)
        if isinstance(rows, RowTerm) and rows.chain.final.region.has_own_predictors:
            return ByPredictors(rows)
        return ByScores(part)
    op = term.distribution.owner.op if term.distribution is not None else None
    if isinstance(op, MvNormalRV | MultinomialRV) and term.observed_shape[-1] <= _MOST_DIMENSIONS:
        return ByMoments(part)
    raise NotExact


@dataclass(frozen=True, eq=False)
class RowMoments:
    """Expectations in each row, in the predictors. The last axis runs over the rows.

    ``information[a, b]`` is E[lₐ l_b], and ``change[a, b, c]`` its derivative in predictor c.
    """

    chain: ChainRule
    at: ForwardPass
    predictors: Matrix
    information: Array
    change: Array

    def tangents(self, basis: Matrix) -> Array:
        """Each predictor's derivative along each column: predictors by rows by columns."""
        return _tangents(self.chain, self.at, basis)

    def gram(self, basis: Matrix, counts: Vector) -> Matrix:
        """The expected information along the basis: Σ Jᵀ E[l lᵀ] J over the rows."""
        tangents = self.tangents(basis)
        weighted = np.einsum("abi,bir->air", self.information * counts, tangents)
        return np.tensordot(tangents, weighted, ((0, 1), (0, 1)))

    def log_det_gradient(self, covariance_factor: Matrix, counts: Vector) -> Vector:
        """This term's share of tr(I⁻¹ dI), if the predictors are affine."""
        whitened = self.tangents(covariance_factor)
        leverage = np.einsum("air,bir->abi", whitened, whitened)
        slopes = np.einsum("abi,abci->ci", leverage * counts, self.change).ravel()
        return slopes @ self.tangents(np.eye(len(covariance_factor))).reshape(slopes.size, -1)


class ByPredictors:
    """The expectation is taken in each row's few predictors, and the design enters once."""

    def __init__(self, part: RowTerm) -> None:
        self._part, self._response = part, UnivariateResponse(part.term, part.space)
        self._chain, self._kernel = part.chain, part.chain.final

    @property
    def is_affine(self) -> bool:
        """Whether ``moments`` can give the exact derivative of the information."""
        return not self._chain.intermediates and self._part.has_exact_information

    def information(self, x: Vector, basis: Matrix, counts: Vector) -> Matrix:
        return self.moments(x).gram(basis, counts)

    @np.errstate(all="ignore")
    def moments(self, x: Vector, *, with_change: bool = False) -> RowMoments:
        """The change of E[lₐ l_b] in predictor c is E[lₐ l_bc + l_ac l_b + lₐ l_b l_c]."""
        at, order = self._chain.forward(x), Order.HESSIAN if with_change else Order.GRADIENT
        inputs, m = self._kernel.inputs(at)(_ALL), len(self._kernel.predictors)
        program = self._kernel.with_open_response(order)

        def products(nodes: Matrix, weights: Matrix) -> Array:
            outputs = _where_possible(program, inputs, nodes, weights)
            slopes, weighted = outputs[:m], outputs[:m] * weights
            pairs = np.einsum("aki,bki->abi", weighted, slopes)[:, :, None]
            if not with_change:
                return pairs
            hessians = outputs[m:][self._kernel.region.pair_index]
            half = np.einsum("aki,bcki->abci", weighted, hessians + slopes[:, None] * slopes / 2)
            return np.concatenate([pairs, half + half.swapaxes(0, 1)], axis=2)

        if not np.ndim(found := self._response.at(x).expect_scores(products)):
            raise NotExact
        predictors = np.stack([np.broadcast_to(v, self._kernel.n_rows) for v in inputs[:m]])
        return RowMoments(self._chain, at, predictors, found[:, :, 0], found[:, :, 1:])

    def covariances(self, x: Vector, basis: Matrix, counts: Vector) -> Covariances:
        kernel, distributions, at = self._kernel, self._response.at(x), self._chain.forward(x)
        value, gradient = map(kernel.with_open_response, (Order.VALUE, Order.GRADIENT))
        here, tangents = (
            kernel.inputs(at)(_ALL),
            _tangents(self._chain, at, basis) * counts[:, None],
        )

        @np.errstate(all="ignore")
        def toward(other: Vector, directions: Matrix) -> Matrix:
            there = kernel.inputs(elsewhere := self._chain.forward(other))(_ALL)

            def products(nodes: Matrix, weights: Matrix) -> Array:
                run = partial(_where_possible, nodes=nodes, weights=weights)
                right = np.concatenate([run(value, here) - run(value, there), run(gradient, there)])
                return np.einsum("aki,bki->abi", run(gradient, here) * weights, right)

            if not np.ndim(found := distributions.expect_scores(_within_budget(products))):
                raise NotExact
            moved = _tangents(self._chain, elsewhere, directions)
            by_row = found[:, 0, :, None], np.einsum("abi,bir->air", found[:, 1:], moved)
            return np.tensordot(tangents, np.concatenate(by_row, axis=2), ((0, 1), (0, 1)))

        return toward

    @np.errstate(all="ignore")
    def observed_slopes(self, x: Vector) -> Matrix:
        """The derivative of each row's log density in each of its predictors."""
        return self._kernel.outputs(Order.GRADIENT, self._chain.forward(x))


class ByScores:
    """Each node is a data set of its own. This serves any univariate term."""

    def __init__(self, part: TermLikelihood) -> None:
        self._part, self._response = part, UnivariateResponse(part.term, part.space)

    def information(self, x: Vector, basis: Matrix, counts: Vector) -> Matrix:
        distributions = self._response.at(x)
        return distributions.expect(
            self._gram(distributions, counts, partial(_scores, x=x, basis=basis))
        )

    def covariances(self, x: Vector, basis: Matrix, counts: Vector) -> Covariances:
        distributions, scores = self._response.at(x), partial(_scores, x=x, basis=basis)

        def toward(other: Vector, directions: Matrix) -> Matrix:
            gram = self._gram(
                distributions, counts, scores, partial(_changes, x, other, directions)
            )
            return distributions.expect(_within_budget(gram, _CELLS_OF_A_PASS))

        return toward

    def _gram(
        self, distributions: RowDistributions, counts: Vector, *sides: _RowFunction
    ) -> WeightedSum:
        """The sum over the rows of the outer product of two functions, or of one twice."""

        def gram(nodes: Matrix, weights: Matrix) -> Matrix:
            total = np.zeros(())
            # An impossible value would spoil its row's score, so a likely one stands in for it.
            parts = self._at_outcomes or (
                _with_response(self._part, distributions.typed(y))
                for y in np.where(weights > 0, nodes, distributions.centre)
            )
            for part, weight in zip(parts, weights * counts, strict=True):
                found = [side(part) for side in sides]
                for rows in found:
                    rows[(weight < _UNLIKELY) & ~np.isfinite(rows).all(axis=1)] = 0.0
                total = total + found[0].T @ (found[-1] * weight[:, None])
            return total

        return gram

    @cached_property
    def _at_outcomes(self) -> list[TermLikelihood]:
        outcomes = self._response.outcomes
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

    def covariances(self, x: Vector, basis: Matrix, counts: Vector) -> Covariances:
        """A multinomial's are those of one trial, times the trials. A normal's need more nodes."""
        term = self._part.term
        if term.distribution is None or not isinstance(term.distribution.owner.op, MultinomialRV):
            raise NotExact
        outcomes = []
        for y, chance in self._nodes(x):
            trials = np.broadcast_to(y.sum(axis=-1), term.shape).ravel()
            part = _with_response(self._part, y)
            weight = counts * np.ravel(chance) / np.maximum(trials, 1)
            outcomes.append((part, _scores(part, x, basis).T * weight))
        return lambda other, directions: np.sum(
            [scores @ _changes(x, other, directions, part) for part, scores in outcomes], axis=0
        )

    def _nodes(self, x: Vector) -> Iterator[tuple[Array, Array | float]]:
        term, space = self._part.term, self._part.space
        assert term.distribution is not None
        arguments = as_tensors(families.arguments(term.distribution))
        size = term.observed_shape[-1]
        if isinstance(term.distribution.owner.op, MultinomialRV):
            trials, chances = evaluate(arguments, space.values(x))
            for k, category in enumerate(np.eye(size, dtype=int)):
                yield trials[..., None] * category, chances[..., k] + np.zeros(term.shape)
        else:
            mean, covariance = evaluate(arguments, space.values(x))
            spread = np.sqrt(size) * np.linalg.cholesky(covariance)
            for k, sense in product(range(size), (1, -1)):
                yield mean + sense * spread[..., k], 1 / (2 * size)


def empirical_covariances(likelihood: Likelihood, x: Vector, basis: Matrix) -> Covariances:
    """Sums over the observed rows in place of expectations (Severini 1999)."""
    counts = 1.0 if likelihood.weights is None else likelihood.weights[:, None]
    scores = times_weights(_scores(likelihood, x, basis), counts)
    is_present = scores.any(axis=1)
    return lambda other, directions: (
        scores[is_present].T @ _changes(x, other, directions, likelihood)[is_present]
    )


def _within_budget(weighted_sum: WeightedSum, least_rows: int = 1) -> WeightedSum:
    """The same sum, which gives up once its nodes times its rows are too many."""
    cells = 0

    def counted(nodes: Matrix, weights: Matrix) -> Array:
        nonlocal cells
        if (cells := cells + len(nodes) * max(nodes.shape[1], least_rows)) > _MOST_CELLS:
            raise NotExact
        return weighted_sum(nodes, weights)

    return counted


def _tangents(chain: ChainRule, at: ForwardPass, basis: Matrix) -> Array:
    tangents = chain.final.tangents(chain.extended(at, basis), _ALL)
    shape = (chain.final.n_rows, basis.shape[1])
    return np.stack([np.broadcast_to(tangent, shape) for tangent in tangents])


def _scores(part: Likelihood, x: Vector, basis: Matrix) -> Matrix:
    moving = basis.any(axis=1)
    return part.scores(x)[:, moving] @ basis[moving]


def _changes(x: Vector, other: Vector, directions: Matrix, part: Likelihood) -> Matrix:
    """Each row's fall in log-likelihood from one point to the other, and then its score there."""
    fall = part.pointwise(x) - part.pointwise(other)
    return np.column_stack([fall, _scores(part, other, directions)])


def _where_possible(program: Program, inputs: list[Array], nodes: Matrix, weights: Matrix) -> Array:
    def run(absorbing: bool) -> Array:
        outputs = program(*inputs, nodes, absorbing=absorbing)
        return np.stack([np.broadcast_to(output, weights.shape) for output in outputs])

    if np.isfinite(outputs := run(False)).all() and np.abs(outputs).max() < _HUGE:
        return outputs
    outputs = run(True)
    return np.where((weights < _UNLIKELY) & ~(np.abs(outputs) < _HUGE), 0.0, outputs)


def _with_response(part: TermLikelihood, y: Array) -> TermLikelihood:
    shape = part.term.observed_shape
    values = y.reshape(shape) if y.size == np.prod(shape) else np.broadcast_to(y, shape)
    data = {**part.space.data, part.term.observed: values}
    return part.with_space(replace(part.space, data=data))
