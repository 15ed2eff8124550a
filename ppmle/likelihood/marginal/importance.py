"""The error of an integral over tied effects, estimated by importance sampling.

The draws come from Laplace's normal distribution, in opposite pairs, and any leaves are integrated
by quadrature given each draw. The same random numbers serve at every point, so that differences
between points are far more exact than the values.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import logsumexp

from ppmle.arrays import Sparse, Vector
from ppmle.likelihood.marginal.joint import Joint, Mode
from ppmle.likelihood.marginal.marginal import MarginalLikelihood, n_points
from ppmle.likelihood.marginal.tied import LeafNodes

_LEAST_POINTS = 7  # For the leaves of an integral that has no quadrature of its own.
# The work at one point: evaluations of a row, where each pass also costs as much as this many.
_MOST_WORK, _ROWS_IN_A_PASS = 1e7, 4000
_MOST_FILLED = 2_000_000  # A factor with more entries takes longer to find again than the fit did.


class SampledError(NamedTuple):
    """The log integral less its approximation, and each pair of draws' influence on that."""

    value: float
    influences: Vector

    @property
    def se(self) -> float:
        return float(self.influences.std(ddof=1) / np.sqrt(self.influences.size))

    def slope_to(self, other: "SampledError", distance: float) -> "SampledError":
        changes = other.value - self.value, other.influences - self.influences
        return SampledError(changes[0] / distance, changes[1] / distance)


def affordable_pairs(likelihood: MarginalLikelihood) -> int:
    joint = likelihood.joint
    rows = sum(term.dependence.shape[0] for term in joint.terms) + joint.plan.size / 10
    passes = 2 * (1 + (_points(likelihood) if joint.leaves else 0))
    return int(_MOST_WORK / (passes * (rows + _ROWS_IN_A_PASS))) * (joint.plan.size < _MOST_FILLED)


@np.errstate(all="ignore")
def sampled_error(likelihood: MarginalLikelihood, x: Vector, pairs: int) -> SampledError:
    joint = likelihood.joint
    if (mode := likelihood.mode(x)) is None:
        return SampledError(np.nan, np.full(pairs, np.nan))
    information, points = _matrix(joint, mode), _points(likelihood)
    root, rng = _root(information), np.random.default_rng(0)
    logs = np.empty((pairs, joint.n_clusters))
    for pair in logs:
        move = mode.factor.solve(root @ rng.standard_normal(mode.u.size))
        if joint.leaves:
            # To their means, given the others.
            leaves = joint.leaves.latents
            move[leaves] -= (information @ move)[leaves] / information.diagonal()[leaves]
        fall = np.bincount(joint.cluster_of_latent, move * (information @ move), joint.n_clusters)
        both = (_log_density(joint, mode, points, mode.u + way) for way in (move, -move))
        pair[:] = np.logaddexp(*both) + fall / 2 - np.log(2)
    means = logsumexp(logs, axis=0) - np.log(pairs)
    approximate = _log_density(joint, mode, n_points(likelihood.points), mode.u)
    return SampledError(float((means - approximate).sum()), np.exp(logs - means).sum(axis=1))


def _points(likelihood: MarginalLikelihood) -> int:
    return max(n_points(likelihood.points), _LEAST_POINTS)


def _log_density(joint: Joint, mode: Mode, points: int, u: Vector) -> Vector:
    """That of each cluster, with the correction of its leaves about this point."""
    density = joint.by_cluster(mode.terms, u)
    if joint.leaves and points > 1:
        labels = joint.cluster_of_latent[joint.leaves.latents]
        density += np.bincount(labels, LeafNodes(joint, mode, points, u).corrections, density.size)
    return np.fmax(density, -np.inf)


def _matrix(joint: Joint, mode: Mode) -> Sparse:
    identity = sparse.eye_array(mode.u.size, dtype=bool)
    i, j = reduce(add, (term.hessian_pattern for term in joint.terms), identity).nonzero()
    return sparse.csr_array((mode.information[joint.plan.slots(i, j)], (i, j)), identity.shape)


def _root(matrix: Sparse) -> Sparse:
    """An R with R Rᵀ equal to the matrix. The order of its pivots depends only on the pattern."""
    options = {"SymmetricMode": True}
    factors = splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options=options)
    lower = sparse.csr_array(factors.L @ sparse.diags_array(np.sqrt(factors.U.diagonal())))
    return lower[factors.perm_r]
