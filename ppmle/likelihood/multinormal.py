"""A multivariate normal whose rows share one covariance, differentiated in closed form.

With residuals r, precision P and a = P r, a row's log density has the differentials

    d = ½ aᵀ dΣ a - ½ tr(P dΣ) - aᵀ dr,    d² = ½ tr(P dΣ P dΣ) - (dr - dΣ a)ᵀ P (dr - dΣ a),

so PyTensor is left to differentiate r and Σ, and never a factorisation.
"""

import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from pytensor.graph import Variable
from pytensor.scan.op import Scan
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.random.basic import MvNormalRV
from scipy.linalg import blas, lapack

from ppmle.arrays import Array, Mask, Matrix, Vector, times_weights
from ppmle.graph.analysis.dependence import value_ancestors
from ppmle.graph.analysis.nodes import core_op, nodes_of, operands, unpadded
from ppmle.graph.evaluation.program import IMPOSSIBLE
from ppmle.graph.rebuilding import building
from ppmle.graph.rewrites.entries import Entries, with_shapes_known
from ppmle.likelihood.function import GraphFunction
from ppmle.likelihood.protocol import Derivatives, Expansion
from ppmle.likelihood.terms import TermLikelihood, term_likelihood
from ppmle.model.space import Space
from ppmle.model.terms import Term
from ppmle.tolerances import CANCELLED

# The derivatives of the residuals and of the covariance are held whole, up to this many numbers.
_MOST_CELLS = 300_000_000
# From this side, an elementwise covariance repays the longer set-up of the path by rows.
_LARGE_MATRIX = 150


@dataclass(frozen=True, eq=False)
class _State:
    """The density at one point. ``factor`` is the covariance's, in its lower triangle."""

    x: Vector
    factor: Matrix
    residuals: Matrix

    def whiten(self, rows: Matrix) -> Matrix:
        return lapack.dtrtrs(self.factor, rows.T, lower=True)[0].T if rows.size else rows

    @cached_property
    def whitened(self) -> Matrix:
        return self.whiten(self.residuals)

    @cached_property
    def pointwise(self) -> Vector:
        constant = len(self.factor) * np.log(2 * np.pi) / 2 + np.log(self.factor.diagonal()).sum()
        return -np.vecdot(self.whitened, self.whitened) / 2 - constant

    @cached_property
    def pulls(self) -> Matrix:
        """Each row's residuals, times the precision."""
        return lapack.dpotrs(self.factor, self.residuals.T, lower=True)[0].T

    @cached_property
    def precision(self) -> Matrix:
        """In its lower triangle, with zeros above."""
        return lapack.dpotri(self.factor, lower=True)[0]


