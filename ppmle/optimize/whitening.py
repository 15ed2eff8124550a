"""A basis in which the information is the identity, as far as there is any."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.likelihood.protocol import Expansion, Likelihood
from ppmle.optimize.local.quadratic import LARGE, large_factor, submatrix, unit_diagonal

# Eigenvalues of the information on a unit diagonal. Below the first, sums have lost digits
# and are done again in the new basis. Below the second, even that sees only rounding.
_ILL_CONDITIONED, _NULL = 1e-6, 1e-25
_ROUNDING = 1e-15
_LEAST_LOADING = 1e-5  # A coordinate with a smaller share in a flat direction has no part in it.
# The least eigenvalue believed without a second pass: of a likelihood, and of a bare matrix.
_LEAST, _LEAST_OF_MATRIX = 1e-11, 1e-13
# The least curvature of a direction that should have about 1: in the second pass, and in the third.
_SECOND_FLOOR, _THIRD_FLOOR = 1e-12, 1e-3


@dataclass(frozen=True)
class Whitening:
    """``cov_factor`` times its transpose inverts the information. Its columns run from the
    best known direction to the worst.

    ``weak`` holds the directions with no positive curvature.
    """

    cov_factor: Matrix
    weak: Matrix
    score: Vector
    is_ill_conditioned: bool
    # The square root of each coordinate's own information, which makes their moves comparable.
    unit: Vector

    @property
    def decrement(self) -> float:
        """How many standard errors away the maximum is."""
        return float(np.linalg.norm(self.score))

    @property
    def step(self) -> Vector:
        """Newton's step."""
        return self.cov_factor @ self.score

    @property
    def null_space(self) -> Matrix:
        """The span of ``weak`` in echelon form, with unrelated coordinates exactly zero."""
        if not self.weak.size:
            return self.weak
        scaled = np.linalg.qr(self.weak * self.unit[:, None])[0]
        pivots = linalg.qr(scaled.T, pivoting=True, mode="r")[1][: scaled.shape[1]]
        echelon = scaled @ np.linalg.inv(scaled[pivots])
        return np.where(np.abs(echelon) > _LEAST_LOADING, echelon, 0.0) / self.unit[:, None]


def whitening_at(likelihood: Likelihood, x: Vector, here: Expansion, free: Mask) -> Whitening:
    """The whitening of the free coordinates. Their information must be finite."""
    basis, values = _eigenbasis(here.information, free)
    is_ill = bool(values.size and values.min() < _ILL_CONDITIONED)
    unit = _unit(here.information)
    if (likelihood.has_exact_information and not is_ill) or values.size > LARGE or not values.size:
        kept = values > _LEAST
        cov_factor, weak = basis if kept.all() else basis[:, kept], basis[:, ~kept]
        return Whitening(cov_factor, weak, here.score[free] @ cov_factor[free], is_ill, unit)
    floor = np.where(np.abs(values) <= _ROUNDING, _NULL / _ROUNDING, _SECOND_FLOOR)
    again = likelihood.expand(x, basis)
    sound, lost = _orthogonalised(again.information, floor)
    cov_factor, weak = basis @ sound, basis @ lost
    if np.abs(sound).max(initial=0) > 10:
        again = likelihood.expand(x, cov_factor)
        sound, lost = _orthogonalised(again.information, np.full(sound.shape[1], _THIRD_FLOOR))
        cov_factor, weak = cov_factor @ sound, np.hstack([cov_factor @ lost, weak])
    return Whitening(cov_factor, weak, again.score @ sound, is_ill, unit)


def whitening_of(information: Matrix, free: Mask) -> Whitening:
    """The whitening of a matrix that cannot be computed again."""
    basis, values = _eigenbasis(information, free)
    kept, unit = values > _LEAST_OF_MATRIX, _unit(information)
    return Whitening(basis[:, kept], basis[:, ~kept], np.zeros(kept.sum()), False, unit)


def _unit(information: Matrix) -> Vector:
    unit = np.sqrt(np.abs(information.diagonal()))
    return np.where(np.isfinite(unit) & (unit > 0), unit, 1.0)


def _eigenbasis(information: Matrix, free: Mask) -> tuple[Matrix, Vector]:
    """Directions of unit curvature, and how much of it each had on a unit diagonal."""
    scaled, scale = unit_diagonal(submatrix(information, free))
    if scale.size > LARGE and (factor := large_factor(scaled)) is not None:
        vectors = factor.inverse_factor()
        values = 1 / np.einsum("ij,ij->j", vectors, vectors)
    else:
        values, vectors = np.linalg.eigh(scaled)
        values, vectors = values[::-1], vectors[:, ::-1]
        vectors /= np.sqrt(np.maximum(np.abs(values), _ROUNDING))
    vectors /= scale[:, None]
    if free.all():
        return vectors, values
    basis = np.zeros((free.size, scale.size))
    basis[free] = vectors
    return basis, values


def _orthogonalised(information: Matrix, floor: Vector) -> tuple[Matrix, Matrix]:
    """Gram-Schmidt in order: the columns that add more than their floors, and the others."""
    change = np.eye(len(information))
    kept = np.zeros(len(information), dtype=bool)
    known = np.isfinite(information.diagonal())
    information = np.where(np.isfinite(information), information, 0.0)
    for k, column in enumerate(change.T):
        column -= change[:, kept] @ (information[k] @ change[:, kept])
        pivot = column @ information @ column
        if known[k] and pivot > floor[k]:
            column /= np.sqrt(pivot)
            kept[k] = True
    return change[:, kept], change[:, ~kept]
