"""One term of a model as a ``Likelihood``: by rows where that pays, else by products."""

import copy
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from pytensor.scan.op import Scan

from ppmle.arrays import Indices, Mask, Matrix, Sparse, Vector, times_weights
from ppmle.graph.analysis.dependence import depends_on
from ppmle.graph.analysis.nodes import nodes_of
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.rewrites.columns import by_columns
from ppmle.graph.rewrites.library import with_pymc_rewrites
from ppmle.graph.rewrites.simplify import with_products
from ppmle.likelihood import differences
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood
from ppmle.likelihood.rowwise.chain_rule import ChainRule
from ppmle.likelihood.rowwise.regions import Decomposition, Order
from ppmle.model.families import is_discrete
from ppmle.model.space import Space
from ppmle.model.terms import Term

# With few parameters, a Hessian-vector product for each beats sparse algebra on many predictors,
# or on intermediates of more than a few elements.
_FEW_PARAMETERS, _MOST_PREDICTORS, _FEW_ELEMENTS = 40, 16, 60
# From here, the passes save more than it costs to differentiate a row that has many predictors.
_MANY_ROWS = 10_000
_CONVEX = 1e-6  # A positive second derivative below this share of the largest is rounding.


class TermLikelihood(Likelihood):
    """What the two paths share. Each falls back on differences where a derivative is missing."""

    def __init__(self, term: Term, space: Space) -> None:
        self.term, self.space, self.size = term, space, space.size

    @cached_property
    @abstractmethod
    def method(self) -> Derivatives: ...

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return (self.method,)

    @property
    def counts(self) -> Vector:
        """The weights, or ones."""
        return np.ones(self.term.n_rows) if self.weights is None else self.weights

    @cached_property
    def _oscillates(self) -> bool:
        return bool(self.space.periods_in([self.term.logp]))

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return self.term.is_mixture or self._oscillates

    def weighted(self, weights: Vector | None) -> Self:
        changed = copy.copy(self)
        changed.weights = weights
        return changed

    @abstractmethod
    def with_space(self, space: Space) -> Self:
        """The same graphs on the data that this space holds."""

    @property
    def is_probability(self) -> bool:
        return self.term.distribution is not None and is_discrete(self.term.distribution)

    @np.errstate(all="ignore")
    def value(self, x: Vector) -> float:
        try:
            total = self._total(x)
        except IMPOSSIBLE:
            return -np.inf
        return -np.inf if np.isnan(total) else total

    @np.errstate(all="ignore")
    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        if not self.has_exact_information:
            return super().expand(x, basis)
        exact = self._exact_expansion(x, basis)
        if np.isfinite(exact.information.sum()) or not np.isfinite(exact.value + exact.score.sum()):
            return exact
        # Infinite data, such as absent bounds, can leave ∞ - ∞ in a second derivative alone.
        hessian = differences.hessian_from_gradient(self.value, self.score, x, basis)
        known = np.isfinite(exact.information)
        return exact._replace(information=np.where(known, exact.information, -hessian))

    def row_slopes(self, x: Vector, directions: Matrix) -> Matrix:
        """The ``scores`` along these directions alone."""
        return self.scores(x) @ directions

    @abstractmethod
    def _total(self, x: Vector) -> float: ...

    @abstractmethod
    def _exact_expansion(self, x: Vector, basis: Matrix | None) -> Expansion: ...


