"""One term of a model as a ``Likelihood``: through its rows where that pays, else as a whole."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Self

import numpy as np
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from scipy import sparse

from ppmle.arrays import Indices, Mask, Matrix, Vector
from ppmle.graph.analysis.dependence import dependents
from ppmle.graph.evaluation.program import IMPOSSIBLE, evaluate
from ppmle.graph.rewrites.columns import by_columns
from ppmle.graph.rewrites.library import with_pymc_rewrites
from ppmle.graph.rewrites.simplify import with_products
from ppmle.likelihood import differences
from ppmle.likelihood.function import GraphFunction, NoDerivative
from ppmle.likelihood.protocol import Derivatives, Expansion, Likelihood
from ppmle.likelihood.rowwise.chain_rule import BENDS, GAUSS_NEWTON, SLOPES, ChainRule
from ppmle.likelihood.rowwise.regions import Decomposition
from ppmle.model.distribution.structure import is_discrete
from ppmle.model.space import Space
from ppmle.model.terms import Term

# With few parameters, a Hessian-vector product for each beats sparse algebra on large heads.
_FEW_PARAMETERS = 40
_SMALL_HEADS = 60
_MOST_PREDICTORS = 16
# From here, the passes save more than it costs to differentiate a row that has many predictors.
_MANY_ROWS = 10_000


def _quietly[F: Callable[..., Any]](method: F) -> F:
    @wraps(method)
    def quiet(*arguments: Any, **options: Any) -> Any:
        with np.errstate(all="ignore"):
            return method(*arguments, **options)

    return quiet  # type: ignore[return-value]


class TermLikelihood(Likelihood):
    """What the two paths share. Each falls back on differences where a derivative is missing."""

    def __init__(self, term: Term, space: Space, backend: str) -> None:
        self.term, self.space, self._backend = term, space, backend
        self.size = space.size
        self._weights: Vector | None = None

    @property
    def way(self) -> Derivatives:
        raise NotImplementedError

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        return (self.way,)

    @property
    def weights(self) -> Vector | None:
        return self._weights

    def weighted(self, weights: Vector | None) -> Self:
        changed = copy.copy(self)
        changed._weights = weights
        return changed

    def with_space(self, space: Space) -> Self:
        """The same graphs on the data that this space holds."""
        raise NotImplementedError

    @property
    def is_probability(self) -> bool:
        return self.term.distribution is not None and is_discrete(self.term.distribution)

    @_quietly
    def value(self, x: Vector) -> float:
        try:
            total = self._total(x)
        except IMPOSSIBLE:
            return -np.inf
        return -np.inf if np.isnan(total) else total

    @_quietly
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

    def _total(self, x: Vector) -> float:
        raise NotImplementedError

    def _exact_expansion(self, x: Vector, basis: Matrix | None) -> Expansion:
        raise NotImplementedError


class RowTerm(TermLikelihood):
    """The Hessian as a sum of ``Jᵀ diag(w) J`` over pairs of predictors."""

    def __init__(
        self, term: Term, space: Space, parts: Decomposition, anchor: Vector, backend: str
    ) -> None:
        super().__init__(term, space, backend)
        self._anchor = anchor
        self.network = ChainRule(parts, space, anchor, term.shape, backend)

    def with_space(self, space: Space) -> Self:
        changed = copy.copy(self)
        changed.space = space
        changed.network = ChainRule(
            self.network.parts, space, self._anchor, self.term.shape, self._backend
        )
        return changed

    def thinned(self, factor: int) -> Self | None:
        n_rows = self.network.top.n_rows
        if self.network.heads and self.network.width > n_rows // factor:
            return None
        # One row from each run of rows: neither sorted nor periodic data can bias that.
        starts = np.arange(0, n_rows - factor + 1, factor)
        rows = starts + np.random.default_rng(0).integers(factor, size=starts.size)
        weights = np.ones(rows.size) if self._weights is None else self._weights[rows]
        return self.keeping(rows).weighted(weights * (n_rows / rows.size))

    def keeping(self, rows: Indices) -> Self:
        """The term of these rows alone, without weights."""
        changed = self.weighted(None)
        changed.network = copy.copy(self.network)
        changed.network.top = self.network.top.keeping(rows)
        return changed

    @cached_property
    def way(self) -> Derivatives:
        parts = self.network.parts
        try:
            for region in [parts.top, *parts.heads.values()]:
                _ = region and region.bends
        except NoDerivative:
            return Derivatives.DIFFERENCED_GRADIENT
        whole = [head for head in self.network.heads.values() if isinstance(head, GraphFunction)]
        exact = all(head.has_derivative(2) for head in whole)
        return Derivatives.EXACT_BY_ROWS if exact else Derivatives.DIFFERENCED_GRADIENT

    def _total(self, x: Vector) -> float:
        return self.network.total(x, self._weights)

    @_quietly
    def pointwise(self, x: Vector) -> Vector:
        return self.network.rows(x)

    @_quietly
    def score(self, x: Vector) -> Vector:
        return self.network.derivatives(x, self._weights, SLOPES)[1]

    @_quietly
    def scores(self, x: Vector) -> Matrix:
        return self.network.row_slopes(x)

    def _exact_expansion(self, x: Vector, basis: Matrix | None) -> Expansion:
        total, score, hessian = self.network.derivatives(x, self._weights, BENDS, basis)
        value = -np.inf if np.isnan(total) else total
        return Expansion(value, score if basis is None else score @ basis, _negated(hessian))

    @_quietly
    def curvature(self, x: Vector) -> Matrix | None:
        if self.way is not Derivatives.EXACT_BY_ROWS or not self.network.parts.top.is_nonlinear:
            return None
        return _negated(self.network.derivatives(x, self._weights, GAUSS_NEWTON)[2])

    @_quietly
    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        network, top = self.network, self.network.top
        if self.term.is_mixture or top.region.is_nonlinear:
            return True
        if self.way is not Derivatives.EXACT_BY_ROWS:
            return False
        # A row whose log density is convex in a location is an outlier of a heavy tail.
        free = np.concatenate([unbounded, np.zeros(network.width - x.size, dtype=bool)])
        locations = [
            len(top.designs) + top.region.pairs.index((j, j))
            for j, affine in enumerate(top.predictors)
            if any(free[mixing.indices].any() for _, mixing in affine.pieces)
        ]
        state = network.forward(x)
        _, _, outputs = next(top.run(top.region.bend_program, state.s, state.signals[top]))
        return any(np.max(outputs[k]) > 1e-6 * np.max(np.abs(outputs[k])) for k in locations)


class WholeTerm(TermLikelihood):
    """The general path: a Hessian-vector product for each parameter."""

    def __init__(self, term: Term, space: Space, anchor: Vector, backend: str) -> None:
        super().__init__(term, space, backend)
        self._anchor = anchor
        self._has_scan = any(isinstance(node.op, Scan) for node in toposort([term.logp]))
        self.function = GraphFunction(with_pymc_rewrites(term.logp), space, backend)

    def with_space(self, space: Space) -> Self:
        changed = copy.copy(self)
        changed.space, changed.function = space, self.function.with_data(space.data)
        return changed

    @cached_property
    def way(self) -> Derivatives:
        if not self.function.has_derivative(1):
            return Derivatives.DIFFERENCED_VALUE
        # A Scan's second derivative takes longer to build and run than differences do.
        if self._has_scan or not self.function.has_derivative(2):
            return Derivatives.DIFFERENCED_GRADIENT
        return Derivatives.EXACT_BY_PRODUCTS

    def _total(self, x: Vector) -> float:
        rows = self.pointwise(x)
        if self._weights is None:
            return float(rows.sum())
        return float(np.where(self._weights == 0, 0, rows) @ self._weights)

    def pointwise(self, x: Vector) -> Vector:
        return self.function.value(x)

    def score(self, x: Vector) -> Vector:
        if self.way is Derivatives.DIFFERENCED_VALUE:
            return super().score(x)
        return self.function.pullback(x, self._cotangent)

    def scores(self, x: Vector) -> Matrix:
        if self._has_scan or self.way is Derivatives.DIFFERENCED_VALUE:
            return super().scores(x)
        return self.function.jacobian(x)

    def _exact_expansion(self, x: Vector, basis: Matrix | None) -> Expansion:
        score, hessian = self.score(x), self.function.curvature(x, self._cotangent, basis)
        if basis is not None:
            score, hessian = score @ basis, basis.T @ hessian
        return Expansion(self.value(x), score, -(hessian + hessian.T) / 2)

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return self.term.is_mixture

    @property
    def _cotangent(self) -> Matrix:
        weights = np.ones(self.term.n_rows) if self._weights is None else self._weights
        return weights.reshape(self.term.shape)


def term_likelihood(
    term: Term, space: Space, anchor: Vector, *, by_rows: bool | None = None, backend: str = "auto"
) -> TermLikelihood:
    """The quicker path for this graph, or the one that ``by_rows`` asks for."""
    parts = None if by_rows is False else decompose(term, space)
    if parts and (by_rows or _rows_pay(parts, space, anchor)):
        return RowTerm(term, space, parts, anchor, backend)
    if parts and term.n_rows >= _MANY_ROWS and len(term.shape) == 1:
        # Without the response, no column passes for the mean of a nonlinear regression.
        parts = decompose(replace(term, logp=by_columns(term.logp), observed=None), space)
        if parts and _rows_pay(parts, space, anchor, most_heads=_SMALL_HEADS):
            return RowTerm(term, space, parts, anchor, backend)
    return WholeTerm(term, space, anchor, backend)


def decompose(term: Term, space: Space) -> Decomposition | None:
    """The term's regions, or None if they lack a first derivative or a parameter."""
    sources = list(space.inputs)
    if term.logp not in dependents([term.logp], sources, smoothly=True):
        return None
    logp = with_products(term.logp, sources) if term.n_rows >= _MANY_ROWS else term.logp
    parts = Decomposition(logp, sources, term.observed)
    try:
        for head, region in [*parts.heads.items(), (logp, parts.top)]:
            if region:
                _ = region.slopes
            elif not GraphFunction(head, space).has_derivative(1):
                return None
    except NoDerivative:
        return None
    return parts


def _rows_pay(parts: Decomposition, space: Space, anchor: Vector, most_heads: int = 1) -> bool:
    if len(parts.top.predictors) > _MOST_PREDICTORS and space.size <= _FEW_PARAMETERS:
        return False
    if any(isinstance(node.op, Scan) for node in toposort(list(parts.heads))):
        return False
    sizes = [np.size(value) for value in evaluate(list(parts.heads), space.values(anchor))]
    if space.size <= _FEW_PARAMETERS:
        return sum(sizes) <= _SMALL_HEADS and len(sizes) <= most_heads
    whole = [size for size, region in zip(sizes, parts.heads.values(), strict=True) if not region]
    return sum(whole) <= _SMALL_HEADS


def _negated(matrix: Any) -> Matrix:
    return (-matrix).toarray() if sparse.issparse(matrix) else -matrix
