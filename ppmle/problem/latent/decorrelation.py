"""Coordinates for the covariance of random slopes in which their predictors are uncorrelated.

Beside an intercept, a slope on the calendar year makes the covariance all but singular, at the end
of a valley that no search can follow. With a lower triangular A that whitens the predictors, the
factor is A S, and S is as easy to find as if the year were centred.
"""

from collections.abc import Iterator

import numpy as np

from ppmle.arrays import Matrix, Vector, replaced
from ppmle.likelihood.marginal.joint import Joint
from ppmle.model.latent.variances import scaled_latents
from ppmle.model.support import charts
from ppmle.problem.latent.quadrature import marginal
from ppmle.problem.problem import Problem

# An eigenvalue of the predictors' correlations. Above the first the search needs no help, and below
# the second they are collinear.
_CORRELATED, _COLLINEAR = 2e-2, 1e-13


def decorrelating_basis(problem: Problem, x: Vector) -> tuple[Matrix, Vector] | None:
    """The matrix that takes such coordinates to the problem's, and a start, if they are needed."""
    if problem.conditions or problem.space.discrete.any():
        return None
    space, box, joint = problem.space, problem.box, marginal(problem).joint
    basis, start = np.eye(x.size), x.copy()
    for parameter in space.with_chart(charts.CholeskyFactor):
        where = space.slices[parameter.name]
        rows, columns = np.tril_indices(int(np.sqrt(2 * (where.stop - where.start))))
        own = zip((box.lower, box.upper), space.box, strict=True)
        if rows.size != where.stop - where.start or any((a != b)[where].any() for a, b in own):
            continue
        identity = (rows == columns).astype(float)
        names = scaled_latents(joint.hierarchy, parameter)
        for whitening in _whitenings(
            joint, replaced(x, space.mask(parameter.name), identity), names, rows[-1] + 1
        ):
            basis[where, where] = whitening[np.ix_(rows, rows)] * (columns[:, None] == columns)
            start[where] = basis[where, where] @ identity
    is_usable = (start != x).any() and np.isfinite(problem.likelihood.value(start))
    return (basis, start) if is_usable else None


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
                # Reversed twice, the inverse of a factor is the lower factor of the inverse.
                reverse = np.linalg.cholesky(scaled[::-1, ::-1])
                yield np.tril(np.linalg.inv(reverse).T[::-1, ::-1]) / scale[:, None]