class RowTerm(TermLikelihood):
    """The Hessian as a sum of ``Jᵀ diag(w) J`` over pairs of predictors."""

    def __init__(
        self, term: Term, space: Space, graph: Decomposition, anchor: Vector, backend: str
    ) -> None:
        super().__init__(term, space)
        self._graph = graph
        self._chain_on = partial(ChainRule, graph, anchor, term.shape, backend)
        self.chain = self._chain_on(space)

    def with_space(self, space: Space) -> Self:
        changed, response = copy.copy(self), self.term.observed
        changed.space = space
        new = {v for v, values in space.data.items() if values is not self.space.data.get(v)}
        if new == {response} and self._graph.final.has_own_predictors:
            # The designs stay, which is most of the work for a simulated data set.
            changed.chain = self.chain.ending(self.chain.final.with_response(space.data[response]))
        else:
            changed.chain = self._chain_on(space)
        return changed

    def thinned(self, factor: int) -> Self | None:
        n_rows = self.chain.final.n_rows
        if self.chain.intermediates and self.chain.final.width > n_rows // factor:
            return None
        # One row from each run of rows: neither sorted nor periodic data can bias that.
        starts = np.arange(0, n_rows - factor + 1, factor)
        rows = starts + np.random.default_rng(0).integers(factor, size=starts.size)
        weights = np.ones(rows.size) if self.weights is None else self.weights[rows]
        return self.keeping(rows).weighted(weights * (n_rows / rows.size))

    def keeping(self, rows: Indices) -> Self:
        """The term of these rows alone, without weights."""
        changed = self.weighted(None)
        changed.chain = self.chain.ending(self.chain.final.keeping(rows))
        return changed

    @cached_property
    def method(self) -> Derivatives:
        functions = [f for f in self.chain.intermediates.values() if isinstance(f, GraphFunction)]
        exact = self._graph.gives(Order.HESSIAN) and all(f.has_derivative(2) for f in functions)
        return Derivatives.EXACT_BY_ROWS if exact else Derivatives.DIFFERENCED_GRADIENT

    def _total(self, x: Vector) -> float:
        return self.chain.final.total(self.chain.forward(x), self.weights)

    @np.errstate(all="ignore")
    def pointwise(self, x: Vector) -> Vector:
        return self.chain.final.outputs(Order.VALUE, self.chain.forward(x))[0]

    @np.errstate(all="ignore")
    def score(self, x: Vector) -> Vector:
        return self.chain.derivatives(Order.GRADIENT, x, self.weights)[1]

    def scores(self, x: Vector) -> Matrix:
        return self.row_slopes(x, np.eye(x.size))

    @np.errstate(all="ignore")
    def row_slopes(self, x: Vector, directions: Matrix) -> Matrix:
        at = self.chain.forward(x)
        return self.chain.final.pushforward(at, self.chain.extended(at, directions))

    def _exact_expansion(self, x: Vector, basis: Matrix | None) -> Expansion:
        total, score, hessian = self.chain.derivatives(Order.HESSIAN, x, self.weights, basis)
        value = -np.inf if np.isnan(total) else total
        return Expansion(value, score if basis is None else score @ basis, _negated(hessian))

    @np.errstate(all="ignore")
    def curvature(self, x: Vector) -> Matrix | None:
        if not (self.has_exact_information and self._graph.final.is_nonlinear):
            return None
        return _negated(self.chain.derivatives(Order.GAUSS_NEWTON, x, self.weights)[2])

    @np.errstate(all="ignore")
    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        kernel, region = self.chain.final, self._graph.final
        if region.is_nonlinear or super().may_have_several_maxima(x, unbounded):
            return True
        if not self.has_exact_information:
            return False
        # A row whose log density is convex in a location is an outlier of a heavy tail.
        free = np.concatenate([unbounded, np.zeros(kernel.width - x.size, dtype=bool)])
        _, outputs = next(kernel.run(Order.HESSIAN, self.chain.forward(x)))
        in_locations = [
            outputs[len(region.predictors) + region.pair_index[j, j]]
            for j, affine in enumerate(kernel.predictors)
            if any(free[mapping.indices].any() for _, mapping in affine.dense)
        ]
        return any(np.max(second) > _CONVEX * np.max(np.abs(second)) for second in in_locations)


