"""Coordinates in which the predictors of random slopes are uncorrelated.

Beside an intercept, a slope on the calendar year makes the covariance all but singular, at the end
of a valley that no search can follow. With an upper triangular B that whitens the predictors, the
covariance is B S Sᵀ Bᵀ, and S is the factor that the model would have if the year were centred.

A lower triangular B would keep the map linear. But S would then begin with the slope, whose
variance is often near zero, and a factor that begins with zero has a level ring.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ppmle.arrays import Mask, Matrix, Vector, axes_of, replaced
from ppmle.likelihood import differences
from ppmle.likelihood.marginal.joint import Joint
from ppmle.model.latent.variances import fixed_effects, scaled_latents
from ppmle.model.support import charts
from ppmle.problem.latent.quadrature import marginal
from ppmle.problem.problem import Problem

# An eigenvalue of the predictors' correlations. Above the first the search needs no help, and below
# the second they are collinear.
_CORRELATED, _COLLINEAR = 2e-2, 1e-13
_RESOLVED = 1e-9  # The least share of an information that differences of the score can show.


class Factor:
    """The coordinates of one covariance factor, and the B of its predictors."""

    def __init__(self, where: slice, whitening: Matrix) -> None:
        self.where, self._whitening = where, whitening
        self._cells = np.tril_indices(len(whitening))

    def entries(self, z: Vector) -> Vector:
        return _lq(self._whitening @ self._matrices(z[self.where]))[0][self._cells]

    def coordinates(self, x: Vector) -> Vector:
        whitened = linalg.solve_triangular(self._whitening, self._matrices(x[self.where]))
        return _lq(whitened)[0][self._cells]

    def jacobian(self, z: Vector) -> Matrix:
        """With B S = L Q, dL is B dS Qᵀ less the turn of L that keeps it triangular."""
        lower, rotation = _lq(self._whitening @ self._matrices(z[self.where]))
        moves = self._whitening @ self._matrices(np.eye(self._cells[0].size)) @ rotation.T
        pivoted = lower + np.diag(lower.diagonal() == 0)
        turns = np.triu(linalg.lapack.dtrtri(pivoted, lower=True)[0] @ moves, 1)
        return (moves - lower @ (turns - turns.mT))[:, *self._cells].T

    def vanished(self, is_held: Mask, is_zero: Mask) -> Mask:
        """The last columns, if they are zero and a bound holds each. They are then so in L too."""
        rows, columns = self._cells
        remains = ~np.where(rows == columns, is_held[self.where], is_zero[self.where])
        mask = np.zeros(is_held.size, dtype=bool)
        mask[self.where] = columns > columns[remains].max(initial=-1)
        return mask

    def _matrices(self, packed: Vector) -> Matrix:
        matrices = np.zeros(packed.shape[:-1] + self._whitening.shape)
        matrices[..., *self._cells] = packed
        return matrices


def _lq(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """A lower triangle with no negative diagonal, and the orthogonal matrix that follows it."""
    rotation, upper = np.linalg.qr(matrix.T)
    signs = np.where(upper.diagonal() < 0, -1.0, 1.0)
    return upper.T * signs + 0.0, (rotation * signs).T


@dataclass(frozen=True, eq=False)
class Decorrelation:
    """The map from such coordinates z to the problem's. It keeps the box."""

    # Upper triangular, and the identity but for the fixed effects.
    basis: Matrix
    factors: tuple[Factor, ...]

    def point(self, z: Vector) -> Vector:
        x = self.basis @ z
        for factor in self.factors:
            x[factor.where] = factor.entries(z)
        return x

    def coordinates(self, x: Vector) -> Vector:
        z = linalg.solve_triangular(self.basis, x)
        for factor in self.factors:
            z[factor.where] = factor.coordinates(x)
        return z

    def jacobian(self, z: Vector) -> Matrix:
        jacobian = self.basis.copy()
        for factor in self.factors:
            jacobian[factor.where, factor.where] = factor.jacobian(z)
        return jacobian


def decorrelation(problem: Problem, x: Vector) -> tuple[Decorrelation, Vector] | None:
    """The map and a start in the problem's coordinates, if they are needed."""
    if problem.conditions or problem.space.discrete.any():
        return None
    space, box, joint = problem.space, problem.box, marginal(problem).joint
    factors, start = {}, x.copy()
    for parameter in space.with_chart(charts.CholeskyFactor):
        where = space.slices[parameter.name]
        rows, columns = np.tril_indices(int(np.sqrt(2 * (where.stop - where.start))))
        own = zip((box.lower, box.upper), space.box, strict=True)
        if rows.size != where.stop - where.start or any((a != b)[where].any() for a, b in own):
            continue
        unit = replaced(x, space.mask(parameter.name), (rows == columns).astype(float))
        names = scaled_latents(joint.hierarchy, parameter)
        for whitening in _whitenings(joint, unit, names, rows[-1] + 1):
            factors[parameter.name] = Factor(where, whitening)
            start[where] = factors[parameter.name].entries(unit)
    if not (factors and np.isfinite(problem.likelihood.value(start))):
        return None
    is_effect = space.mask(*fixed_effects(joint.hierarchy)) & box.unlimited
    return Decorrelation(_centring(problem, start, is_effect), tuple(factors.values())), start


def _centring(problem: Problem, x: Vector, effects: Mask) -> Matrix:
    """Takes from a fixed effect's predictor what earlier ones explain, if that is most of it."""
    likelihood, basis = problem.likelihood, np.eye(x.size)
    if not effects.any():
        return basis
    hessian = differences.hessian_from_gradient(
        likelihood.value, likelihood.score, x, axes_of(effects)
    )
    information, residuals = -hessian, np.eye(len(hessian))
    for k, j in enumerate(np.flatnonzero(effects)):
        covariances = residuals[:, k] @ information @ residuals
        if not (
            information[k, k] > 0 and (share := covariances[k] / information[k, k]) > _RESOLVED
        ):
            continue
        if share < _CORRELATED:
            basis[effects, j] = residuals[:, k]
        residuals[:, k + 1 :] -= np.outer(residuals[:, k], covariances[k + 1 :] / covariances[k])
    return basis


def _whitenings(joint: Joint, x: Vector, names: list[str], size: int) -> Iterator[Matrix]:
    """With a factor of 1, a group's information is that of its rows plus 1, centred or not."""
    if (mode := joint.mode(x)) is None:
        return
    for name in names:
        where, shape = joint.split.inner.slices[name], joint.split.inner.layout[name].shape
        positions = np.arange(where.start, where.stop).reshape(shape)
        for axis in np.flatnonzero(np.equal(shape, size)):
            groups = np.moveaxis(positions, axis, -1).reshape(-1, size)
            first, second = np.broadcast_arrays(groups[:, :, None], groups[:, None, :])
            slots = joint.plan.slots(first.ravel(), second.ravel())
            blocks = np.where(slots == joint.plan.size - 1, 0.0, mode.information[slots])
            information = blocks.reshape(first.shape).mean(axis=0) - np.eye(size)
            if not (information.diagonal() > 0).all():
                continue
            scale = np.sqrt(information.diagonal())
            scaled = information / scale / scale[:, None]
            if _COLLINEAR < np.linalg.eigvalsh(scaled)[0] < _CORRELATED:
                yield np.triu(np.linalg.inv(np.linalg.cholesky(scaled)).T) / scale[:, None]