class MultinormalTerm(TermLikelihood):
    """The rows of ``_entries`` are those of the covariance's lower triangle, column by column."""

    def __init__(
        self, term: Term, space: Space, residuals: GraphFunction, entries: TermLikelihood
    ) -> None:
        super().__init__(term, space)
        self._residuals, self._entries = residuals, entries
        self._side = side = term.observed_shape[-1]
        self._triangle: Mask = np.tri(side, dtype=bool).T.copy()
        self._diagonal = np.cumsum(np.arange(side, 0, -1)) - np.arange(side, 0, -1)
        self._in_covariance = _used_by(entries.term.logp, space)
        self._latest: _State | None = None
        self._fisher: tuple[_State, Vector | None, Matrix] | None = None

    def with_space(self, space: Space) -> Self:
        changed = copy.copy(self)
        changed.space, changed._latest = space, None
        changed._residuals = self._residuals.with_data(space.data)
        changed._entries = self._entries.with_space(space)
        return changed

    @cached_property
    def method(self) -> Derivatives:
        return Derivatives.EXACT_BY_COVARIANCE

    def _total(self, x: Vector) -> float:
        return float(times_weights(self.pointwise(x), self.weights).sum())

    @np.errstate(all="ignore")
    def pointwise(self, x: Vector) -> Vector:
        state = self._state(x)
        return np.full(self.term.n_rows, -np.inf) if state is None else state.pointwise.copy()

    @np.errstate(all="ignore")
    def score(self, x: Vector) -> Vector:
        if (state := self._state(x)) is None:
            return np.full(x.size, np.nan)
        by_residuals, by_entries = self._slopes(state)
        return self._residuals.pullback(x, by_residuals) + self._entries.weighted(by_entries).score(
            x
        )

    @np.errstate(all="ignore")
    def scores(self, x: Vector) -> Matrix:
        if (state := self._state(x)) is None:
            return np.full((self.term.n_rows, x.size), np.nan)
        rows, scores = state.whitened, np.zeros((self.term.n_rows, x.size))
        in_mean, moves = self._moves(state, np.eye(x.size))
        scores[:, in_mean] = -np.einsum("jik,ik->ij", moves, rows)
        in_covariance, changes = self._changes(state, np.eye(x.size))
        for j, change in zip(np.flatnonzero(in_covariance), changes, strict=True):
            scores[:, j] += (np.vecdot(_times_symmetric(rows, change), rows) - change.trace()) / 2
        return scores

    @np.errstate(all="ignore")
    def curvature(self, x: Vector) -> Matrix | None:
        """The expected information, a by-product of the observed one.

        Not where it is singular, as at loadings of zero: its steps could not leave that saddle.
        """
        if (state := self._state(x)) is None:
            return None
        if not (self._fisher and self._fisher[0] is state and self._fisher[1] is self.weights):
            self._fisher = state, self.weights, self._informations(state, np.eye(x.size))[0]
        own = self._fisher[2][np.ix_(self._in_covariance, self._in_covariance)]
        scaled = own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))
        is_regular = np.isfinite(scaled).all() and (np.linalg.eigvalsh(scaled) > CANCELLED).all()
        return self._fisher[2] if is_regular else None

    def _exact_expansion(self, x: Vector, basis: Matrix | None) -> Expansion:
        directions = np.eye(x.size) if basis is None else basis
        if (state := self._state(x)) is None:
            unknown = np.full((directions.shape[1],) * 2, np.nan)
            return Expansion(-np.inf, unknown.diagonal().copy(), unknown)
        by_residuals, by_entries = self._slopes(state)
        _, score, information = self._entries.weighted(by_entries).expand(x, basis)
        score = score + self._residuals.pullback(x, by_residuals) @ directions
        expected, observed = self._informations(state, directions)
        if basis is None:
            self._fisher = state, self.weights, expected
        information = information + observed
        information -= directions.T @ self._residuals.hessian_products(x, by_residuals, basis)
        return Expansion(self.value(x), score, (information + information.T) / 2)

    def _state(self, x: Vector) -> _State | None:
        """None where the covariance is not positive definite."""
        if (state := self._latest) is not None and np.array_equal(state.x, x):
            return state
        try:
            entries, residuals = self._entries.pointwise(x), self._residuals.array(x)
        except IMPOSSIBLE:
            return None
        factor, failed = lapack.dpotrf(
            self._lower(entries), lower=True, clean=False, overwrite_a=True
        )
        if failed or not np.isfinite(factor.diagonal()).all():
            return None
        self._latest = state = _State(x.copy(), factor, residuals.reshape(-1, self._side))
        return state

    def _lower(self, entries: Vector) -> Matrix:
        """The triangle, in the order of memory that LAPACK takes without a copy."""
        matrix = np.zeros(self._triangle.shape)
        matrix[self._triangle] = entries
        return matrix.T

    def _slopes(self, state: _State) -> tuple[Array, Vector]:
        """The derivatives in the residuals, and in each entry together with its mirror image."""
        counts = self.counts
        counted = state.pulls * counts[:, None]
        by_entries = (counted.T @ state.pulls)[self._triangle]
        by_entries -= counts.sum() * state.precision.T[self._triangle]
        by_entries[self._diagonal] /= 2
        return -counted, by_entries

    def _moves(self, state: _State, directions: Matrix) -> tuple[Mask, Array]:
        """The directions that move the residuals, and L⁻¹ dr for each of them and each row."""
        moving = directions[self._residuals.columns].any(axis=0)
        moves = self._residuals.jacobian(state.x, directions[:, moving]).T.reshape(-1, self._side)
        return moving, state.whiten(moves).reshape(-1, self.term.n_rows, self._side)

    def _changes(self, state: _State, directions: Matrix) -> tuple[Mask, list[Matrix]]:
        """The directions that change the covariance, and the triangle of L⁻¹ dΣ L⁻ᵀ for each."""
        moving = directions[self._in_covariance].any(axis=0)
        slopes = self._entries.row_slopes(state.x, directions[:, moving]).T if moving.any() else ()
        whiten = partial(lapack.dsygst, b=state.factor, lower=True, overwrite_a=True)
        return moving, [whiten(self._lower(entries))[0] for entries in slopes]

    def _informations(self, state: _State, directions: Matrix) -> tuple[Matrix, Matrix]:
        """The expected information, and what the observed one would be if r and Σ were linear."""
        in_mean, moves = self._moves(state, directions)
        in_covariance, changes = self._changes(state, directions)
        roots = np.sqrt(self.counts)[:, None]
        moves, rows = moves * roots, state.whitened * roots
        expected = np.zeros((in_mean.size, in_mean.size))
        expected[np.ix_(in_mean, in_mean)] = _inner(moves, moves)
        if not changes:
            return expected, expected
        if len(rows) > self._side:
            # Many rows meet the covariance only within the span of their residuals.
            span, rows = np.linalg.qr(rows)
            moves = span.T @ moves
        turned = np.array([_times_symmetric(rows, change) for change in changes])
        triangles = np.array([change.T for change in changes])
        diagonals = triangles.diagonal(axis1=1, axis2=2)
        traces = self.counts.sum() * (_inner(triangles, triangles) - diagonals @ diagonals.T / 2)
        observed, cross = expected.copy(), np.zeros_like(expected)
        cross[np.ix_(in_mean, in_covariance)] = _inner(moves, turned)
        expected[np.ix_(in_covariance, in_covariance)] += traces
        observed[np.ix_(in_covariance, in_covariance)] += _inner(turned, turned) - traces
        return expected, observed - cross - cross.T