class ProductTerm(TermLikelihood):
    """The general path: a Hessian-vector product for each parameter."""

    def __init__(self, term: Term, space: Space, backend: str) -> None:
        super().__init__(term, space)
        self._has_scan = bool(nodes_of([term.logp], Scan))
        self.function = GraphFunction(with_pymc_rewrites(term.logp), space, backend)

    def with_space(self, space: Space) -> Self:
        changed = copy.copy(self)
        changed.space, changed.function = space, self.function.with_data(space.data)
        return changed

    @cached_property
    def method(self) -> Derivatives:
        if not self.function.has_derivative(1):
            return Derivatives.DIFFERENCED_VALUE
        # A Scan's second derivative takes longer to build and run than differences do.
        if self._has_scan or not self.function.has_derivative(2):
            return Derivatives.DIFFERENCED_GRADIENT
        return Derivatives.EXACT_BY_PRODUCTS

    def _total(self, x: Vector) -> float:
        return float(times_weights(self.pointwise(x), self.weights).sum())

    def pointwise(self, x: Vector) -> Vector:
        return self.function.value(x)

    def score(self, x: Vector) -> Vector:
        if self.method is Derivatives.DIFFERENCED_VALUE:
            return super().score(x)
        return self.function.pullback(x, self.counts.reshape(self.term.shape))

    def scores(self, x: Vector) -> Matrix:
        if self._has_scan or self.method is Derivatives.DIFFERENCED_VALUE:
            return super().scores(x)
        return self.function.jacobian(x)

    def _exact_expansion(self, x: Vector, basis: Matrix | None) -> Expansion:
        cotangent = self.counts.reshape(self.term.shape)
        score, hessian = self.score(x), self.function.hessian_products(x, cotangent, basis)
        if basis is not None:
            score, hessian = score @ basis, basis.T @ hessian
        return Expansion(self.value(x), score, -(hessian + hessian.T) / 2)


def term_likelihood(
    term: Term, space: Space, anchor: Vector, *, by_rows: bool | None = None, backend: str = "auto"
) -> TermLikelihood:
    """The quicker path for this graph, or the one that ``by_rows`` asks for."""
    graph = None if by_rows is False else _decomposed(term, space)
    if graph and (by_rows or _rows_pay(graph, space, anchor, most_intermediates=1)):
        return RowTerm(term, space, graph, anchor, backend)
    if graph and term.n_rows >= _MANY_ROWS and len(term.shape) == 1:
        # Without the response, no column passes for the mean of a nonlinear regression.
        graph = _decomposed(replace(term, logp=by_columns(term.logp), observed=None), space)
        if graph and _rows_pay(graph, space, anchor, most_intermediates=_FEW_ELEMENTS):
            return RowTerm(term, space, graph, anchor, backend)
    return ProductTerm(term, space, backend)


def _decomposed(term: Term, space: Space) -> Decomposition | None:
    """The term's regions, or None if they lack a first derivative or a parameter."""
    inputs = list(space.inputs)
    if not depends_on([term.logp], inputs, smoothly=True):
        return None
    logp = with_products(term.logp, inputs) if term.n_rows >= _MANY_ROWS else term.logp
    graph = Decomposition(logp, inputs, term.observed)
    others = (GraphFunction(v, space) for v, region in graph.intermediates.items() if not region)
    has_gradient = graph.gives(Order.GRADIENT) and all(f.has_derivative(1) for f in others)
    return graph if has_gradient else None


def _rows_pay(graph: Decomposition, space: Space, anchor: Vector, most_intermediates: int) -> bool:
    is_few, intermediates = space.size <= _FEW_PARAMETERS, list(graph.intermediates)
    has_many_predictors = len(graph.final.predictors) > _MOST_PREDICTORS
    if (is_few and has_many_predictors) or nodes_of(intermediates, Scan):
        return False
    sizes = [np.size(value) for value in evaluate(intermediates, space.values(anchor))]
    if is_few:
        return sum(sizes) <= _FEW_ELEMENTS and len(sizes) <= most_intermediates
    pairs = zip(sizes, graph.intermediates.values(), strict=True)
    return sum(size for size, region in pairs if not region) <= _FEW_ELEMENTS


def _negated(matrix: Matrix | Sparse) -> Matrix:
    return -matrix if isinstance(matrix, np.ndarray) else (-matrix).toarray()
