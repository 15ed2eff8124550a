"""The linear algebra of a quadratic model, up to the best step within a given length."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ppmle.arrays import Mask, Matrix, Vector
from ppmle.likelihood.protocol import Expansion
from ppmle.tolerances import HUGE, NEGATIVE_EIGENVALUE

LARGE = 400  # Above this size an eigendecomposition costs too much beside a few Cholesky factors.
# On a unit diagonal: an eigenvalue that is only rounding, and one that suggests another maximum.
_SMALLEST, _CLEARLY_NEGATIVE = 1e-14, -1e-6
# Shifts of the spectrum: past its lowest value, as a share of that; the first for a factor; and the
# least after a factor has failed.
_PAST_LOWEST, _FIRST_SHIFT, _FAILED_SHIFT = 1e-12, 1e-11, 1e-3


def submatrix(matrix: Matrix, among: Mask) -> Matrix:
    """The block of these coordinates. If that is all of them, it is no copy."""
    return matrix if among.all() else matrix[np.ix_(among, among)]


def is_finite(here: Expansion, free: Mask) -> bool:
    value, score, information = here
    return np.isfinite(value + score[free].sum() + submatrix(information, free).sum())


def conditional_errors(here: Expansion) -> Vector:
    """Each coordinate's standard error if all the others were known."""
    return np.abs(here.information.diagonal()) ** -0.5


def cholesky(matrix: Matrix) -> Matrix | None:
    """The lower factor, or None unless the matrix is positive definite beyond rounding."""
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed or not (factor.diagonal() ** 2 > 10 * _SMALLEST * matrix.diagonal()).all():
        return None
    return factor


@dataclass(frozen=True)
class ArrowheadFactor:
    """The factor ``[[diag(roots), 0], [border, corner]]``, with the ``lone`` coordinates first."""

    lone: Mask
    roots: Vector
    border: Matrix
    corner: Matrix

    def solve(self, right: Vector) -> Vector:
        x, scaled = np.empty(right.size), right[self.lone] / self.roots
        rest = right[~self.lone] - self.border @ scaled
        if rest.size:
            rest = lapack.dpotrs(self.corner, rest, lower=True)[0]
        x[self.lone], x[~self.lone] = (scaled - rest @ self.border) / self.roots, rest
        return x

    def inverse_factor(self) -> Matrix:
        """A matrix whose product with its own transpose is the inverse."""
        count, factor = self.roots.size, np.zeros((self.lone.size,) * 2)
        factor[self.lone, np.arange(count)] = 1 / self.roots
        if self.corner.size:
            corner = lapack.dtrtri(self.corner, lower=True)[0].T
            factor[~self.lone, count:] = corner
            factor[self.lone, count:] = -(self.border / self.roots).T @ corner
        return factor


def large_factor(matrix: Matrix) -> ArrowheadFactor | None:
    """Like ``cholesky``, but the work is cubic only in the coordinates that are linked.

    The levels of an indexed effect are not: no row of the data involves two of them.
    """
    if not ((diagonal := matrix.diagonal()) > 0).all():
        return None
    # The lone coordinates have a diagonal block, and are chosen from the least linked up.
    links, (lone, blocked) = matrix != 0, np.zeros((2, len(matrix)), dtype=bool)
    for j in np.argsort(np.count_nonzero(links, axis=1), kind="stable"):
        if not blocked[j]:
            lone[j] = True
            blocked |= links[j]
    roots = np.sqrt(diagonal[lone])
    border = matrix[np.ix_(~lone, lone)] / roots
    corner = matrix[np.ix_(~lone, ~lone)]
    if corner.size:
        corner -= border @ border.T
        # The transpose is the same memory in the order that LAPACK wants.
        corner, failed = lapack.dpotrf(corner.T, lower=True, overwrite_a=True)
        if failed or not (corner.diagonal() ** 2 > 10 * _SMALLEST * diagonal[~lone]).all():
            return None
    return ArrowheadFactor(lone, roots, border, corner)


def newton_step(score: Vector, information: Matrix) -> Vector | None:
    if score.size > LARGE:
        return None if (arrow := large_factor(information)) is None else arrow.solve(score)
    factor = cholesky(information)
    return None if factor is None else lapack.dpotrs(factor, score, lower=True)[0]