def _inner(left: Array, right: Array) -> Matrix:
    """The inner product of each matrix of one stack with each of another."""
    size = left.shape[1] * left.shape[2]
    return left.reshape(-1, size) @ right.reshape(-1, size).T


def _times_symmetric(rows: Matrix, lower: Matrix) -> Matrix:
    return blas.dsymm(1.0, lower, rows.T, lower=True).T


def multinormal_term(term: Term, space: Space, anchor: Vector) -> MultinormalTerm | None:
    """The term, if it is a normal with one covariance and all that makes it has two derivatives."""
    if term.observed is None or not operands(term.definition, MvNormalRV):
        return None
    side, inputs = term.observed_shape[-1], list(space.inputs)
    if (found := _residuals_and_covariance(term.logp, term.observed)) is None or nodes_of(
        [term.logp], Scan
    ):
        return None
    with building():
        residuals, covariance = with_shapes_known(found, space.values(anchor))
        columns, rows = np.triu_indices(side)
        entries = Entries(covariance, rows, columns, inputs)
        mean = GraphFunction(residuals.reshape((term.n_rows, side)), space)
    n_cells = side * (mean.columns.size * term.n_rows + side * _used_by(covariance, space).sum())
    if n_cells > _MOST_CELLS:
        return None
    by_rows = entries.is_elementwise and side >= _LARGE_MATRIX
    matrix = Term(term.name, entries.vector, rows.shape, None)
    likelihood = term_likelihood(matrix, space, anchor, by_rows=by_rows)
    is_exact = likelihood.has_exact_information and mean.has_derivative(2)
    return MultinormalTerm(term, space, mean, likelihood) if is_exact else None


def _residuals_and_covariance(logp: Variable, observed: Variable) -> list[Variable] | None:
    """Those of the last solve in the graph. It is the density's own if no data get past it."""
    solves = nodes_of([logp], SolveTriangular)
    if not solves or observed in value_ancestors([logp], blocked=solves[-1:]):
        return None
    factor, residuals = solves[-1].inputs
    factor = unpadded(factor)
    if not (factor.owner and isinstance(core_op(factor.owner), Cholesky)):
        return None
    covariance = unpadded(factor.owner.inputs[0])
    return [residuals, covariance] if covariance.ndim == 2 else None


def _used_by(graph: Variable, space: Space) -> Mask:
    return space.mask(*(parameter.name for parameter in space.parameters_in([graph])))
