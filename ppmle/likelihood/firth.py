"""Firth's penalised log-likelihood, l + ½ log det I, with I the expected information."""

import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from ppmle.arrays import Mask, Matrix, Vector, axes_of
from ppmle.graph.evaluation.program import Values
from ppmle.likelihood import differences
from ppmle.likelihood.expectation import ByPredictors, RowMoments, exact_expectation
from ppmle.likelihood.function import GraphFunction, joined
from ppmle.likelihood.plain import ModelLikelihood
from ppmle.likelihood.protocol import Derivatives, Expansion, Expectation, Likelihood
from ppmle.model.response.quadrature import NotExact

# Pivots of the information on a unit diagonal: below the first, the sum is done again in the
# basis that it suggests; below the second, it is singular.
_ILL_CONDITIONED, _SINGULAR = 1e-2, 3e-8
# In that basis the diagonal should be 1. Below this, the first sum saw only its own rounding.
_LEAST_DIAGONAL = 0.1

# Those of the terms that have them. Where the penalty has an exact gradient, all do.
type _Moments = dict[Expectation, RowMoments]


class _Penalty(NamedTuple):
    value: float
    # C, where C Cᵀ is the inverse of the information.
    covariance_factor: Matrix
    moments: _Moments


class FirthLikelihood(Likelihood):
    """The rows and their scores are those of the plain likelihood; the penalty belongs to none."""

    def __init__(self, plain: ModelLikelihood, free: Mask) -> None:
        self.plain, self.size, self.weights = plain, plain.size, plain.weights
        self._axes = axes_of(free)
        self._terms = [exact_expectation(part) for part in plain.parts]
        space = plain.graph.space
        is_plain = all(p.is_plain for p in space.parameters)
        naturals = [p.natural for p in space.parameters]
        self._natural = None if is_plain else GraphFunction(joined(naturals), space)
        self._has_gradient = is_plain and all(
            isinstance(term, ByPredictors) and term.is_affine for term in self._terms
        )

    def value(self, x: Vector) -> float:
        total = self.plain.value(x)
        total += self.penalty(x) if total > -np.inf else 0.0
        return -np.inf if np.isnan(total) else total

    @property
    def unpenalised(self) -> ModelLikelihood:
        return self.plain

    def penalty(self, x: Vector) -> float:
        found = self._penalty_at(x)
        return -np.inf if found is None else found.value

    def score(self, x: Vector) -> Vector:
        here = self._penalty_at(x, with_change=self._has_gradient)
        return self.plain.score(x) + self._gradient(x, here)

    def expand(self, x: Vector, basis: Matrix | None = None) -> Expansion:
        value, score, information = self.plain.expand(x, basis)
        here = self._penalty_at(x, with_change=self._has_gradient) if value > -np.inf else None
        if here is None:
            return Expansion(-np.inf, score * np.nan, information * np.nan)
        directions = np.eye(self.size) if basis is None else basis
        # Fixed coordinates are never moved.
        directions = directions * self._axes.any(axis=1)[:, None]
        gradient = self._gradient(x, here)
        return Expansion(
            value + here.value,
            score + (gradient if basis is None else gradient @ basis),
            information - self._hessian(x, here, directions),
        )

    def curvature(self, x: Vector) -> Matrix | None:
        return self.plain.curvature(x)

    def expected_information(self, x: Vector) -> Matrix:
        """That of the free coordinates. Raises ``NotExact``."""
        return self._information(x, self._axes, {})

    def pointwise(self, x: Vector) -> Vector:
        return self.plain.pointwise(x)

    def scores(self, x: Vector) -> Matrix:
        return self.plain.scores(x)

    def weighted(self, weights: Vector | None) -> Self:
        changed = copy.copy(self)
        changed.plain, changed.weights = self.plain.weighted(weights), weights
        return changed

    def with_data(self, changes: Values) -> Self:
        changed = copy.copy(self)
        changed.plain = self.plain.with_data(changes)
        # An expectation over a response does not depend on that response's data.
        if any(set(changes) - {part.term.observed} for part in self.plain.parts):
            changed._terms = [exact_expectation(part) for part in changed.plain.parts]
        return changed

    @property
    def derivatives(self) -> tuple[Derivatives, ...]:
        exact = self._has_gradient
        return (Derivatives.DIFFERENCED_GRADIENT if exact else Derivatives.DIFFERENCED_VALUE,)

    def may_have_several_maxima(self, x: Vector, unbounded: Mask) -> bool:
        return self.plain.may_have_several_maxima(x, unbounded)

    @property
    def _counts(self) -> dict[Expectation, Vector]:
        return {term: part.counts for term, part in zip(self._terms, self.plain.parts, strict=True)}

    @np.errstate(all="ignore")
    def _penalty_at(self, x: Vector, *, with_change: bool = False) -> _Penalty | None:
        """None where the information is singular or cannot be computed."""
        factor, value = self._axes, 0.0
        try:
            by_rows = [term for term in self._terms if isinstance(term, ByPredictors)]
            moments: _Moments = {term: term.moments(x, with_change=with_change) for term in by_rows}
            for is_again in (False, True):
                information = self._information(x, factor, moments)
                if is_again and information.diagonal().min() < _LEAST_DIAGONAL:
                    return None
                change, pivot = _whitening(information)
                factor, value = factor @ change, value - np.log(change.diagonal()).sum()
                if pivot > _ILL_CONDITIONED:
                    break
            return _Penalty(float(value) - self._log_volume(x), factor, moments)
        except (NotExact, np.linalg.LinAlgError):
            return None

    def _information(self, x: Vector, basis: Matrix, known: _Moments) -> Matrix:
        shares = [
            known[term].gram(basis, counts) if term in known else term.information(x, basis, counts)
            for term, counts in self._counts.items()
        ]
        return np.sum(shares, axis=0)

    def _log_volume(self, x: Vector) -> float:
        """What moves the determinant from the coordinates to the natural scale."""
        if self._natural is None:
            return 0.0
        jacobian = self._natural.jacobian(x, self._axes)
        return float(np.linalg.slogdet(jacobian.T @ jacobian)[1] / 2)

    def _gradient(self, x: Vector, here: _Penalty | None) -> Vector:
        """That of the penalty."""
        if here is None:
            return np.full(self.size, np.nan)
        if not self._has_gradient:
            steps = differences.likelihood_steps(self.value, x, self._axes)
            return self._axes @ differences.jacobian(self.penalty, x, self._axes, steps)
        factor, terms = here.covariance_factor, self._counts.items()
        return np.sum([here.moments[t].log_det_gradient(factor, c) for t, c in terms], axis=0) / 2

    def _hessian(self, x: Vector, here: _Penalty, directions: Matrix) -> Matrix:
        """That of the penalty. It is the small part, so differences of second order will do."""
        if not self._has_gradient:
            steps = differences.likelihood_steps(self.value, x, directions) / 3
            return differences.hessian_from_values(
                self.penalty, x, directions, steps, here.value, extrapolate=False
            )

        def gradient(point: Vector) -> Vector:
            return self._gradient(point, self._penalty_at(point, with_change=True)) @ directions

        with np.errstate(divide="ignore"):
            steps = differences.STEP / 10 / self._lengths(here, directions)
        moving = directions * np.isfinite(steps)
        columns = differences.jacobian(gradient, x, moving, steps, differences.SECOND_ORDER)
        return differences.symmetrised(columns)

    def _lengths(self, here: _Penalty, directions: Matrix) -> Vector:
        """Each direction's length in standard errors, or in predictors where errors are huge."""
        lengths = np.zeros(directions.shape[1])
        for term, counts in self._counts.items():
            moments = here.moments[term]
            reach = np.abs(moments.tangents(directions)) / (1 + abs(moments.predictors))[..., None]
            own = np.sqrt(moments.gram(directions, counts).diagonal())
            lengths = np.maximum(lengths, np.maximum(own, reach.max(axis=(0, 1))))
        return lengths


def _whitening(information: Matrix) -> tuple[Matrix, float]:
    """The triangular change of basis that makes it the identity, and its least pivot."""
    if not information.size:
        return information, 1.0
    scale = np.sqrt(information.diagonal())
    factor = np.linalg.cholesky(information / np.outer(scale, scale))
    if not (pivot := factor.diagonal().min()) > _SINGULAR:
        raise np.linalg.LinAlgError
    return lapack.dtrtri(factor, lower=True)[0].T / scale[:, None], pivot