def unit_diagonal(matrix: Matrix) -> tuple[Matrix, Vector]:
    """The matrix rescaled to ±1 on its diagonal, and the scale that does it."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1.0
    return _rescaled(matrix, scale), scale


def _rescaled(matrix: Matrix, scale: Vector) -> Matrix:
    # Beside a vanishing diagonal, an entry can overflow; LAPACK would then fail to converge.
    scaled = matrix / scale
    scaled /= scale[:, None]
    return np.clip(scaled, -HUGE, HUGE, out=scaled)


def made_positive(matrix: Matrix) -> tuple[Matrix, bool]:
    """The matrix with its eigenvalues' signs dropped, and whether any was truly negative."""
    if len(matrix) > LARGE:
        return matrix, bool((matrix.diagonal() < 0).any())
    if not matrix.size or cholesky(matrix) is not None:
        return matrix, False
    scaled, scale = unit_diagonal(matrix)
    values, vectors = np.linalg.eigh(scaled)
    vectors = vectors * scale[:, None]
    return (vectors * np.abs(values)) @ vectors.T, bool(values[0] < _CLEARLY_NEGATIVE)


def is_indefinite(information: Matrix, among: Mask) -> bool:
    block = submatrix(information, among)
    return bool(np.isfinite(block).all()) and made_positive(block)[1]


class Quadratic:
    """The gain ``score @ p - p @ curvature @ p / 2``, with lengths measured as ``|scale * p|``."""

    def __init__(self, score: Vector, curvature: Matrix, scale: Vector, newton: Vector | None):
        self.score, self.curvature, self.scale, self.newton = score, curvature, scale, newton

    def gain(self, step: Vector) -> float:
        return float(step @ (self.score - self.curvature @ step / 2))

    def length(self, step: Vector) -> float:
        return float(np.linalg.norm(self.scale * step))

    def step(self, radius: float) -> tuple[Vector, bool]:
        """The best step, and whether it stops short of the radius."""
        if self.newton is not None and self.length(self.newton) <= radius:
            return self.newton, True
        scaled = (self._by_factors if self.score.size > LARGE else self._by_spectrum)(radius)
        return scaled / self.scale, bool(np.linalg.norm(scaled) < 0.9 * radius)

    @cached_property
    def _scaled(self) -> Matrix:
        return _rescaled(self.curvature, self.scale)

    @cached_property
    def _spectrum(self) -> tuple[Vector, Matrix, Vector]:
        values, vectors = np.linalg.eigh(self._scaled)
        size = max(np.abs(values).max(), 1 / HUGE)
        is_sound = values > NEGATIVE_EIGENVALUE * size
        values = np.where(is_sound, np.maximum(values, _SMALLEST * size), values)
        return values, vectors, (self.score / self.scale) @ vectors

    def _by_spectrum(self, radius: float) -> Vector:
        values, vectors, slopes = self._spectrum
        lifted = values - min(values[0], 0.0)
        shift = 0.0 if values[0] > 0 else -_PAST_LOWEST * values[0]
        shift = max(shift, float(np.max(np.abs(slopes) / radius - lifted)))
        for _ in range(40):
            step = slopes / (lifted + shift)
            length = np.linalg.norm(step)
            if length <= 1.02 * radius:
                break
            # Newton's method on 1 / length, which is nearly linear in the shift.
            shift += (length / radius - 1) / np.sum((step / length) ** 2 / (lifted + shift))
        if values[0] < 0 and length < 0.9 * radius:
            # At a saddle the gradient does not point the way out; the curvature does.
            step[0] += np.copysign(np.sqrt(radius**2 - length**2), step[0])
        return vectors @ step

    def _by_factors(self, radius: float) -> Vector:
        slopes, shift = self.score / self.scale, _FIRST_SHIFT
        step = slopes
        for _ in range(16):
            shifted = self._scaled.copy()
            shifted[np.diag_indices(slopes.size)] += shift
            if (factor := large_factor(shifted)) is None:
                shift = max(10 * shift, _FAILED_SHIFT)
                continue
            step = factor.solve(slopes)
            length = np.linalg.norm(step)
            if length <= 1.3 * radius:
                return step
            shift += (length / radius - 1) * length**2 / float(step @ factor.solve(step))
        return step * radius / np.linalg.norm(step)
